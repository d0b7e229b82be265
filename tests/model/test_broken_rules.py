"""The search can fail: with one rule of the real classes broken, it finds a shortest trace to the harm."""

import pytest

from model.scenarios import QUICK
from model.search import Counterexample, explore
from model.world import World
from ralx_workers.state import questions
from ralx_workers.state.endings import Endings
from ralx_workers.state.inbox import Inbox
from ralx_workers.state.ledger import Ledger
from ralx_workers.state.needs import Needs
from ralx_workers.state.reaper import Reaper
from ralx_workers.state.record import Record
from ralx_workers.state.references import References
from ralx_workers.state.seats import Seats
from ralx_workers.state.worker_requests import WorkerRequests

acknowledge, lend_due = Inbox.acknowledge, Inbox.lend_due
await_next_attempt, pause = Record.await_next_attempt, Reaper.pause
take_news = questions._take_news


def do_nothing(*args):
    pass


def lend_without_the_flag(inbox, claim, entry):
    if entry.is_waiting:
        inbox._lend(claim, entry)


def place_in_any_generation(inbox, entry):
    inbox._move(entry, "reserved" if entry.is_wanted else "due")


def acknowledge_everything(inbox, claim, taken, values_shown=0):
    acknowledge(inbox, claim, len(claim.entries))


def forget_the_values_shown(inbox, claim, taken, values_shown=0):
    acknowledge(inbox, claim, taken)


def close_without_passing_up(inbox, boundary):
    boundary.is_closed = True
    boundary.nearest_open.outstanding += boundary.outstanding


def lend_the_newest_first(inbox, claim, boundary, newest, most):
    if boundary.due:
        boundary.due.move_to_end(max(boundary.due), last=False)
    return lend_due(inbox, claim, boundary, newest, most)


def always(value):
    return property(lambda thing: value, do_nothing)


def empty_the_batch(record):
    await_next_attempt(record)
    record.batch.seal()


def pause_as_at_first(reaper, record, seconds):
    pause(reaper, record, record.options.backoff)


def seat_services_too(seats, record):
    seats._seated.pop(record, None)
    if record.state in ("starting", "running") and not record.is_blocked:
        seats._seated[record] = None


def end_readiness(endings, record):
    """The reaper holds this method, which is pickled by its name."""


def at_once(record):
    return True


def keep_the_news(ledger, roster):
    settled, news = roster.settled, take_news(ledger, roster)
    roster.settled = settled
    return news


STOPS, CHAIN, READY = "attempts are stopped", "a chain of needs", "a job fails once it is ready"
SERVICE = "a service is retired"
CLAIMS, HAND_OVER = "the host and a worker claim one batch", "a hand-over is interrupted"

BROKEN = {
    "a dead claimant's flag stays set": (Inbox, "clear_flag", do_nothing, CLAIMS, "flag", 17),
    "a batch is lent without the flag": (Inbox, "lend_if_won", lend_without_the_flag, CLAIMS, "doubled", 22),
    "generations are not checked": (
        Inbox,
        "_place",
        place_in_any_generation,
        "a clear from another thread",
        "flag",
        16,
    ),
    "a clear starts no generation": (Inbox, "clear", do_nothing, "a clear during a claim", "cleared", 17),
    "nothing is passed up": (Inbox, "pass_up", close_without_passing_up, "a sub-agent dies", "order", 15),
    "a dead sub-agent keeps its loan": (WorkerRequests, "finish", do_nothing, "a sub-agent dies", "lost", 37),
    "an interruption acknowledges everything": (
        Inbox,
        "acknowledge",
        acknowledge_everything,
        HAND_OVER,
        "lost",
        28,
    ),
    "an interrupted await starts again": (
        Inbox,
        "acknowledge",
        forget_the_values_shown,
        HAND_OVER,
        "doubled",
        34,
    ),
    "the newest is lent first": (Inbox, "lend_due", lend_the_newest_first, HAND_OVER, "order", 13),
    "a dead worker keeps its handles": (References, "drop_all", do_nothing, "one seat", "leaked", 30),
    "a waiter keeps its seat": (Record, "is_blocked", False, "one seat", "stuck", 9),
    "the seats are never full": (Seats, "are_full", False, "one seat", "cap", 6),
    "a batch is delivered but not forgotten": (Inbox, "_forget", do_nothing, HAND_OVER, "outstanding", 14),
    "a cancel leaves the attempts to come": (Record, "cancelled", always(False), STOPS, "stopped", 10),
    "each attempt has a batch of its own": (Record, "await_next_attempt", empty_the_batch, STOPS, "lost", 14),
    "the pause does not double": (Reaper, "pause", pause_as_at_first, "each pause is longer", "backoff", 12),
    "a need is met once it has begun": (Needs, "add", do_nothing, CHAIN, "needs", 6),
    "a failure meets a need": (Record, "has_failed", False, CHAIN, "skipped", 9),
    "readiness outlasts a failure": (Endings, "end_readiness", end_readiness, READY, "needs", 10),
    "each ready attempt has a notice": (Record, "was_ready", always(False), READY, "doubled", 27),
    "a wait for readiness ends at once": (Record, "is_decided", at_once, READY, "ready", 9),
    "a service takes a seat": (Seats, "review", seat_services_too, SERVICE, "stuck", 22),
    "nothing waits for a job": (Ledger, "is_idle", True, SERVICE, "idle", 9),
    "a dormant job is never woken": (Needs, "wake", do_nothing, "dormant jobs", "stuck", 8),
    "a restart does not wait": (Record, "predecessor", always(None), "a restart", "restart", 6),
    "news is told again": (questions, "_take_news", keep_the_news, "par tries an item again", "news", 25),
}


@pytest.mark.parametrize("rule", BROKEN)
def test_a_broken_rule_is_caught(rule, monkeypatch):
    owner, name, broken, scenario, invariant, length = BROKEN[rule]
    monkeypatch.setattr(owner, name, broken)
    with pytest.raises(Counterexample) as caught:
        explore(World(QUICK[scenario]))
    assert (caught.value.invariant, len(caught.value.trace)) == (invariant, length), caught.value


def test_an_exception_is_a_failure_with_a_trace_in_words(monkeypatch):
    monkeypatch.setattr(Inbox, "add", lambda inbox, entry: inbox._move(entry, "delivered"))
    with pytest.raises(Counterexample) as caught:
        explore(World(QUICK["a sub-agent dies"]))
    assert str(caught.value).splitlines() == [
        "RuntimeError: a delivery cannot go from new to delivered",
        "  1. host: spawn a",
        "  2. the collector, from host: spawn (host 1) a 0",
        "  3. a is born",
        "  4. a is killed",
        "  5. a is reaped",
        "  6. a settles",
    ]
