"""Front ends of a real server: they come and go (D18), and so does the server (D19)."""

import os
import queue
import resource
import shutil
import signal
import socket
import threading
from random import Random

import pytest

from ralx_workers import Cancellation, Died, Limits, Output, Refused, Rules, SpawnOptions, Team
from ralx_workers.client.connection import ServerConnection
from ralx_workers.client.named_session import NamedSession
from ralx_workers.server.journal_file import JournalFile
from ralx_workers.wire import session_messages as session
from ralx_workers.wire.codec import decode_record
from ralx_workers.wire.frames import FrameReader
from ralx_workers.wire.messages import control_frame
from ralx_workers.wire.session_folder import SessionFolder
from sessions.commands import server_of
from sessions.connecting import VERSION, client, folder, kill  # noqa: F401
from sessions.storm import weather
from workers.rig import (
    PATIENCE,
    Gate,
    Host,
    idle,
    say,
    summary,
    surfacing,
    wait_gone,
    wait_readable,
    wait_stopped,
)

# ruff: noqa: F811

ATTACH = """
from ralx_workers import Cancellation, Died, Limits, Output, Rules, SpawnOptions, Team
from ralx_workers.client.named_session import NamedSession
session = NamedSession(folder, VERSION, [], warn=print, observe=id, sees_all=True)
"""


class Front(Host):
    def __init__(self, rules=Rules(), **options):  # noqa: B008
        self.events, self.shown, self.warnings = [], [], []
        self.cluster, self._also, self._changed = None, None, threading.Condition()
        self.supervisor = self.session = NamedSession(
            *(SessionFolder.named("work"), VERSION, ["workers.rig"]),
            **{"warn": self.warnings.append, "rules": rules, "observe": self._observe, **options},
        )
        self.new_turn()


@pytest.fixture
def attach(folder):
    fronts = []

    def another(*args, **options):
        fronts.append(Front(*args, **options))
        return fronts[-1]

    yield another
    for front in fronts:
        front.close()


def needs_attention(folder):
    return os.path.islink(folder.status) and not os.path.exists(folder.status)


def test_d18_a_batch_is_its_front_ends_until_that_leaves_and_then_is_for_whoever_asks(attach, folder):
    first, second = attach(), attach()
    first.spawn(surfacing("card"), "build")
    first.died("build")
    assert second.boundary() == [] and not second.session.wait(0) and not needs_attention(folder)
    first.close()
    assert wait_readable(second.session.fileno(), timeout=PATIENCE)
    assert needs_attention(folder)
    [delivery] = second.boundary()
    assert summary([delivery]) == [("build", ["card"])] and not delivery.is_repeat
    assert attach().boundary() == [] and not needs_attention(folder)
    assert not wait_readable(second.session.fileno(), timeout=0)


def test_d18_what_a_killed_front_end_had_borrowed_comes_again_marked_though_its_child_has_the_socket(attach):
    front = attach()
    for label in "ab":
        front.session.start(surfacing(label), SpawnOptions(label))
        front.died(label)
    front.close()
    stay = "session.hand_over().borrow(); os.fork() and print(flush=True); sys.stdin.read()"
    with client(ATTACH + stay) as borrower:
        borrower.stdout.readline()
        other = attach(waits_for_all=True)
        assert [(each.label, each.is_repeat) for each in other.boundary()] == [("b", False)]
        borrower.kill()
        assert [(each.label, each.is_repeat) for each in other.drain()] == [("a", True)]


def test_a_clear_touches_only_its_own_front_end_and_outlasts_the_server(attach, folder):
    mine, other = attach(), attach()
    for front, label in ((mine, "mine"), (other, "other")):
        front.spawn(idle, label)
        front.spawn(surfacing(1), f"{label} done")
        front.died(f"{label} done")
    mine.session.clear()
    assert mine.died("mine").is_quiet
    assert [worker.label for worker in mine.session.finished()] == ["other done"]
    mine.spawn(idle, "stale")
    mine.new_turn()
    mine.spawn(idle, "spared")
    mine.session.clear(cancel=False)
    assert [(w.label, w.is_own) for w in other.session.running() if w.is_current] == [("other", True)]
    mine.close()
    kill(server_of(folder))
    assert [(each.label, each.outcome.is_lost) for each in other.drain()] == [
        ("other done", False),
        ("other", True),
    ]


