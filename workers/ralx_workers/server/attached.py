"""One front end as the server knows it: its requests, and what it is told unasked. Server, on the loop."""

import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from ralx_workers.cluster import Cluster
from ralx_workers.events import Born, Cleared, Died, Lifecycle, Output, Queued
from ralx_workers.host.collector import Collector
from ralx_workers.host.send_buffer import Gate
from ralx_workers.port import Refused
from ralx_workers.server.front_end_connection import FrontEndConnection
from ralx_workers.server.log_files import LogFiles
from ralx_workers.state.entries import FrontEnd
from ralx_workers.state.front_end_requests import FrontEndRequests
from ralx_workers.state.journal import Journal
from ralx_workers.wire import messages
from ralx_workers.wire import session_messages as session
from ralx_workers.wire.codec import Bytes, Malformed

_LOG_PART = 1 << 20
_LOG_REPLAYED = 64 << 10


class Shared(NamedTuple):
    """What the server gives every front end."""

    collector: Collector
    journal: Journal
    logs: LogFiles
    gate: Gate
    stop: Callable[[Callable[[int], None]], None]
    """Ends the session, and then calls back with the number of jobs that it stopped."""


class Attached:
    def __init__(
        self, shared: Shared, number: int, peer: socket.socket, process: int, on_close: Callable[[], None]
    ) -> None:
        self._shared = shared
        self._ledger = shared.collector.ledger
        self._number = number
        self._on_close = on_close
        self._connection = FrontEndConnection(
            shared.collector.loop, peer, process, shared.gate, self._handle, self._closed
        )
        self.send = self._connection.send
        self._requests: FrontEndRequests | None = None
        self._sees = "none"
        self._due = session.Due(False, False)
        self._log_waits: dict[int, session.ReadLogFile] = {}

    @property
    def has_loans(self) -> bool:
        return self._requests is not None and self._requests.has_loans

    @property
    def cluster(self) -> Cluster | None:
        return self._requests.front_end.cluster if self._requests else None

    def tell(self, event: session.SentEvent, about: FrontEnd) -> None:
        """Pass on an event of one of that front end's workers, if this one wants it."""
        if (requests := self._requests) is None or self._sees == "none":
            return
        if about is requests.front_end:
            self._connection.send_event(event)
        elif self._sees == "all" and isinstance(event, Lifecycle | Output):
            self._connection.send_event(event._replace(worker=requests.as_seen(event.worker)))

    def advance(self) -> None:
        if (requests := self._requests) is None or not requests.front_end.is_attached:
            return
        is_due = requests.is_due()
        if (due := session.Due(is_due, is_due and requests.is_due(quiet=False))) != self._due:
            self._due = due
            self.send(due)
        for request in [*self._log_waits.values()]:
            self._read_log(self._log_waits.pop(request.ask))

    def _handle(self, message: Any, tail: Bytes) -> None:
        if (requests := self._requests) is None:
            self._attach(message)
            return
        if not requests.front_end.is_attached:
            return
        match message:
            case None:
                self._ledger.notify(requests.front_end, requests.front_end.generation, tail)
            case session.ReadLogFile():
                self._read_log(message)
            case messages.Leave(ask) if ask in self._log_waits:
                del self._log_waits[ask]
            case session.ReachCluster(ask) if cluster := self.cluster:
                self._shared.collector.cluster_backend(cluster).reach(
                    lambda why_not: self.send(
                        messages.Refusal(ask, why_not) if why_not else session.Done(ask)
                    )
                )
            case session.Stop(ask):
                self._shared.stop(lambda count: self.send(session.Done(ask, count)))
            case session.Clear():
                requests.handle(message, tail)
                self.tell(Cleared(requests.front_end.generation), requests.front_end)
                self._replay_others()
            case _:
                requests.handle(message, tail)

    def _attach(self, attach: Any) -> None:
        if not isinstance(attach, session.Attach):
            raise Malformed("it has not attached")
        try:
            attach.limits.checked()
        except ValueError:
            raise Malformed("not limits") from None
        journal = self._shared.journal
        self._requests = FrontEndRequests(self._ledger, journal, self._number, attach, self.send)
        self._sees = attach.sees
        if attach.sees != "none":
            self._shared.collector.prepare()
        for id in attach.last_seen:
            with suppress(Refused):
                if (worker := journal.info(id)).outcome is not None:
                    self.send(Died(self._requests.as_seen(worker), worker.outcome))
        self._replay_others()

    def _replay_others(self) -> None:
        """Tell it of the jobs that are there already, with their latest output."""
        assert self._requests is not None
        logs = self._shared.logs
        for id, record in sorted(self._ledger.unsettled.items()) if self._sees == "all" else ():
            if record.front_end is not self._requests.front_end:
                worker, tell = self._ledger.info(record), partial(self.tell, about=record.front_end)
                tell(Born(worker) if worker.attempt else Queued(worker, [need.id for need in record.needs]))
                if data := logs.read(id, max(logs.size(id) - _LOG_REPLAYED, 0), _LOG_REPLAYED)[0]:
                    tell(Output(worker, "stdout", data))

    def _read_log(self, request: session.ReadLogFile) -> None:
        ask, id, offset, waits = request
        logs, record = self._shared.logs, self._ledger.unsettled.get(id)
        if waits and record is not None and logs.size(id) <= offset:
            self._log_waits[ask] = request
            return
        try:
            if record is None:
                self._shared.journal.info(id)
            else:
                self._ledger.effects.catch_up(record)
        except Refused as refusal:
            self.send(messages.Refusal(ask, str(refusal)))
            return
        data, offset = logs.read(id, offset, _LOG_PART)
        self.send(session.LogPart(ask, offset, logs.size(id), record is None), data)

    def _closed(self) -> None:
        if self._requests is not None:
            self._requests.finish()
        self._on_close()
