"""One script's own process: a worker that opens a session, runs the script, and outstays its workers.

It judges nothing. It tells the job what happens as it happens, so that a crash loses none of it:

    born TIME WORKER LABEL PARENT TEAM    site WORKER PLACE    output WORKER STREAM BYTES
    died TIME WORKER OUTCOME STOPPED      observed WORKER BY   abandoned WORKER
    records [KIND FIELDS VALUE]…          ran TIME STATUS MESSAGE HINT PLACE STOPPED    finished
"""

import gc
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from threading import Lock
from typing import Any, cast

from ralx.host.cards import Card, Io
from ralx.host.display import BoundaryTurn
from ralx.host.session import HostSession, Result, Stdio
from ralx.runtime.bindings import Bindings
from ralx.runtime.errors import here
from ralx.runtime.process import orphans
from ralx.runtime.process.streams import FileSink
from ralx.syntax.source import Source
from ralx.ui.terminal import Terminal, write_all
from ralx_workers import (
    Abandoned,
    Born,
    Cancellation,
    Cancelled,
    Data,
    Died,
    Event,
    Observed,
    Output,
    Port,
    WorkerRef,
)
from ralx_workers.wire.codec import encode
from ralx_workers.wire.frames import control_frame


@dataclass
class ScriptTask:
    path: str
    text: str
    environ: Mapping[str, str]
    settings: Mapping[str, Any]
    """For its `HostSession`."""
    news: str
    """The path of a pipe to the job. Unlike `notify`, a pipe waits for its reader and never drops."""
    wants_io: bool

    def __call__(self, port: Port, scope: Cancellation) -> None:
        os.environ.clear()
        os.environ.update(self.environ)
        orphans.adopt()
        wire = _Wire(os.open(self.news, os.O_WRONLY), self.wants_io)
        session = HostSession(wire, listen=wire.hear, log=wire, **self.settings)
        try:
            self._run(session, wire, scope)
            # With the foreground's handles gone, a failure that no worker can observe is known as one now.
            session.bindings = Bindings()
            gc.collect()
            with suppress(Cancelled):
                scope.check()
                while session.boundary(None, scope):
                    wire.flush()
                    scope.check()
                wire.send("finished")
        finally:
            session.close(deliver=True)

    def _run(self, session: HostSession, wire: "_Wire", scope: Cancellation) -> None:
        program = session.compile(Source(self.text, self.path, is_file=True))
        port = cast(Port, _SitedPort(session.port(wire.show), wire))
        with session.turn(program.source.text):
            wire.ran(session.run(program, Stdio(None, FileSink(1), FileSink(2)), scope, port=port), scope)


class _SitedPort:
    """A port that tells where each worker is spawned, which is the only place that a crash has."""

    def __init__(self, port: Port, wire: "_Wire") -> None:
        self._port = port
        self._wire = wire

    def __getattr__(self, name: str) -> object:
        return getattr(self._port, name)

    def spawn(self, *args: Any, **options: Any) -> WorkerRef:
        handle = self._port.spawn(*args, **options)
        if place := here():
            self._wire.send("site", handle.id, [*place])
        return handle


class _Wire(Terminal):
    """The session's log and listener. As its display it shows nothing, since the log has every card."""

    def __init__(self, fd: int, wants_io: bool) -> None:
        super().__init__()
        self._pipe = fd
        self._wants_io = wants_io
        self._sending = Lock()
        self._turn: list[Data] = []

    def show(self, item: Card | Io) -> None:
        pass

    def announce(self, turn: BoundaryTurn) -> None:
        self.flush()

    def watched(self, lines: bytes) -> None:
        pass

    def send(self, *message: Data) -> None:
        frame = b"".join(control_frame([*message]))
        with self._sending:
            write_all(self._pipe, frame)

    def hear(self, event: Event) -> None:
        match event:
            case Born(worker, label, _, parent, _, team):
                self.send("born", time.time(), worker, label, parent, team)
            case Output(worker, _, stream, data):
                self.send("output", worker, stream, data)
            case Died(worker, outcome, stopped):
                self.send("died", time.time(), worker, [*outcome], stopped)
            case Observed(worker, by):
                self.send("observed", worker, by)
            case Abandoned(worker):
                self.send("abandoned", worker)

    def ran(self, result: Result, scope: Cancellation) -> None:
        if (failure := result.failure) is None:
            message = f"the script called exit {result.status}" if result.status else None
            self.send("ran", time.time(), result.status, message, None, None, False)
            return
        self.diagnose(failure.causes)
        is_stopped = scope.cause is not None and failure.cause is scope.cause
        place = failure.location and [*failure.location]
        self.send("ran", time.time(), failure.status, failure.message, failure.hint, place, is_stopped)

    def write(self, kind: str, **fields: Data) -> None:
        """A boundary turn goes as one message, so that no other script's records come in between."""
        if kind == "io" and not self._wants_io:
            return
        # Encoded apart, since a value may be as deep as the codec allows.
        value = encode(fields.pop("value")) if "value" in fields else None
        if kind == "done" or "boundary" in (fields.get("source"), fields.get("via")):
            self._turn.append([kind, fields, value])
        else:
            self.send("records", [[kind, fields, value]])

    def flush(self) -> None:
        records, self._turn = self._turn, []
        if records:
            self.send("records", records)

    close = flush