def test_each_front_end_has_its_own_limits_and_teams_and_the_latest_cap_holds(attach, folder):
    short, long = attach(Rules(Limits(60), max_workers=5)), attach(Rules(max_workers=2))
    team = Team(1, 1, True)
    handles = [front.spawn(idle, team=team, held=True, is_job=True) for front in (short, long)]
    ceilings = [front.born("task").ceiling for front in (short, long)]
    assert ceilings == [60, 3600] and len(handles) == len(long.session.running())
    long.session.stop()
    later = attach()
    for label in "abc":
        later.session.start(idle, SpawnOptions(label))
    later.born("a"), later.born("b")
    assert [worker.waits_for for worker in later.session.running()] == ["", "", "a seat"]


def test_a_job_has_the_umask_path_and_limits_of_its_front_end_and_not_of_the_servers_starter(
    attach, monkeypatch
):
    attach()
    monkeypatch.setenv("PATH", "/somewhere")
    umask, files = os.umask(0o027), resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (999, files[1]))
    try:
        front = attach()
    finally:
        os.umask(umask)
        resource.setrlimit(resource.RLIMIT_NOFILE, files)
    found = front.run(
        lambda *_: (os.umask(0), os.environ["PATH"], resource.getrlimit(resource.RLIMIT_NOFILE)[0])
    )
    assert found == (0o027, "/somewhere", 999)


def test_d19_a_front_end_outlives_the_server_and_learns_what_was_lost(attach, folder, tmp_path):
    front, gate = attach(), Gate(tmp_path / "gate")
    done = front.spawn(surfacing("kept", result=5), "done")
    front.died("done")
    running = front.spawn(surfacing(1, 2, gate=gate), "running", is_job=True, retries=3)
    waiting = front.session.start(idle, SpawnOptions("waiting"), [running.id])
    front.said("running")
    kill(server_of(folder))
    outcome = front.join(running).outcome
    assert (outcome.is_lost, outcome.status, front.shown) == (True, 125, [(1, "await"), (2, "await")])
    wait_gone(front.born("running").pid)
    assert [(each.label, each.outcome.is_lost, each.is_repeat) for each in front.drain()] == [
        ("done", False, False),
        ("waiting", True, False),
    ]
    assert {died.worker.label for died in front.of(Died)} == {"done", "running", "waiting"}
    assert front.session.read_log(running.id) == b"surfaced\n"
    with pytest.raises(Refused, match="return value was lost with its session's server"):
        front.join(done).value()
    after = front.session.start(idle, SpawnOptions("after"), [running.id])
    assert (after.id, after.outcome.message) == (waiting.id + 1, "skipped: 'running' was lost")


def test_d19_an_await_leaves_a_repeat_to_the_boundary_which_can_mark_it(attach, folder):
    front = attach()
    handle = front.spawn(surfacing("card"), "a")
    front.died("a")
    front.session.hand_over().borrow()
    kill(server_of(folder))
    assert front.join(handle).outcome.kind == "ok" and front.shown == []
    [repeat] = front.drain()
    assert repeat.is_repeat and summary([repeat]) == [("a", ["card"])]


def test_a_team_that_began_on_a_dead_server_is_not_followed_on_the_next(attach, folder):
    front, team = attach(), Team.new(2)
    lost = front.spawn(idle, "lost", team=team, held=True, is_job=True)
    front.born("lost")
    kill(server_of(folder))
    front.died("lost")
    later = front.spawn(surfacing(), "later", team=team, held=True, is_job=True)
    with pytest.raises(Refused, match="ended while it had these items"):
        front.port.follow(team, Cancellation(), wants_room=False)
    assert [front.join(each).outcome.is_lost for each in (lost, later)] == [True, False]


def test_a_cap_is_given_again_until_a_server_has_answered():
    servers = queue.SimpleQueue()

    def connect():
        ours, theirs = socket.socketpair()
        servers.put(theirs)
        return ours, session.Attach(Limits(), False, max_workers=2)

    connection, caps = ServerConnection("work", connect, id), []
    for answers in (False, True, False):
        with servers.get(timeout=PATIENCE) as server:
            [(_, body)] = FrameReader().feed(server.recv(4096))
            caps.append(decode_record(session.ToServer, body)[0].max_workers)
            if answers:
                server.sendall(*control_frame(session.Done(1)))
            if len(caps) == 3:
                connection.close(0)
    assert caps == [2, 2, None]


