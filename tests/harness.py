"""Two ways to run ral in a test: in this process, and through the installed command."""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path
from typing import NamedTuple

from ralx.host.cards import Card
from ralx.host.config import SessionConfig, starting_shell
from ralx.host.session import HostSession, Stdio
from ralx.runtime.process.streams import PrefixSink
from ralx.syntax.diagnostics import StaticError
from ralx.syntax.source import Source
from ralx.ui.cards import card_lines
from ralx.ui.diagnostics import diagnostic_lines
from ralx.ui.layout import notice_line
from ralx_workers.cancellation import Cancellation

ROOT = Path(__file__).parent.parent
RALX = str(Path(sys.executable).with_name("ralx"))


class Ran(NamedTuple):
    status: int
    stdout: str
    stderr: str


class _Recorder:
    def __init__(self):
        self.out, self.err = PrefixSink(2**30), PrefixSink(2**30)

    def paint(self, lines):
        self.err.head += "".join("".join(text for _, text in line) + "\n" for line in lines).encode()

    def diagnose(self, diagnostics, **style):
        for diagnostic in diagnostics:
            self.paint(diagnostic_lines(diagnostic, **style))

    def show(self, item):
        if isinstance(item, Card):
            self.paint(card_lines(item))

    def announce(self, turn):
        self.paint([notice_line(turn.notice, turn.outcome)])
        for item in turn.items:
            self.show(item)

    def watched(self, lines):
        self.out.head += lines

    def warn(self, message):
        raise AssertionError(message)


def run(source, *, cwd=None, stdin=b"", args=()):
    """Run a script in this process, and wait for its workers."""
    seen = _Recorder()
    with chdir(cwd or "."), tempfile.TemporaryFile() as feed, Cancellation() as scope:
        feed.write(stdin)
        feed.seek(0)
        session = HostSession(seen, SessionConfig(starting_shell(args=tuple(args))))
        try:
            program = session.compile(Source(source, "script.ral", is_file=True))
            seen.diagnose(program.warnings, is_warning=True)
            with session.turn(source):
                status, _, failure, _ = session.run(program, Stdio(feed.fileno(), seen.out, seen.err), scope)
            seen.diagnose(failure.diagnostics() if failure else ())
            while session.boundary(None):
                pass
        except StaticError as refusal:
            seen.diagnose(refusal.diagnostics)
            status = refusal.status
        finally:
            session.close(deliver=True)
    return Ran(status, seen.out.head.decode(errors="replace"), seen.err.head.decode(errors="replace"))


def ralx(*argv, stdin=b"", cwd=None, env=None):
    """Run the command to its end."""
    done = subprocess.run(
        [RALX, *argv],
        input=stdin,
        cwd=cwd,
        env={**os.environ, **(env or {})},
        capture_output=True,
        check=False,
    )
    ran = Ran(done.returncode, done.stdout.decode(errors="replace"), done.stderr.decode(errors="replace"))
    assert "Traceback" not in ran.stderr and "internal error" not in ran.stderr, ran.stderr
    return ran


def read_events(path):
    return [json.loads(line) for line in Path(path).read_text().split("\n") if line]
