"""A name that `glob` or `list-dir` gives means that file, however odd it is."""

import json
import os

import pytest

import ralx as api
from harness import ralx, read_events, run

LATIN = os.fsdecode(b"caf\xe9")
NAMES = ["~", "~root", "xdg:config", LATIN, "a\nb"]

SCRIPT = """
let visit = { |d|
    echo 'let one = 1' > "$d/m.ral"
    let held = [
        !{is-dir $d}, !{equal !{list-dir $d}[0][name] m.ral}, !{equal !{line-count "$d/m.ral"} 1},
        !{equal !{use "$d/m.ral"}[one] 1}, !{equal !{absolute-path $d} !{resolve-path $d}},
        !{equal !{length !{glob "$d/*"}} 1}, !{within [dir: $d] { is-file "!{cwd}/m.ral" }},
        !{grant [fs: [read: [`cwd $d]]] { is-file "$d/m.ral" }}, !{re-match '(?s)^.+$' $d},
    ]
    test -f "$d/m.ral"
    to-string !{file-info $d}[name] > "$d/name"
    cat << !{file-info $d}[name] | cmp - "$d/name"
    rm "$d/name"
    return !{nub $held}
}
let names = %s
echo !{nub !{concat [!{map $visit $names}, !{par $visit $names 2}]}}
for $names { |d| within [dir: .] { cd $d; to-string !{file-info !{cwd}}[name] > name } }
"""


@pytest.mark.parametrize("listing", ["glob '*'", "map { |e| $e[name] } !{list-dir .}"])
def test_a_listed_name_means_that_file(listing, tmp_path, monkeypatch):
    for name in NAMES:
        (tmp_path / name).mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "no-home"))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    assert run(SCRIPT % listing, cwd=tmp_path) == (0, "[[true]]\n", "")
    assert [(tmp_path / name / "name").read_bytes() for name in NAMES] == list(map(os.fsencode, NAMES))


def test_a_name_that_is_not_utf8_is_written_exactly_or_refused(tmp_path):
    (tmp_path / LATIN).touch()
    code = """let [name] = glob 'c*'
        !{ echo $name; to-line $name; to-lines [$name]; warn $name; to-csv [["n": $name]] } > out 2>&1
        await !{watch $name { echo hi; surface `seen $name }}
        to-json [n: $name]"""
    ran = ralx("--events", "log", "-c", code, cwd=tmp_path)
    assert (tmp_path / "out").read_bytes() == b"caf\xe9\n" * 4 + b"n\ncaf\xe9\n"
    assert (ran.status, ran.stdout) == (1, "[caf\\udce9] hi\n")
    assert "`seen caf\\udce9" in ran.stderr and "to-json: the name 'caf\\udce9' is not valid" in ran.stderr
    assert json.dumps({"payload": LATIN, "tag": "seen"}) in json.dumps(read_events(tmp_path / "log"))


def test_python_gets_and_gives_such_a_name_and_a_large_number(tmp_path, monkeypatch):
    (tmp_path / LATIN).touch()
    monkeypatch.chdir(tmp_path)
    with api.Session() as session:
        session.bind("path", tmp_path / LATIN)
        assert session.run("[!{glob '*'}[0], !{str !{exists $path}}]").value == [LATIN, "true"]
        session.run(f"""let doc = from-json << '{{"id": {2**63 + 1}}}'""")
        assert session.run("$doc").value == {"id": 2**63 + 1}
        assert "too large for an Int" in session.run("$[$doc[id] + 1]").error
