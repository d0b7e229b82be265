"""D10 and D15 as a display with tabs meets them."""

import os
from pathlib import Path

import pytest

from host.fed_bus import FedBus
from ralx.host.bus import ENDED_KEPT, OUTPUT_KEPT, Bus
from ralx.host.config import SessionConfig, starting_shell
from ralx.host.session import HostSession, Stdio
from ralx.runtime.process.streams import PrefixSink, ready
from ralx.syntax.source import Source
from ralx_workers.cancellation import Cancellation
from ralx_workers.results import Outcome


class Host:
    def __init__(self):
        self.bus = Bus()
        self.session = HostSession(self, SessionConfig(starting_shell()), [self.bus.observe])
        self.notices, self.lines = [], b""

    def show(self, item):
        pass

    def announce(self, turn):
        self.notices.append(turn.notice)

    def warn(self, message):
        raise AssertionError(message)

    def watched(self, lines):
        self.lines += lines

    def run(self, code):
        with self.session.turn(code), Cancellation() as scope:
            sink = PrefixSink(1000)
            program = self.session.compile(Source(code, "test"))
            result = self.session.run(program, Stdio(None, sink, sink), scope)
        assert result.failure is None, result.failure.message

    def output_until(self, end):
        output = b""
        while not output.endswith(end):
            ready(self.bus.fileno())
            output += b"".join(news.output for news in self.bus.take().news)
        return output


@pytest.fixture
def host(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkfifo("gate")
    host = Host()
    yield host
    host.session.close(deliver=False)
    del host.bus, host.session


def test_d2_d15_output_streams_between_turns_and_cards_wait_for_the_boundary(host):
    host.run("let job = spawn { surface `card []; echo first; cat gate }")
    assert host.output_until(b"\n") == b"first\n"
    assert not ready(host.bus.fileno(), host.session.fileno(), timeout=0)
    Path("gate").write_text("second\n")
    ready(host.session.fileno())
    [news] = host.bus.take().news
    assert (news.worker.label, news.output, news.outcome.kind) == ("job", b"second\n", "ok")
    assert host.session.boundary() == 1


def test_d15_a_display_that_never_looks_holds_up_no_worker_and_loses_no_batch(host):
    host.run("let loud = spawn { head -c 5000000 /dev/zero; echo end }")
    host.session.boundary(None)
    [news] = host.bus.take().news
    assert (len(news.output), news.skipped + len(news.output)) == (OUTPUT_KEPT, 5_000_004)
    assert news.output.endswith(b"end\n")
    assert host.notices == ["[spawn 'loud' finished]"]


def test_d15_a_turn_ends_while_the_bus_is_flooded(host):
    host.run("let flood = spawn { yes }")
    host.output_until(b"\n")
    host.run("await !{spawn { echo quick }}")
    assert [worker.label for worker in host.session.running()] == ["flood"]


def test_d10_nothing_more_is_heard_of_a_cleared_worker_or_its_spawns(host):
    host.run("let old = watch old { echo before; cat gate; await !{watch child { echo late }} }")
    host.output_until(b"before\n")
    host.session.clear(cancel=False)
    Path("gate").write_text("after\n")
    host.run("await $old; await !{watch new { echo fresh }}")
    was_cleared, news = host.bus.take()
    assert was_cleared and [(item.worker.label, item.output) for item in news] == [("new", b"fresh\n")]
    assert host.lines.removeprefix(b"[old] before\n") == b"[new] fresh\n"


def test_d15_unseen_workers_give_way_but_a_drawn_tab_always_hears_its_end():
    bus, ok = FedBus(), Outcome("ok", 0)
    bus.born(0, "drawn")
    bus.take()
    bus.died(0, ok)
    for worker in range(1, 3 * ENDED_KEPT):
        bus.born(worker, "brief")
        bus.died(worker, ok)
    assert [news.worker.id for news in bus.take().news] == [0, *range(2 * ENDED_KEPT, 3 * ENDED_KEPT)]
