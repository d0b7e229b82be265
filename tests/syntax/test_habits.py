"""Mistakes that come from bash. Each test follows the hint, and sees that it works."""

import re

import pytest

from harness import run


def advice(ran):
    """What the last hint puts between backticks."""
    assert "hint: " in ran.stderr, ran
    return re.findall("`([^`]+)`", ran.stderr.rpartition("hint: ")[2])


@pytest.mark.parametrize(
    ("script", "mistake", "printed"),
    [
        ("echo @", "--format='%h %s'", "--format=%h %s"),
        ("echo @", "--pretty=format:'%h %s'", "--pretty=format:%h %s"),
        ("let x = 1; echo @", '--opt="$x y"', "--opt=1 y"),
        ("let x = 1; echo @", "--opt=$x'y $z!'", "--opt=1y $z!"),
        ("let x = 1; echo @", '"$x"_old', "1_old"),
        ("let x = [a: 1]; echo @", "-n=$x[a]/!{echo b}", "-n=1/b"),
        ("within [env: [HOME: /h]] { echo @ }", "$HOME/bin", "/h/bin"),
        ("echo @", r"'it'\''s'", "it's"),
        ("echo @", "HEAD^^", "HEAD^^"),
        ("echo @", "stash@{0}", "stash@{0}"),
        ("echo @", "a.py::b[c]", "a.py::b[c]"),
        ("echo @", "-I{}", "-I{}"),
        ("echo @", r"\(", "("),
        ("echo @", "src/{a,b}.py", "src/a.py src/b.py"),
        ("echo @", "{a,b}", "a b"),
        ("echo @", "$(echo a b)", "a b"),
        ('within [env: [X: 1]] { echo "@" }', "${X}", "1"),
        ("@", "X=1 Y=2 printenv X Y", "1\n2"),
        ("@", 'X="a b" printenv X', "a b"),
        ("@; echo $x", "x=$(echo a)", "a"),
        ("@", "(cd /; pwd)", "/"),
        ("@", "sh -c 'echo a; exit 1' || true", "a"),
    ],
)
def test_the_hint_is_the_users_own_words_in_ral(script, mistake, printed, tmp_path):
    mended = advice(run(script.replace("@", mistake), cwd=tmp_path))[0]
    assert run(script.replace("@", mended), cwd=tmp_path) == (0, printed + "\n", "")


@pytest.mark.parametrize(
    ("mistake", "filling", "printed"),
    [
        ("export X=1", "printenv X", "1\n"),
        ('export X="a b"', "printenv X", "a b\n"),
        ("source .venv/bin/activate", "tool", "in the venv\n"),
        (". .venv/bin/activate", "tool", "in the venv\n"),
        ("source .env", "echo $KEY", "value\n"),
        ("command -v sh > /dev/null", "echo found", "found\n"),
        ("type no-such-program", "echo found", ""),
        ("[ -f .env ] && echo y", "echo y", "y\n"),
        ("cat <<EOF\nhi\nEOF", "hi", "hi"),
        ("cat << 'EOF' > /dev/stdout\nhi\nEOF", "hi", "hi"),
        ("echo -n a", "a", "a"),
    ],
)
def test_the_hint_has_a_place_for_the_rest(mistake, filling, printed, tmp_path):
    (tmp_path / ".venv/bin").mkdir(parents=True)
    (tmp_path / ".venv/bin/tool").write_text("#!/bin/sh\necho in the venv\n")
    (tmp_path / ".venv/bin/tool").chmod(0o755)
    (tmp_path / ".env").write_text("KEY=value\n")
    [shape] = [part for part in advice(run(mistake, cwd=tmp_path)) if "…" in part]
    assert run(shape.replace("…", filling), cwd=tmp_path) == (0, printed, "")


def test_a_backslash_is_warned_of_unless_it_is_quoted():
    assert "no line is continued" in run("echo a \\\necho b").stderr
    assert run(r"""echo '-n' '\' "\${X}" a\b""") == (0, "-n \\ ${X} a\\b\n", "")


