"""A resume file keeps what has succeeded, from one run to the next, whatever ended the first."""

import json
import os
import resource
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from harness import RALX, run
from ralx_workers import Cause
from ralx_workers.host.port import HostRequests


def script(block, items, options="jobs: 1", verb="par"):
    return f"to-json !{{{verb} {{ |f| echo $f >> ran; {block} }} {items} [resume: 'db', {options}]}}"


def results(*parts, **named):
    """What a run returns, and the items that it had to do."""
    Path("ran").write_text("")
    ran = run(script(*parts, **named))
    assert ran.status == 0, ran.stderr
    return json.loads(ran.stdout), Path("ran").read_text().split()


def test_items_are_known_by_value_and_occurrence_and_not_by_place_or_block():
    assert results("upper $f", "[a, b, a]") == (["A", "B", "A"], ["a", "b", "a"])
    assert results('"new $f"', "[c, a, a, a, b]") == (["new c", "A", "A", "new a", "B"], ["c", "a"])
    assert results("exit 1; ''", "[b, c]") == (["B", "new c"], [])


def test_items_that_only_print_alike_are_different_and_the_order_of_keys_is_no_matter():
    assert results("1", "[7]")[1] == ["7"]
    assert results("2", "['7']") == ([2], ["7"])
    assert results("3", "[[a: 1, b: 2]]")[0] == results("4", "[[b: 2, a: 1]]")[0] == [3]


def test_every_kind_of_data_comes_back_as_it_was():
    block = "[n: 1, x: 1.0, u: (), t: `some [`none], b: !{printf '\\377' | from-bytes}, s: 'é']"
    code = f"echo !{{par {{ |_| {block} }} [a] [resume: 'db']}}"
    first = run(code)
    assert first.status == 0 and run(code) == first


def test_an_item_that_had_succeeded_when_the_interrupt_came_is_not_run_again(monkeypatch):
    def follow_until_interrupted(port, team, scope, wants_room):
        news = follow(port, team, scope, wants_room)
        if news.settled:
            scope.cancel(Cause.INTERRUPTED)
            scope.check()
        return news

    follow = HostRequests.follow
    with monkeypatch.context() as patch:
        patch.setattr(HostRequests, "follow", follow_until_interrupted)
        assert run(script("upper $f", "[a]")).status == 130
    assert results("upper $f", "[a, b]") == (["A", "B"], ["b"])


def test_only_successes_are_recorded_and_they_show_no_cards_again():
    block = "surface `did $f; test $f '!=' b; upper $f"
    assert run(script(block, "[a, b, c]", verb="par-settled")).status == 0
    again = run(script(block, "[a, b, c]", verb="par-settled"))
    assert [result["tag"] for result in json.loads(again.stdout)] == ["ok", "err", "ok"]
    assert again.stderr.count("`did") == 1
    assert results("upper $f", "[a, b, c]") == (["A", "B", "C"], ["b"])


def test_a_stored_result_is_held_to_the_uses_of_the_edited_script():
    results("upper $f", "[a]")
    ran = run("echo !{sum !{par { |f| length $f } [a, b] [resume: 'db']}}")
    assert (ran.status, ran.stdout) == (1, "")
    assert "the result that db has for item 'a': the value is text" in ran.stderr
    assert "start afresh" in ran.stderr
    assert "item 'a': the value is text" in run(script("length $f", "[a]", verb="par-settled")).stderr


@pytest.fixture
def stuck():
    """A run whose first and last items never end. It cannot be many items behind with its records."""
    block = "if $[$f == 0] { sleep 999 } elsif $[$f == 15] { echo > gate; sleep 999 }; $f"
    code = script(block, "!{range 0 16}", "jobs: 2")
    with subprocess.Popen([RALX, "-c", code], stdin=subprocess.DEVNULL) as process:
        Path("gate").read_text()
        yield process
        process.kill()


def test_a_file_serves_one_par_at_a_time_and_survives_sigkill(stuck):
    refused = run(script("upper $f", "[a]"))
    assert refused.status == 1 and "db is in use by another `par`" in refused.stderr
    stuck.kill()
    stuck.wait()
    values, done = results("$f", "!{range 0 16}")
    assert values == list(range(16))
    assert (done[0], done[-1]) == ("0", "15") and int(done[1]) > 8


def test_a_file_that_cannot_grow_stops_the_par_and_keeps_what_it_had():
    block, items = "[$f, ...!{range 0 2000}]", "!{range 0 40}"
    code = script(f"if $[$f == 0] {{ let _ = cat gate }}; {block}", items)
    with subprocess.Popen([RALX, "-c", code], stderr=subprocess.PIPE, text=True) as full:
        with open("gate", "w"):
            resource.prlimit(full.pid, resource.RLIMIT_FSIZE, (150_000, 150_000))
        assert "cannot record an item in db" in full.communicate()[1]
    assert full.returncode == 1
    values, done = results(block, items)
    assert [value[0] for value in values] == list(range(40))
    assert 0 < len(done) < 40 and done == [str(n) for n in range(40 - len(done), 40)]


def alter(statement):
    with closing(sqlite3.connect("db")) as database, database:
        database.execute(statement)


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda: alter("PRAGMA user_version = 2"), "db is in format 2"),
        (lambda: alter("PRAGMA application_id = 0"), "db is not a resume file"),
        (lambda: alter("UPDATE results SET result = x'ff'"), "db is damaged"),
        (lambda: os.truncate("db", 5000), "db is damaged"),
        (lambda: (os.remove("db"), os.mkdir("db")), "db"),
        (lambda: (os.remove("db"), os.mkfifo("db")), "not a regular file"),
    ],
)
def test_a_file_that_cannot_be_used_is_named_before_any_item_runs(spoil, complaint):
    results("upper $f", "[a]")
    spoil()
    ran = run(script("upper $f", "[a, b]"))
    assert (ran.status, Path("ran").read_text()) == (1, "a\n")
    assert complaint in ran.stderr, ran.stderr