def test_a_stalled_front_end_holds_up_nobody_and_is_told_what_it_missed(attach):
    def flood(port, scope):
        for _ in range(200):
            say("x" * 65535)

    front = attach()
    watch = """
seen = []
session.observe = lambda event: seen.append(event.data) if isinstance(event, Output) else None
session.running(); print(flush=True); input(); session.running()
print(seen[-1].decode().split()[1:], sum(map(len, seen[:-1])) + int(seen[-1].split()[0][1:]))
"""
    with client(ATTACH + watch) as stalled:
        stalled.stdout.readline()
        stalled.send_signal(signal.SIGSTOP)
        wait_stopped(stalled.pid)
        try:
            front.run(flood)
        finally:
            stalled.send_signal(signal.SIGCONT)
        told = stalled.communicate("\n")[0]
    assert told.startswith("['bytes', 'not', 'shown'") and told.endswith(f" {200 * 65536}\n")
    assert len(front.session.read_log(front.id("task"))) == 200 * 65536 and front.of(Output)


def test_jobs_go_on_when_nothing_can_be_written_and_are_saved_once_it_can(attach, folder):
    front = attach()
    front.run(surfacing())
    server, limits = server_of(folder), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.prlimit(server, resource.RLIMIT_FSIZE, (0, limits[1]))
    front.spawn(lambda *_: say("output"), "unsaved")
    assert front.died("unsaved").kind == "ok"
    later = attach()
    later.session.running()
    assert sorted(front.warnings) == later.warnings and len(later.warnings) == 2
    assert (
        "File too large; its jobs go on, but" in later.warnings[0]
        and "would not survive" in later.warnings[0]
    )
    resource.prlimit(server, resource.RLIMIT_FSIZE, limits)
    later.session.stop()
    assert summary(attach().boundary()) == [("unsaved", [])]


def test_rows_that_make_no_sense_are_set_aside_and_ids_go_on(attach, folder):
    front = attach()
    first = front.session.start(surfacing(), SpawnOptions("a"))
    front.session.stop()
    journal = JournalFile(folder.journal)
    journal.load(dict)
    journal.commit({("job", first.id, 0): None})
    journal.close()
    front = attach()
    assert front.session.start(surfacing(), SpawnOptions("b")).id > first.id
    [warning] = front.warnings
    assert "journal.db.corrupt-1" in warning and os.path.exists(f"{folder.journal}.corrupt-1")
    os.remove(f"{folder.journal}.corrupt-1")
    later = attach()
    later.session.running()
    assert later.warnings == []


def test_awaiting_several_keeps_all_of_them_from_the_boundaries(attach, tmp_path):
    starter, gate = attach(), Gate(tmp_path / "gate")
    ids = [
        starter.session.start(task, SpawnOptions(label)).id
        for label, task in (("quick", surfacing(1)), ("slow", surfacing(2, gate=gate)))
    ]
    starter.close()
    waiter, other, taken = attach(), attach(sees_all=True), []

    def receive(worker, delivery):
        taken.append(delivery)
        if worker.label == "quick":
            other.said("slow")
            gate.open()
            other.died("slow")
            assert other.boundary() == []

    waiter.session.await_each(ids, receive, Cancellation())
    assert summary(taken) == [("quick", [1]), ("slow", [2])] and other.boundary() == []


def test_the_server_leaves_when_idle_and_a_notice_waits_on_disk(attach, folder):
    front = attach()
    front.spawn(surfacing("card"), "build")
    server = server_of(folder)
    front.close()
    wait_gone(server)
    assert needs_attention(folder) and not os.path.exists(folder.socket)
    assert summary(attach().boundary()) == [("build", ["card"])]


def test_removing_the_folder_stops_the_jobs_and_leaves_a_new_session_alone(attach, folder, tmp_path):
    gate = Gate(tmp_path / "gate")

    def slow_to_stop(port, scope):
        say("started")
        wait_readable(scope.fileno())
        gate.wait()
        say("from the old session")

    old = attach()
    old.spawn(slow_to_stop, "old")
    old.said("old")
    server, worker = server_of(folder), old.born("old").pid
    os.mkdir(other := folder.path + "-other")
    os.rmdir(other)
    assert [each.label for each in old.session.running()] == ["old"] and os.path.exists(folder.socket)
    old.close()
    shutil.rmtree(folder.path)
    new = attach()
    job = new.spawn(idle, "new")
    gate.open()
    wait_gone(worker)
    wait_gone(server)
    assert os.listdir(folder.logs) == [] and os.path.exists(folder.status)
    assert [each.id for each in new.session.running()] == [job.id]


def test_batches_are_delivered_through_kills_of_front_ends_and_the_server(folder, tmp_path):
    tally = weather(folder, tmp_path / "diary", Random(16), kills=12)
    assert tally["spawns"] and tally["servers killed"] and tally["clients killed"]
