"""Every interleaving of each quick scenario with a cluster, and the harm that each broken rule does (D20)."""

import pytest

from model.cluster_scenarios import QUICK
from model.cluster_world import ClusterWorld
from model.search import Counterexample, explore
from ralx_workers.host.cluster_backend import ClusterBackend
from ralx_workers.host.tickets import Tickets
from ralx_workers.state.endings import Endings
from ralx_workers.state.outcome import Loss
from ralx_workers.state.waits import Waits
from ralx_workers.wire import cluster_messages

TWICE, CANCEL, CUT, RETRY, WAITER = QUICK
settle, issue, hear_of_run = Endings.settle, Tickets.issue, ClusterBackend._hear_of_run


@pytest.mark.parametrize("name", QUICK)
def test_no_interleaving_breaks_an_invariant(name):
    assert explore(ClusterWorld(QUICK[name])).states > 1000


def do_nothing(*args):
    pass


def redeem_again_and_again(tickets, number):
    return tickets._tickets.get(number)


def retry_at_once(endings, record, ending):
    settle(endings, record, ending._replace(dead_in=0) if isinstance(ending, Loss) else ending)


def issue_only_once(tickets, ticket, after_failure=""):
    if not after_failure:
        issue(tickets, ticket)


def miss_the_first_card(backend, run, message):
    if "card 1" not in repr(message):
        hear_of_run(backend, run, message)


BROKEN = {
    "a ticket can be redeemed twice": (Tickets, "redeem", redeem_again_and_again, TWICE, "grant", 7),
    "a cancel leaves the ticket": (Tickets, "withdraw", do_nothing, CANCEL, "stopped", 8),
    "a task that ends unclaimed is forgotten": (Tickets, "task_ended", do_nothing, CUT, "unsettled", 10),
    "a grant that is lost is forgotten": (Tickets, "issue", issue_only_once, CUT, "unsettled", 11),
    "a value is missed": (ClusterBackend, "_hear_of_run", miss_the_first_card, CUT, "order", 20),
    "a retry does not wait for the lease": (Endings, "settle", retry_at_once, RETRY, "overlap", 10),
    "the lease outlasts the silence": (cluster_messages, "LEASE", 0.9, RETRY, "overlap", 14),
    "the host does not claim for a waiter": (Waits, "adopt", do_nothing, WAITER, "claim", 23),
    "a lost waiter keeps its wait": (Waits, "leave", do_nothing, WAITER, "lost", 32),
}


@pytest.mark.parametrize("rule", BROKEN)
def test_a_broken_rule_is_caught(rule, monkeypatch):
    owner, name, broken, scenario, invariant, length = BROKEN[rule]
    monkeypatch.setattr(owner, name, broken)
    with pytest.raises(Counterexample) as caught:
        explore(ClusterWorld(QUICK[scenario]))
    assert (caught.value.invariant, len(caught.value.trace)) == (invariant, length), caught.value
