"""Talking to a job: what transcripts cannot show, since it depends on where reads end or on timing."""

import os
import select
import tty

import pytest

from harness import run
from ralx.library.output_search import LOOK_BACK, OutputSearch
from ralx_workers import Cancellation, Cause, HeadTail, NewOutput
from ralx_workers.host.input import InputWriter, PlainText
from ralx_workers.state.input import Input
from sandbox.machines import MACHINES, PYTHON, Site


def fed(search, data, start=None):
    return search.feed(NewOutput(0, search.offset if start is None else start, data, False, False))


def test_a_terminals_output_is_the_same_wherever_a_read_ends():
    raw = b"\x1b[1;31ma\x1b[0m\r\r\n\x1b]0;title\x1b\\b\r\x1b[K\n50%\r99%\x1b(B\x07>>> "
    for size in range(1, len(raw)):
        text = PlainText()
        parts = [text.feed(raw[at : at + size]) for at in range(0, len(raw), size)]
        assert b"".join(parts) == b"a\nb\n50%\r99%>>> "


def test_a_title_that_is_never_closed_hides_only_its_line():
    text = PlainText()
    assert text.feed(b"a\x1b]0;x") + text.feed(b"y\nready\n") == b"a\nready\n"


class Watches(dict):
    def watch(self, fd, handler):
        self[fd] = handler

    def unwatch(self, fd):
        self.pop(fd, None)

    def run_ready(self):
        for fd in select.select(self, [], [], 0)[0]:
            self[fd]()


def test_a_closed_terminal_is_left_alone_until_it_is_used(monkeypatch):
    now, loop, sent = 0.0, Watches(), Input()
    monkeypatch.setattr("ralx_workers.host.input.monotonic", lambda: now)
    writer, sent.is_closed = InputWriter(loop, sent, True), True
    try:
        for use in (lambda fd: os.read(fd, 1), tty.setraw):
            looks, until = 0, now + 86_400
            while (pause := writer.repeat_end()) < until - now:
                assert select.select([writer.far_end], [], [], 10)[0] and looks < 30
                loop.run_ready()
                now, looks = now + writer.repeat_end() + 1e-6, looks + 1
            now += pause / 2
            use(writer.far_end)
            loop.run_ready()
            assert writer.repeat_end() < 0.1
        assert os.read(writer.far_end, 9) == b"\x04"
    finally:
        writer.close()
    assert not loop


def test_a_match_may_span_parts_and_never_splits_a_character():
    search, data = OutputSearch("caf.", Cancellation()), b"\xff caf\xc3\xa9"
    assert [fed(search, bytes([byte])) for byte in data] == [False] * (len(data) - 1) + [True]
    assert (search.seen(), search.offset) == (data, len(data))


def test_the_edge_of_the_look_back_is_not_the_start_of_a_line():
    search, long = OutputSearch("^x", Cancellation()), b"y" + b"x" * 2 * LOOK_BACK
    assert [fed(search, part) for part in (long, b"x", b"x", b"\nxz")] == [False, False, False, True]
    assert search.seen() == long + b"xx\nx"


def test_no_match_spans_what_the_log_has_dropped():
    log, search = HeadTail(2, 4), OutputSearch("ab|c", Cancellation())
    log.add(b"-a123b-cd")
    for is_found in (False, True):
        start, data = log.unbroken(search.offset)
        assert fed(search, data, start) is is_found
    assert (search.seen(), search.offset) == (b"-a\n[output truncated: 3 bytes lost]\nb-c", 8)


def test_a_wait_that_times_out_names_the_missing_newline_and_loses_nothing(monkeypatch):
    feed = OutputSearch.feed

    def feed_until_late(search, part):
        if part.has_open_line:
            search._scope.cancel(Cause.TIMED_OUT)
        return feed(search, part)

    monkeypatch.setattr(OutputSearch, "feed", feed_until_late)
    ran = run("""
        let h = spawn [input: `pipe] { printf 'first\\nsecond\\n'; sh -c 'read word' }
        await-output $h 'first\\n'
        send-input $h 'go\\n'
        guard { await-output $h 'never' } { new-output $h; cancel $h }
    """)
    assert ran[:2] == (124, "first\nsecond\n")
    for said in ("a backslash and an n", "did not end its line", "│ second"):
        assert said in ran.stderr


def test_only_a_command_that_writes_to_the_log_is_told_not_to_buffer(monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    ran = run("""
        let show = { sh -c 'echo "[${PYTHONUNBUFFERED-unset}]"' }
        let h = spawn {
            !$show; !$show | sort; !$show | tee /dev/null | cat
            within [env: [PYTHONUNBUFFERED: '']] $show
        }
        to-bytes !{await $h}[stdout]
        !$show | cat
    """)
    assert ran.stdout.split() == ["[1]", "[unset]", "[1]", "[]", "[unset]"]


@pytest.mark.parametrize("machine", ["this-user", "no-namespaces"])
def test_ctrl_c_reaches_a_confined_program_and_spares_its_worker(machine):
    with Site(MACHINES[machine]) as site:
        # Python's own handler misses a signal that comes just before a read, until that read returns.
        default = "import signal; signal.signal(signal.SIGINT, signal.SIG_DFL)"
        site.script("ask.py", f"{default}; print(open('/dev/tty').readline().upper(), end=''); input()")
        script = f"""
            let h = spawn [input: `terminal] {{
                try {{ {PYTHON} -I -S ask.py }} {{ |e| echo status $e[status] }}
                cat
            }}
            send-input $h "one\\n"
            await-output $h 'ONE\\n'
            send-input $h "\\x03"
            await-output $h 'status.*\\n' | tail -n 1
            send-input $h "two\\n\\x04"
            let _ = await $h
            new-output $h
        """
        profile = "untrusted" if site.has_namespaces else "workspace"
        assert site.ralx("--capabilities", profile, "-c", script)[:2] == (0, "ONE\nstatus 130\ntwo\n")
