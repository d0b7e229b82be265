"""The ledger alone, with no processes, in worlds that are too large or too odd for the search."""

import sys

import pytest

from model.collector import Flags
from ralx_workers.events import Died, Queued
from ralx_workers.limits import Limits, Rules
from ralx_workers.options import SpawnOptions, Team
from ralx_workers.port import Refused
from ralx_workers.results import Outcome
from ralx_workers.state import questions
from ralx_workers.state.ledger import Ledger
from ralx_workers.state.record import SpawnRequest, Wait
from ralx_workers.state.restart import restart


class Bench:
    """Each worker is born as soon as the call that started it is over."""

    def __init__(self, **rules):
        self.now, self.events, self.starting = 0, [], []
        (flags := Flags())._cells *= 5_001
        self.ledger = Ledger(self, flags, Rules(clock=lambda: self.now, **rules))

    def start(self, record):
        self.starting.append(record)

    def observe(self, event):
        self.events.append(event)

    def signal(self, record, number):
        """A worker of these tests ends only when it is told to `end`."""

    def catch_up(self, record):
        """Its output is in the ledger as soon as it is written."""

    def follow(self, record):
        """No worker of these tests is remote."""

    def rest(self):
        self.ledger.advance()
        while self.starting:
            self.ledger.born(self.starting.pop(0), 1000)

    def spawn(self, label, *needs, parent=None, **options):
        options = SpawnOptions(label, is_job=True, **options)
        request = SpawnRequest(options, 0, [], [], b"", None, [need.id for need in needs])
        record = self.ledger.spawn(parent, request)
        self.rest()
        return record

    def ready(self, record):
        self.ledger.report_readiness(record, "")
        self.rest()

    def end(self, record, status=0):
        self.ledger.report(record, Outcome("err" if status else "ok", status), b"", [])
        self.ledger.endings.settle(record, 0)
        self.rest()

    def restart(self, record):
        new = restart(self.ledger, record)
        self.rest()
        return new

    def join(self, waiter, *targets):
        self.ledger.waits.join(Wait(waiter, lambda *answer: None), [target.id for target in targets])

    def chain(self, length):
        jobs = [self.spawn("first")]
        for _ in range(length - 1):
            jobs.append(self.spawn("next", jobs[-1]))
        return jobs


def states(*records):
    return [record.state for record in records]


def test_a_restart_waits_for_the_old_process_and_takes_over_its_dependents():
    bench = Bench(history=5, max_workers=1)
    old, busy = bench.spawn("db", service=True, ready_timeout=9), bench.spawn("busy")
    tests = bench.spawn("tests", old)
    bench.ready(old)
    second = bench.restart(old)
    third = bench.restart(second)
    bench.end(busy)
    assert states(old, second, third, tests) == ["running", "settled", "waiting", "waiting"]
    assert bench.ledger.info(third).waits_for == "its earlier run to end"
    bench.end(old, 143)
    assert states(third, tests) == ["running", "waiting"]
    bench.ready(third)
    assert tests.state == "running"
    assert questions.readiness(bench.ledger, old.id).answer().is_ready


def test_a_restart_that_failed_can_be_restarted():
    bench = Bench(history=5)
    second = bench.restart(first := bench.spawn("tests"))
    bench.end(first, 143)
    bench.end(second, 1)
    assert bench.restart(second).state == "running"


def test_a_job_whose_need_has_failed_since_is_left_running():
    bench = Bench(history=5)
    db = bench.spawn("db", service=True)
    tests = bench.spawn("tests", db)
    deploy = bench.spawn("deploy", tests)
    bench.end(db, 1)
    with pytest.raises(Refused, match="'tests' cannot be restarted, because 'db' failed: restart that first"):
        bench.restart(tests)
    assert (tests.cancelled, deploy.state) == (False, "waiting")
    bench.restart(db)
    again = bench.restart(tests)
    bench.end(tests, 143)
    assert states(again, deploy) == ["running", "waiting"]


