"""One script's own process: a worker that opens a session, runs the script, and waits for its workers.

It gives no verdicts. It notifies the CI run of each event as it happens, so that a crash loses none of them.
"""

import gc
import time
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, TypeAlias

from ralx.host.cards import Card, Io
from ralx.host.config import SessionConfig
from ralx.host.dispatch import SessionEvent
from ralx.host.display import BoundaryTurn
from ralx.host.log.records import records_of
from ralx.host.session import HostSession, Result, Stdio
from ralx.runtime.bindings import Bindings
from ralx.runtime.process import orphans
from ralx.runtime.process.streams import FileSink
from ralx.syntax.source import Location, Source
from ralx.ui.terminal import Terminal
from ralx_workers import (
    Abandoned,
    Born,
    Cancellation,
    Data,
    Died,
    Observed,
    Output,
    Port,
    Progressed,
    Queued,
    Ready,
    Retrying,
)
from ralx_workers.wire.codec import encode, encode_record


class Logged(NamedTuple):
    """The log's records of one event. They travel together, so no other script's come in between."""

    records: list[Data]
    """The kind, the fields and the encoded value of each."""


class ForegroundEnded(NamedTuple):
    """How the script's own run ended. Its workers may still be running."""

    status: int
    error: str | None = None
    hint: str | None = None
    location: Location | None = None
    was_stopped: bool = False


class Unwanted(NamedTuple):
    """These services are about to be cancelled, because the foreground has failed before they were ready."""

    services: list[int]


class Warned(NamedTuple):
    """Why workers wait for the cluster. In the script's own output this would be seen only at its end."""

    text: str


class AllSettled(NamedTuple):
    """The script and all its workers have ended by themselves, but for services and unselected jobs."""


WorkerNews: TypeAlias = Queued | Born | Ready | Retrying | Died | Output | Progressed | Observed | Abandoned
ScriptNews: TypeAlias = WorkerNews | Logged | ForegroundEnded | Unwanted | Warned | AllSettled


@dataclass
class ScriptTask:
    path: str
    text: str
    config: SessionConfig
    wants_io: bool
    _were_ready: set[int] = field(default_factory=set)

    def __call__(self, port: Port, scope: Cancellation) -> None:
        orphans.adopt()
        session = HostSession(_NoDisplay(port), self.config, [partial(self._observe, port)])
        try:
            program = session.compile(Source(self.text, self.path, is_file=True))
            with session.turn(self.text):
                ended = _ending(session.run(program, Stdio(None, FileSink(1), FileSink(2)), scope), scope)
                _send(port, ended)
            if ended.error is not None and not ended.was_stopped:
                self._stop_unready_services(port, session)
            # Once the foreground's handles are gone, a failure that no worker can observe is known at once.
            del program
            session.bindings = Bindings()
            gc.collect()
            scope.check()
            while session.boundary(None, scope):
                scope.check()
            _send(port, AllSettled())
        finally:
            session.close(deliver=True)

    def _stop_unready_services(self, port: Port, session: HostSession) -> None:
        """That skips the jobs which wait for them. A worker that still runs keeps the services it spawned."""
        workers = {worker.id: worker for worker in session.running()}
        services = [
            id
            for id, worker in workers.items()
            if worker.is_service and worker.parent not in workers
            if not (id in self._were_ready or worker.is_dormant or worker.cancelled)
        ]
        _send(port, Unwanted(services))
        for id in services:
            session.cancel(id)

    def _observe(self, port: Port, event: SessionEvent) -> None:
        if isinstance(event, Ready):
            self._were_ready.add(event.worker.id)
        # A value is encoded by itself, since it may be as deep as the codec allows.
        records = [
            [kind, fields, encode(fields.pop("value")) if "value" in fields else None]
            for kind, fields in records_of(event)
            if self.wants_io or kind != "io"
        ]
        if records:
            _send(port, Logged(records))
        if isinstance(event, WorkerNews):
            _send(port, event)


class _NoDisplay(Terminal):
    """This shows nothing, because the CI run is sent the cards and the output, and shows them."""

    def __init__(self, port: Port) -> None:
        super().__init__()
        self._port = port

    def warn(self, message: str) -> None:
        _send(self._port, Warned(message))

    def show(self, item: Card | Io) -> None: ...

    def announce(self, turn: BoundaryTurn) -> None: ...

    def watched(self, lines: bytes) -> None: ...


def _send(port: Port, news: ScriptNews) -> None:
    port.notify([time.time(), encode_record(news)], paced=True)


def _ending(result: Result, scope: Cancellation) -> ForegroundEnded:
    if (failure := result.failure) is None:
        return ForegroundEnded(
            result.status, f"the script called exit {result.status}" if result.status else None
        )
    Terminal().diagnose(failure.causes)
    was_stopped = scope.cause is not None and failure.cause is scope.cause
    return ForegroundEnded(failure.status, failure.message, failure.hint, failure.location, was_stopped)
