"""`ralx job start` and `restart`: what runs, where, and under which limits."""

import os
import subprocess

import pytest

from harness import RALX
from ralx.cli.job.starting import default_label
from ralx.host.command_job import CommandTask
from ralx.host.named import attach
from ralx.host.recipe import Recipe
from ralx_workers.sandbox.policy import Files, Layer, Programs, Secrets, Tools
from shell.gates import Gate

WORDS = [b"", b"~", b"$x", b"*", b"a\nb", b"\xff\xfe", b"--", b"-c", b"'\"", b"--session"]


def raw(jobs, *argv, **options):
    options = {"cwd": jobs.home, "capture_output": True, "check": True, **options}
    return subprocess.run([RALX, "job", *argv], **options).stdout


def test_a_command_gets_its_arguments_directory_and_environment_untouched(jobs):
    (jobs.home / "~").mkdir()
    (program := jobs.home / "~/echo").write_text("#!/bin/sh\n/bin/pwd; printf '%s\\0' \"$@\"")
    program.chmod(0o755)
    env = {b"XDG_STATE_HOME": os.environb[b"XDG_STATE_HOME"], b"PWD": b"/stale", b"ODD": b"\xff\n="}
    assert (
        raw(jobs, "start", "--label", "words", "~/echo", *WORDS, env={**env, b"TOKEN": b"s3cret"}) == b"1\n"
    )
    assert raw(jobs, "start", "--", "env", "-0", env=env) == b"2\n"
    assert raw(jobs, "log", "-f", "words") == b"%s\n%s\0" % (bytes(jobs.home), b"\0".join(WORDS))
    env[b"PYTHONUNBUFFERED"] = b"1"
    assert sorted(raw(jobs, "log", "-f", "env").split(b"\0")[:-1]) == sorted(map(b"=".join, env.items()))
    files = [
        path for path in (jobs.home / ".local").rglob("*") if path.is_file() and "logs" not in path.parts
    ]
    assert any(b"words" in path.read_bytes() for path in files)
    assert not any(b"s3cret" in path.read_bytes() for path in files)


def test_a_label_that_an_id_could_hide_gets_a_warning(jobs):
    assert "warning: as a name, 2 means the job with that id" in jobs("start", "--label", "2", "true").stderr
    assert "warning" not in jobs("start", "--label", "2", "true").stderr