@pytest.mark.parametrize("how", ["times out", "reports a failure", "floods the host"])
def test_no_dependent_starts_while_a_need_that_was_ready_is_on_its_way_out(how):
    bench = Bench(max_workers=2)
    need, busy = bench.spawn("need", ready_timeout=1, limits=Limits(5)), bench.spawn("busy")
    dependent = bench.spawn("dependent", need)
    bench.ready(need)
    assert dependent.state == "queued"
    if how == "times out":
        bench.now = 5
        bench.rest()
    elif how == "reports a failure":
        bench.ledger.report(need, Outcome("err", 1), b"", [])
    else:
        bench.ledger.out_of_memory(need, "output")
    bench.end(busy)
    assert dependent.state == "waiting"
    bench.end(need, 1)
    assert dependent.outcome.is_skipped


def test_the_seat_of_a_killed_need_does_not_go_to_its_dependent():
    bench = Bench(max_workers=1)
    need = bench.spawn("need", ready_timeout=1)
    dependent = bench.spawn("dependent", need)
    bench.ready(need)
    bench.spawn("item", parent=need, held=True, team=(team := Team.new(1)))
    news = questions.team_news(bench.ledger, need, team, wants_room=False)
    bench.ledger.waits.attend(Wait(need), news._replace(is_decided=lambda: True), lambda news: None)
    bench.ledger.endings.settle(need, -9)
    assert dependent.outcome.is_skipped


def test_a_wait_for_output_is_part_of_a_cycle_until_output_comes():
    bench = Bench()
    one, other = bench.spawn("one"), bench.spawn("other")

    def await_output(waiter, source):
        bench.ledger.waits.attend(Wait(waiter), questions.new_output(bench.ledger, source, 0), lambda _: None)

    await_output(one, other)
    for wait, target in ((bench.join, one), (await_output, one), (await_output, other)):
        with pytest.raises(Refused, match="cycle"):
            wait(other, target)
    other.wrote("stdout", b"prompt")
    bench.join(other, one)
    with pytest.raises(Refused, match="cycle"):
        bench.ledger.waits.attend(Wait(one), questions.new_output(bench.ledger, other, 6), lambda _: None)


def test_the_first_event_of_a_job_says_whether_it_is_dormant():
    bench = Bench(selects=lambda label: label == "chosen")
    bench.spawn("other"), bench.spawn("chosen")
    assert [event.worker.is_dormant for event in bench.events if isinstance(event, Queued)] == [True, False]


def test_a_wait_that_would_close_a_cycle_through_needs_is_refused():
    bench = Bench()
    first, *_, last = bench.chain(3)
    service = bench.spawn("service", last, service=True, ready_timeout=9)
    client, free = bench.spawn("client", service), bench.spawn("free")
    for target in (last, client):
        with pytest.raises(Refused, match="would never end"):
            bench.join(first, target)
    bench.join(first, client, free)
    with pytest.raises(Refused, match="would never end"):
        bench.join(free, last)


def test_a_service_may_await_its_dependent():
    bench = Bench()
    service = bench.spawn("service", service=True, ready_timeout=9)
    bench.join(service, client := bench.spawn("client", service))
    bench.ready(service)
    assert client.state == "running"


def skip_a_chain(bench, size):
    bench.end(bench.chain(size)[0], 1)
    assert sum(isinstance(event, Died) and event.outcome.is_skipped for event in bench.events) == size - 1


def await_the_end_of_a_chain(bench, size):
    waiter = bench.spawn("waiter")
    bench.join(None, waiter)
    bench.join(waiter, bench.chain(size)[-1])


def fan_out_and_in(bench, size):
    root = bench.spawn("root")
    middle = [bench.spawn("middle", root) for _ in range(size)]
    last = bench.spawn("last", *middle)
    for job in (root, *middle):
        bench.end(job)
    assert last.state == "running"


def fail_a_team(bench, size):
    team = Team.new(0)
    members = [bench.spawn("item", held=True, team=team) for _ in range(size)]
    for member in members:
        bench.end(member, 1)
    assert all(member.cancelled for member in members[1:])


def lines_run(work, size):
    count, before = 0, sys.gettrace()

    def trace(*event):
        nonlocal count
        count += 1
        return trace

    sys.settrace(trace)
    try:
        work(Bench(), size)
    finally:
        sys.settrace(before)
    return count


@pytest.mark.parametrize("work", [skip_a_chain, await_the_end_of_a_chain, fan_out_and_in, fail_a_team])
def test_four_times_the_jobs_run_four_times_the_lines(work):
    assert 3.5 < lines_run(work, 200) / lines_run(work, 50) < 4.2


def test_a_chain_of_ten_thousand_is_skipped():
    skip_a_chain(Bench(), 10_000)
