"""Every interleaving of each quick scenario of a named session, and a broken rule for each invariant."""

from itertools import cycle, islice
from random import Random

import pytest

from model.front_end import FrontEnd
from model.named_scenarios import QUICK
from model.named_world import NamedWorld
from model.search import Counterexample, explore
from model.server import Server
from ralx_workers.options import SpawnOptions
from ralx_workers.results import Outcome
from ralx_workers.state import journal, recovery
from ralx_workers.state.front_end_requests import FrontEndRequests
from ralx_workers.state.inbox import Inbox
from ralx_workers.state.journal import Journal
from ralx_workers.state.ledger import Ledger
from ralx_workers.state.record import SpawnRequest
from ralx_workers.state.references import References
from ralx_workers.wire import journal_rows as rows


@pytest.mark.parametrize("name", QUICK)
def test_no_interleaving_breaks_an_invariant(name):
    assert explore(NamedWorld(QUICK[name])).states > 200


def test_nothing_undelivered_is_pruned(monkeypatch):
    monkeypatch.setattr(journal, "JOBS_KEPT", 0)
    assert explore(NamedWorld(QUICK["an await is asked again"])).states > 200


def test_the_scenarios_reach_every_step():
    steps = [each for kind in (NamedWorld, FrontEnd) for each in vars(kind).items()]
    missing, random = {name for name, method in steps if hasattr(method, "waits")}, Random(0)
    for world in islice(cycle(map(NamedWorld, QUICK.values())), 500):
        while missing and (steps := list(world.steps())):
            chosen = random.choice(steps)
            if chosen[0] != "does" or isinstance(world.processes[chosen[1]], FrontEnd):
                missing.discard(chosen[2] if chosen[0] == "does" else chosen[0])
            world = world.after(chosen)
    assert not missing


take, clear, lend_due = Journal.take, Ledger.clear, Inbox.lend_due
recover, emit, inbox_clear = recovery.recover, Server._emit, Inbox.clear


def do_nothing(*args):
    pass


def never_write(kind):
    def take_the_rest(journal):
        return {key: body for key, body in take(journal).items() if key[0] != kind}

    return Journal, "take", take_the_rest


def never_delete(kind):
    def take_the_rest(journal):
        return {key: body for key, body in take(journal).items() if key[0] != kind or body is not None}

    return Journal, "take", take_the_rest


def recover_with(change):
    return recovery, "recover", lambda ledger, journal, found: recover(ledger, journal, change(found))


def all_begun(found):
    return found._replace(begun={*found.deliveries})


def newest_first(found):
    return found._replace(
        deliveries=dict(zip(found.deliveries, reversed(found.deliveries.values()), strict=True))
    )


def last_part_only(found):
    return found._replace(values={id: dict([*parts.items()][-1:]) for id, parts in found.values.items()})


def answer_at_once(server, *effect):
    if effect[0] == "answer":
        server._effects += [*server.news, effect]
    else:
        emit(server, *effect)


def run_it_again(ledger, journal, id, parts):
    options = SpawnOptions(journal.jobs[id].label, is_job=True)
    ledger.spawn(None, SpawnRequest(options, 0, [], [], b"", None))


def cancel_every_job(ledger, cancel, front_end):
    clear(ledger, cancel, front_end)
    for record in [*ledger.unsettled.values()]:
        ledger.cancel(record)


def empty_the_inbox(inbox, why, front_end):
    inbox_clear(inbox, why, front_end)
    for entry in [*inbox._waiting.values()]:
        inbox._move(entry, "dropped")


def lend_its_own_first(inbox, claim, boundary, newest, most, *others):
    return lend_due(inbox, claim, boundary, newest, most, *(() if boundary.due else others))


def mark_in_place(inbox, claim):
    for entry in claim.entries:
        entry.delivery = entry.delivery._replace(is_repeat=True)


def close_without_passing_up(inbox, boundary):
    boundary.is_closed = True
    boundary.nearest_open.outstanding += boundary.outstanding


OUTLIVES, TURNS, AGAIN = "a job outlives its front end", "two turns and a crash", "an await is asked again"
SPARES, CLEARS, LOAN = "a clear spares the others", "a clear and a crash", "a loan is cleared"

BROKEN = {
    "a batch is not saved": (*never_write(rows.DELIVERY), OUTLIVES, "lost", 12),
    "an answer does not wait for the commit": (Server, "_emit", answer_at_once, AGAIN, "doubled", 20),
    "the start of a hand-over is not saved": (*never_write(rows.BEGUN), LOAN, "doubled", 18),
    "an acknowledgement is not saved": (*never_delete(rows.DELIVERY), LOAN, "leaked", 12),
    "a dead front end's loan is not marked": (Inbox, "mark_as_repeats", do_nothing, LOAN, "doubled", 16),
    "a sub-agent takes a repeat": (
        *(Inbox, "mark_as_repeats", mark_in_place),
        *("a sub-agent's worker is awaited", "doubled", 30),
    ),
    "a crash marks everything": (*recover_with(all_begun), LOAN, "repeat", 8),
    "a running job is forgotten": (recovery, "_settle_as_lost", do_nothing, OUTLIVES, "lost", 8),
    "a lost job merely fails": (recovery, "_LOST", Outcome("err", 1), OUTLIVES, "outcome", 14),
    "a lost job runs again": (recovery, "_settle_as_lost", run_it_again, OUTLIVES, "attempts", 4),
    "a lost job's values are not saved": (*never_write(rows.VALUES), OUTLIVES, "lost", 32),
    "a lost job's values have a gap": (*recover_with(last_part_only), OUTLIVES, "order", 23),
    "the last id is not saved": (*never_write(rows.LAST_ID[0]), "a spawn after a crash", "id", 9),
    "a clear cancels every job": (Ledger, "clear", cancel_every_job, SPARES, "foreign", 14),
    "a clear drops every batch": (Inbox, "clear", empty_the_inbox, SPARES, "foreign", 18),
    "a clear is not saved": (Journal, "cleared", do_nothing, CLEARS, "cleared", 17),
    "a restart reverses the turns": (*recover_with(newest_first), TURNS, "order", 12),
    "a front end's own turns go first": (
        Inbox,
        "lend_due",
        lend_its_own_first,
        "two boundaries",
        "order",
        16,
    ),
    "a front end takes its inbox away": (Inbox, "pass_up", close_without_passing_up, OUTLIVES, "lost", 13),
    "a loan is never ended": (FrontEndRequests, "_acknowledge", do_nothing, LOAN, "lost", 8),
    "a front end keeps its handles": (References, "drop_all", do_nothing, AGAIN, "leaked", 24),
    "a settled job's values stay": (Journal, "drop_values", do_nothing, OUTLIVES, "leaked", 28),
}


@pytest.mark.parametrize("rule", BROKEN)
def test_a_broken_rule_is_caught(rule, monkeypatch):
    owner, name, broken, scenario, invariant, length = BROKEN[rule]
    monkeypatch.setattr(owner, name, broken)
    with pytest.raises(Counterexample) as caught:
        explore(NamedWorld(QUICK[scenario]))
    assert (caught.value.invariant, len(caught.value.trace)) == (invariant, length), caught.value
