"""What a job runs, and what stops it from starting."""

import pytest

from ci.jobs import blocks, ci, suites, verdicts, write
from ralx.ci.discovery import Shard, find


def test_folders_are_searched_in_order_and_each_script_is_found_once(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("t/b.ral", "t/a/z.ral", "t/.venv/x.ral", "t/notes.txt", "plain"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "t/loop").symlink_to(tmp_path / "t")
    assert find(["plain", "./t", "t/b.ral"]) == ["plain", "t/a/z.ral", "t/b.ral"]


def test_shards_are_even_and_cover_every_script_once_in_any_order():
    paths = [f"t/{number}.ral" for number in range(10)]
    shards = [Shard(number, 4).of(paths) for number in range(1, 5)]
    assert sorted(path for shard in shards for path in shard) == paths
    assert [len(shard) for shard in shards] == [3, 3, 2, 2]
    assert Shard(2, 4).of(paths[::-1]) == shards[1][::-1]


def test_a_shard_runs_its_share_and_may_have_none(tmp_path):
    write(tmp_path, a="exit 1", b="echo b")
    assert verdicts(ci(tmp_path, ".", "--shard", "2/3").stdout) == {"b": "passed"}
    empty = ci(tmp_path, ".", "--shard", "3/3", "--junit", "report.xml")
    assert (empty.status, suites(tmp_path / "report.xml")) == (0, [])
    assert "nothing to run" in empty.stderr


@pytest.mark.parametrize(
    ("argv", "words"),
    [
        ([], "Missing argument"),
        (["a.ral", "gone.ral"], "cannot read gone.ral: No such file"),
        (["a.ral", "empty"], "no scripts found in empty"),
        (["a.ral", "--shard", "5/4"], "write it like 2/4"),
        (["a.ral", "--junit", "empty"], "cannot write empty: Is a directory"),
        (["--junit", "a.ral", "."], "would overwrite the script"),
        (["a.ral", "--junit", "a.ral/report.xml"], "cannot write a.ral/report.xml: Not a directory"),
        (["--events", "a.ral", "."], "--events would overwrite the script"),
        (["a.ral", "--junit", "out", "--events", "./out"], "both name out"),
        (["a.ral", "--events", "no/log"], "cannot write no/log"),
    ],
)
def test_a_job_that_cannot_start_exits_2(tmp_path, argv, words):
    write(tmp_path, a="touch ran")
    (tmp_path / "empty").mkdir()
    ran = ci(tmp_path, *argv)
    assert ran.status == 2 and words in ran.stderr
    assert not (tmp_path / "ran").exists() and (tmp_path / "a.ral").read_text() == "touch ran"


def test_every_static_error_is_reported_and_nothing_runs(tmp_path):
    write(tmp_path, a="touch ran", b="let x = $[1 + 'a']\nlet y = $[2 + 'b']", c="echo 'open")
    (tmp_path / "d.ral").write_bytes(b"echo\necho caf\xe9")
    ran = ci(tmp_path, ".")
    places = [
        line.split(":")[:2] for _, lines in blocks(ran.stdout).values() for line in lines if "-->" in line
    ]
    assert {f"{file[4:]}:{line}" for file, line in places} == {"b.ral:1", "b.ral:2", "c.ral:1", "d.ral:2"}
    assert ran.status == 1 and not (tmp_path / "ran").exists()
    assert "4 scripts: 3 failed, 1 not run" in ran.stdout