@pytest.mark.parametrize(
    ("body", "fence"),
    [
        ("x = '#'\ny = 1\n", "##"),
        ("a\nb = '#!/bin/sh'\n" + "c\n" * 50, "##"),
        ("print('# Title')\n", "##"),
        ("a = '## b'\nc = '#'\n", "###"),
        ("s = '''#\nls\nls\nf(x)\n", "##"),
        ("a '# b", "##"),
        ("echo #'a'#\necho #'b'#\n", "##"),
    ],
)
def test_a_raw_string_that_closes_early(body, fence, tmp_path):
    ran = run(f"echo #'it's'#\nto-string #'{body}'# > f\necho #'done'#", cwd=tmp_path)
    line = 2 + body[: body.index("'#")].count("\n")
    assert re.match(rf"error\[L0007\].*\n *--> script.ral:{line}:", ran.stderr), ran.stderr
    assert advice(ran) == [f"{fence}'…'{fence}"] and not (tmp_path / "f").exists()
    assert run(f"to-string {advice(ran)[0].replace('…', body)} > f", cwd=tmp_path) == (0, "", "")
    assert (tmp_path / "f").read_text() == body


def test_a_raw_string_that_closes_early_and_parses_is_warned_of(tmp_path):
    ran = run("let text = #'title = '## a''#\nto-string $text > f", cwd=tmp_path)
    assert ran.status == 0 and ran.stderr.startswith("warning[L0007]") and advice(ran) == ["###'…'###"]


@pytest.mark.parametrize(
    "script",
    [
        "echo #'a'# #'b'#; echo '#' '# c'",
        "echo #'a'#\n# a raw string ends at '# and no sooner",
        "echo #'a'#; ls && ls; echo #'b'#",
        "echo #'a'#/b; echo #'c'#",
        "echo #'a'#; echo '# b'; ls && ls",
        "echo #'a'#\necho '# b'\nls && ls",
        "echo ##'a '# b'## #'c'#",
    ],
)
def test_sound_raw_strings_are_not_blamed(script):
    assert "L0007" not in run(script).stderr


def test_fields_that_a_job_does_not_have():
    start = "let j = spawn { echo a; sh -c 'exit 3' }; let k = spawn { echo b }; attempt { await $j }; "
    mended = [
        advice(run(f"{start}echo {mistake}"))[which]
        for mistake, which in [
            ("!{poll $j}[stdout]", 0),
            ("!{await $j}[status]", 1),
            ("!{poll $k}[status]", 1),
            ("!{await $k}[output]", 1),
            ("$k[stdout]", 0),
        ]
    ]
    assert run(f"{start}echo {' '.join(mended)}").stdout == "a 3 0 b\n b\n"


def test_a_pattern_under_a_variable_is_sent_to_glob(tmp_path):
    (tmp_path / "a.py").touch()
    start = "let d = '.'; cat "
    assert run(start + advice(run(start + "$d/*.py"))[1], cwd=tmp_path) == (0, "", "")


def test_a_lookup_whose_failure_is_caught_is_warned_of(monkeypatch):
    monkeypatch.setattr("shutil.which", lambda name: None)
    script = "if !{succeeds { @ > /dev/null }} { echo found }"
    assert run(script.replace("@", advice(run(script.replace("@", "command -v sh")))[0])).stdout == "found\n"


@pytest.mark.parametrize(
    ("script", "printed"),
    [
        ("cat << 'OK'\necho '\nOK\n'", "OK\nOK\n\n"),
        ('cat << "OK"\necho "\nOK\n"', "OK\nOK\n\n"),
        ("cat << 'OK'\necho ...[\n  OK\n]", "OKOK\n"),
        ('let n = 1; within [env: [X: 2]] { sh -ec "echo $n ${X} $?" }', "1 2 0\n"),
    ],
)
def test_sound_ral_that_looks_like_bash_runs_quietly(script, printed):
    assert run(script) == (0, printed, "")