def test_starting_a_command_does_not_import_the_runtime(jobs):
    imports = jobs("start", "true", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "ralx.host.recipe" in imports
    assert [name for name in ("ralx.runtime", "ralx.ui", "cloudpickle") if name in imports] == []


def test_a_queue_with_needs_limits_and_a_service(jobs):
    gate = Gate(jobs.home)
    first = jobs(
        "--max-workers", "1", "start", "--label", "a", "--timeout", "9m", "sh", "-c", "cat gate; exit 3"
    )
    assert first.stdout == "1\n" and first.stderr.endswith("would be stopped after 9m\n")
    assert jobs("start", "--ceiling", "2h", "--timeout", "3h", "-c", "exit 0").stderr == (
        "ralx: 'exit 0' waits for a seat, and would be stopped after 2h, "
        "since --timeout cannot go past the ceiling: raise that with --ceiling\n"
    )
    assert "until it is cancelled" in jobs("start", "--service", "sleep", "600").stderr
    jobs.start("--needs", "1", "--needs", "sleep", "--label", "last", "true")
    rows = jobs.rows()
    assert [row["state"] for row in rows.values()] == ["running", "waiting", "running", "waiting"]
    assert 500 < rows[1]["time_left"] < 540 and [rows[id]["time_left"] for id in (2, 3)] == [7200, None]
    gate.close()
    assert jobs("wait", "2", "a", "last") == (
        3,
        "",
        "ralx: 'a' failed (status 3): sh: exited with status 3\nralx: 'last' skipped: 'a' failed\n",
    )
    assert "needs 'a', which did not succeed" in jobs("restart", "last").stderr
    assert jobs("stop") == (0, "", "ralx: stopped the session 'default' and 1 job\n")
    assert jobs("notices").stdout == ""


@pytest.mark.parametrize(
    ("argv", "status", "words"),
    [
        ([], 2, "give a command"),
        (["--timeout", "5 mins", "true"], 2, "write it as '5m'"),
        (["-c", "echo $[1 + true]"], 1, "error[T"),
        (["--needs", "none", "true"], 1, "there is no job 'none' in the session 'default'"),
        (["--session", "../up", "true"], 1, "cannot name a session"),
    ],
)
def test_a_mistake_is_said_at_once_and_creates_nothing(jobs, argv, status, words):
    ran = jobs("start", *argv)
    assert (ran.status, ran.stdout) == (status, "") and words in ran.stderr
    assert list(jobs.home.iterdir()) == []


def test_restart_shows_the_command_keeps_the_grant_and_takes_the_environment(jobs):
    script = 'echo "$WHO"\ntouch made'
    jobs.start("--label", "w", "--capabilities", "read-only", "sh", "-c", script, env={"WHO": "first"})
    again = jobs("restart", "w", env={"WHO": "second"}, cwd="/")
    assert again.stdout == "2\n"
    assert again.stderr.splitlines()[:3] == [
        "ralx: restarting 'w': sh -c $'echo \"$WHO\"\\ntouch made'",
        f"ralx:   in {jobs.home}, under this grant:",
        "ralx:   the profile read-only: no writes",
    ]
    log = jobs("log", "-f", "w").stdout
    assert "second\n" in log and "touch: " in log and not (jobs.home / "made").exists()

    recipe = Recipe("odd", str(jobs.home), ("true",))
    session = attach("default", warn=pytest.fail)
    try:
        for data in (None, {**recipe.to_data(), "argv": ["a\0"]}, {**recipe.to_data(), "cwd": "/no\x1b"}):
            session.start(CommandTask(recipe, {}), recipe.options()._replace(recipe=data))
    finally:
        session.close()
    assert jobs("restart", "3") == (
        1,
        "",
        "ralx: 'odd' cannot be restarted, because `ralx job start` did not start it\n",
    )
    assert "its record in the journal is damaged: its `argv`" in jobs("restart", "4").stderr
    assert "its directory /no\\x1b is gone" in jobs("restart", "5").stderr


FULL = Recipe(
    *("b", "/w", ("x\udcff",), "echo", ("a",), 1.5, 60.0, 1 << 20, 2, True),
    (Layer(Programs(("/bin/x",)), Files(("/",), (), ("/s",)), True, frozenset(), frozenset({"read"}), "it"),),
)
STORED = {
    "label": "b",
    "cwd": "/w",
    "argv": ["x\udcff"],
    "code": "echo",
    "needs": ["a"],
    "timeout": 1.5,
    "ceiling": 60.0,
    "memory": 1 << 20,
    "retries": 2,
    "service": True,
    "grant": [
        {
            "exec": {
                "files": ["/bin/x"],
                "dirs": [],
                "denied_files": [],
                "denied_dirs": [],
                "denied_names": [],
            },
            "fs": {"read": ["/"], "write": [], "deny": ["/s"]},
            "offline": True,
            "shell": [],
            "editor": ["read"],
            "origin": "it",
        }
    ],
}


def test_a_recipe_is_stored_in_format_1():
    assert FULL.to_data() == STORED and Recipe.from_data(STORED) == FULL


def damaged(data):
    """Each way to drop one field, or to put a value of no use in one place."""
    yield from (b"x", [[0]], float("nan"), -(1 << 70))
    for key, part in data.items() if isinstance(data, dict) else ():
        yield {name: other for name, other in data.items() if name != key}
        yield from ({**data, key: bad} for bad in damaged(part))
    for part in data if isinstance(data, list) else ():
        yield from ([bad] for bad in damaged(part))


def test_a_damaged_recipe_is_refused():
    unusable = [{"cwd": "here"}, {"argv": ["\ud800"]}, {"code": None, "argv": []}, {"timeout": 0}]
    for data in (*damaged(STORED), *({**STORED, **change} for change in unusable)):
        with pytest.raises(ValueError, match=r"`|must be|no command"):
            Recipe.from_data(data)


def test_a_layers_later_fields_are_stored_only_if_set_and_are_checked():
    fields = {
        "hosts": ("example.org:443",),
        "read_only": ("/r",),
        "secrets": Secrets(("/s",), ("A",)),
        "sockets": ("/k",),
        "tools": Tools("/c", ("/g",), ("/g/config",)),
        "is_ready": True,
        "placeholders": ("/g/hooks/",),
    }
    for name, value in (*fields.items(), ("hosts", ()), ("secrets", Secrets()), ("tools", Tools())):
        recipe = FULL._replace(grant=(FULL.grant[0]._replace(**{name: value}),))
        (stored,) = recipe.to_data()["grant"]
        assert stored.keys() - STORED["grant"][0].keys() == {name}
        assert Recipe.from_data(recipe.to_data()) == recipe
        for bad in (*damaged(stored[name]), None, ["no place"]):
            with pytest.raises(ValueError, match="`"):
                Recipe.from_data({**STORED, "grant": [{**stored, name: bad}]})
    assert {*Layer._fields} == {*fields, *STORED["grant"][0]}


def test_a_job_gets_no_secret_when_it_starts_or_restarts(jobs):
    env = {"HOME": str(jobs.home / "user"), "A_TOKEN": "a", "B_TOKEN": "b"}
    flags = "--label", "w", "--capabilities", "no-secrets", "--allow-env", "B_TOKEN"
    jobs.start(*flags, "sh", "-c", 'echo "[$A_TOKEN$B_TOKEN]"; cat ~/.pgpass 2>&-; true', env=env)
    assert jobs("log", "-f", "w").stdout == "[b]\n"
    (jobs.home / "user").mkdir()
    (jobs.home / "user/.pgpass").write_text("classified")
    jobs("restart", "w", env=env)
    assert jobs("log", "-f", "w").stdout == "[b]\n"


def test_the_default_label_is_the_start_of_the_command():
    assert default_label(["/usr/bin/make", "-j8"]) == "make -j8"
    assert default_label(["sh", "-c", "a\n  b\x1b"]) == "sh -c a b\\x1b"
    assert default_label(["x" * 99]) == "x" * 59 + "…"
    assert default_label([""]) == "job"
