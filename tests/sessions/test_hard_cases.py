"""Orders of events and odd values, none of which may cost a session its server or a notice."""

import math
import sys
from functools import partial
from itertools import count
from pathlib import Path

import pytest

from ralx_workers import Cancellation, Limits, Refused, SpawnOptions, TaskFailed, Team
from ralx_workers.client import starting
from ralx_workers.client.connect import connect
from ralx_workers.server.journal_file import JournalFile
from ralx_workers.wire import journal_rows as rows
from ralx_workers.wire import messages
from ralx_workers.wire import session_messages as session
from ralx_workers.wire.codec import MAX_DEPTH, decode_record, encode_record
from ralx_workers.wire.frames import READ_SIZE, FrameReader
from ralx_workers.wire.messages import control_frame
from sessions.commands import server_of
from sessions.connecting import VERSION, client, folder  # noqa: F401
from sessions.test_front_ends import ATTACH, attach, needs_attention  # noqa: F401
from workers.rig import idle, summary, surfacing, wait_readable

# ruff: noqa: F811


def test_a_delivered_job_that_another_front_end_has_named_outlasts_the_one_that_started_it(attach, folder):
    starter = attach()
    id = starter.session.start(surfacing(), SpawnOptions("old")).id
    starter.drain()
    server, other = server_of(folder), attach(waits_for_all=True)
    name_it = f"""
session.await_each([{id}], lambda *_: None, Cancellation())
session.port(print).notify("kept"); session.running(); print(flush=True); input()
"""
    with client(ATTACH + name_it) as namer:
        namer.stdout.readline()
        starter.close()
        namer.kill()
    assert summary(other.boundary()) == [("", ["kept"])]
    assert server_of(folder) == server and not Path(folder.errors).read_text()


def test_the_status_link_shows_the_last_of_two_changes_that_share_a_commit(attach, folder):
    left, front = attach(), attach()
    left.port.notify("due")
    left.close()
    server = front.session._server
    front.port.notify(bytes(12 << 20))
    server.ask(messages.Describe(server.new_ask(), None))  # It starts a long commit.
    front.port.notify(bytes(READ_SIZE))  # The server reads no more than this at once.
    server.ask(borrow := messages.Borrow(server.new_ask(), 0, 1))
    front.port.notify(bytes(READ_SIZE))
    server.end(messages.Acknowledge(borrow.ask, 0))
    front.session.running()
    assert needs_attention(folder)


def test_a_failure_of_any_depth_fits_in_every_message(attach, folder):
    def failing(depth):
        def task(*_):
            detail = None
            for _ in range(depth):
                detail = [detail]
            raise TaskFailed(1, "deep", detail)

        return task

    front = attach()
    for depth in range(MAX_DEPTH - 6, MAX_DEPTH - 2):
        team = Team.new(1)
        handle = front.spawn(failing(depth), team=team, held=True, is_job=True)
        [settled] = front.port.follow(team, Cancellation(), wants_room=False).settled
        assert settled.outcome.message == front.join(handle).outcome.message == "deep"
    assert not Path(folder.errors).read_text()


def test_cancelled_jobs_wake_nobody_wherever_their_batches_are_due(attach):
    def wakes(front):
        front.session.running(), front.session.running()  # `Due` may follow the first answer.
        return [bool(wait_readable(front.session.fileno(quiet=quiet), timeout=0)) for quiet in (True, False)]

    first, second = attach(), attach()
    for label in "ab":
        first.port.cancel(first.spawn(idle, label))
        first.died(label)
    assert wakes(first) == [True, False]
    first.close()
    assert wakes(second) == [True, False]
    assert len(second.boundary()) == 2
    second.port.notify("loud")
    assert wakes(second) == [True, True]


def test_an_interrupt_at_any_call_within_an_await_leaves_no_batch_on_loan(attach):
    def interrupt(frame, event, _):
        if event == "call" and next(calls) == step:
            raise KeyboardInterrupt

    front, is_interrupted, step = attach(observe=None), True, 0
    while is_interrupted:
        handle, calls, step = front.spawn(surfacing("card")), count(), step + 1
        front.session.wait(None)
        try:
            sys.setprofile(interrupt)
            front.join(handle)
            is_interrupted = False
        except KeyboardInterrupt:
            pass
        finally:
            sys.setprofile(None)
        front.boundary()
        assert not front.session.wait(0), step
    assert step > 20


def with_times(saved, **times):
    [(key, job)] = [(key, decode_record(rows.SavedJob, row)[0]) for key, row in saved.items() if "job" in key]
    info = rows.unpack_info(job.info, 0)._replace(**times)
    return {key: encode_record(job._replace(info=encode_record(info)))}


def moved_last(saved):
    [key] = [key for key in saved if rows.DELIVERY in key]
    return {key: None, (rows.DELIVERY, 2**63 - 1, 0): saved[key]}


@pytest.mark.parametrize(
    "forge",
    [partial(with_times, ceiling=10**400), partial(with_times, born=math.nan), moved_last],
    ids=["a time that is no float", "a time that is no number", "a number with no next"],
)
def test_a_journal_with_a_number_out_of_range_is_set_aside(attach, folder, forge):
    front = attach()
    front.session.start(surfacing(), SpawnOptions("a"))
    front.session.stop()
    journal = JournalFile(folder.journal)
    journal.commit(forge(journal.load(dict)))
    journal.close()
    front = attach()
    front.run(surfacing())
    [warning] = front.warnings
    assert "journal.db.corrupt-1" in warning


def test_a_front_end_that_comes_back_to_an_unreadable_job_is_let_in(attach, folder):
    front = attach()
    id = front.session.start(surfacing(), SpawnOptions("a")).id
    front.drain()
    front.session.stop()
    journal = JournalFile(folder.journal)
    journal.commit(with_times(journal.load(dict), born="never"))
    journal.close()
    with connect(folder, VERSION, []) as server:
        attaching = session.Attach(Limits(), False, last_seen=[id])
        server.sendall(b"".join([*control_frame(attaching), *control_frame(session.Detach(1))]))
        [(_, body)] = FrameReader().feed(server.recv(READ_SIZE))
    assert decode_record(session.ToFrontEnd, body)[0] == session.Done(1)


def test_a_forked_child_starts_no_server(attach, folder):
    forking = """
port = session.port(print); session.running(); print(flush=True); input()
session._server._listener.join()
if not os.fork():
    try: port.notify(1)
    except Refused as refusal: print(refusal, flush=True)
    os._exit(0)
os.wait()
"""
    with client(ATTACH + forking) as forker:
        forker.stdout.readline()
        attach().session.stop()
        assert "after a fork" in forker.communicate("\n")[0]
    assert connect(folder, VERSION, [], starts=False) is None


def test_a_server_that_dies_as_it_is_forked_is_not_waited_for(folder, monkeypatch):
    dying = "import os; os.register_at_fork(after_in_child=lambda: os._exit(1)); "
    monkeypatch.setattr(starting, "_BOOT", dying + starting._BOOT)
    with pytest.raises(Refused, match="went away 8 times in a row"):
        connect(folder, VERSION, [], patience=2)
