"""A named session's server: one collector, with a journal, logs and any number of front ends (D18, D19)."""

import os
import socket
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import count

from ralx_workers import system
from ralx_workers.events import ClusterTrouble, Counted, Died, Dropped, Event, Lifecycle, Output, Progressed
from ralx_workers.host.collector import Collector
from ralx_workers.host.local_backend import LocalBackend
from ralx_workers.limits import Rules
from ralx_workers.server.attached import Attached, Shared
from ralx_workers.server.journal_file import JournalFile
from ralx_workers.server.listener import Listener
from ralx_workers.server.log_files import LogFiles
from ralx_workers.server.saving import Saver
from ralx_workers.server.status_link import StatusLink
from ralx_workers.state import recovery
from ralx_workers.state.entries import Entry
from ralx_workers.state.journal import Journal
from ralx_workers.wire import process_settings
from ralx_workers.wire import session_messages as session
from ralx_workers.wire.session_folder import SessionFolder

_LINGER = 1.0
"""How long it stays once it is idle, so that a loop of commands does not start it for each."""
_RESTARTABLE = 100
"""How many settled workers of the attached front ends keep their task, which is never written to disk."""


class Server:
    def __init__(self, folder: SessionFolder, directory: int, version: str, preload: Sequence[str]) -> None:
        """The caller has the session's lock. `directory` is its folder. Raises `Refused` or `OSError`."""
        self._name, self._path = folder.name, folder.path
        self._file = JournalFile(folder.journal)
        found = self._file.load(recovery.read_rows)
        os.makedirs(folder.logs, 0o700, exist_ok=True)
        # If the folder is removed, a new session may have its path before these jobs have stopped writing.
        self._logs = LogFiles(f"/proc/self/fd/{directory}/logs")
        self._link = StatusLink(folder.status)
        backend = partial(LocalBackend, preload=[*preload, process_settings.__name__])
        rules = Rules(history=_RESTARTABLE, network=folder.network())
        self._collector = Collector(self._observe, rules, backend, self._gate)
        self._ledger, self._loop = self._collector.ledger, self._collector.loop
        self._journal = Journal(self._ledger, lambda: time.time() - time.monotonic(), self._logs.forget)
        self._saver = Saver(self._loop, self._journal, self._file)
        self._attached: dict[int, Attached] = {}
        self._numbers = count(1)
        self._troubles = ["", ""]
        """What the front ends were last told of the journal and of the logs."""
        self._is_due: bool | None = None
        self._leave_at: float | None = None
        self._is_leaving = self._has_ended = False
        self._on_stopped: list[Callable[[], None]] = []

        self._collector.create_flags()
        self._ledger.last_id, self._ledger.inbox.on_change = self._file.id_floor, self._entry_changed
        recovery.recover(self._ledger, self._journal, found)
        if not self._file.set_aside:
            self._logs.keep_only(self._journal.jobs)
        self._collector.steps += [self._tell_news, self._consider_leaving, self._saver.advance]
        self._listener = Listener(self._loop, directory, version, self._admit)
        self._loop.start()
        with suppress(OSError):  # The user may have no watches left.
            removals = system.watch_removals(os.path.dirname(folder.path))
            self._loop.post(self._loop.watch, removals, partial(self._stop_if_removed, removals, directory))

    def _admit(self, peer: socket.socket, process: int) -> None:
        """`process` is a pidfd of the peer. Both are now the server's."""
        shared = Shared(self._collector, self._journal, self._logs, self._gate, self._stop)
        number = next(self._numbers)
        attached = Attached(shared, number, peer, process, partial(self._attached.__delitem__, number))
        self._attached[number] = attached
        set_aside = self._file.set_aside if os.path.lexists(self._file.corrupt_path) else ""
        for text in filter(None, [set_aside, *self._troubles]):
            attached.send(session.Trouble(text))

    def run(self) -> None:
        """Return when the session is over. The front ends' sockets stay open until the process exits."""
        try:
            self._collector.until(lambda: self._has_ended)
        finally:
            self._collector.shut()
        self._logs.close()
        self._file.close()
        self._link.close(self._journal.has_deliveries)

    def _gate(self, then: Callable[[], None]) -> None:
        self._saver.after_saving(then)

    # What happens in the ledger

    def _observe(self, event: Event) -> None:
        if isinstance(event, Output) and event.worker.output != "kept":
            self._loop.post(self._pass_on, event)  # It comes on another thread.
        elif isinstance(event, ClusterTrouble):
            for attached in self._attached.values():
                if attached.cluster == event.cluster:
                    attached.send(session.Trouble(event.text))
        elif not self._has_ended:
            self._pass_on(event)

    def _pass_on(self, event: Event) -> None:
        self._journal.observe(event)
        if isinstance(event, Output):
            self._logs.append(event.worker.id, event.data)
        elif isinstance(event, Died):
            self._logs.end(event.worker.id)
        if isinstance(event, Lifecycle | Output | Progressed | Counted):
            id = event[0] if isinstance(event, Progressed | Counted) else event.worker.id
            if record := self._ledger.references.records.get(id or 0):
                for attached in self._attached.values():
                    attached.tell(event, record.front_end)

    def _entry_changed(self, entry: Entry) -> None:
        if self._has_ended:
            return  # The collector drops what is undelivered, but the journal keeps it.
        self._journal.changed(entry)
        front_end = entry.sender.front_end
        if entry.state == "dropped" and (attached := self._attached.get(front_end.number)):
            attached.tell(Dropped(entry.sender.worker, "cleared"), front_end)

    # The collector's steps

    def _tell_news(self) -> None:
        troubles = [
            self._saver.trouble
            and f"cannot write the journal of the session '{self._name}': {self._saver.trouble}; "
            "its jobs go on, but until there is room their notices would not survive a crash or a reboot",
            self._logs.trouble
            and f"cannot write the logs of the session '{self._name}': {self._logs.trouble}; "
            "its jobs go on, but some of their output is lost",
        ]
        news = [text for text in troubles if text and text not in self._troubles]
        self._troubles = troubles
        for attached in self._attached.values():
            attached.advance()
            for text in news:
                attached.send(session.Trouble(text))
        if (is_due := self._ledger.inbox.is_due()) != self._is_due and not self._has_ended:
            self._is_due = is_due
            # Ahead of the answers, so that the prompt after a command finds the link as that left it.
            self._saver.first_after_saving(partial(self._link.show, is_due))

    def _consider_leaving(self) -> float | None:
        ledger = self._ledger
        if self._is_leaving:
            return None
        is_in_use = bool(self._attached or self._saver.trouble) and not ledger.is_closed
        if is_in_use or ledger.unsettled or ledger.live:
            self._leave_at = None
            return None
        self._leave_at = self._leave_at or time.monotonic() + _LINGER
        # After a stop it waits only for what front ends are showing, which would otherwise come again.
        is_awaited = not ledger.is_closed or any(each.has_loans for each in self._attached.values())
        if is_awaited and (left := self._leave_at - time.monotonic()) > 0:
            return left
        self._leave()
        return None

    # Leaving

    def _stop(self, then: Callable[[int], None]) -> None:
        self._listener.stop()  # Whoever comes now starts the next server, which waits for this one.
        self._on_stopped.append(partial(then, len(self._ledger.unsettled)))
        self._ledger.close()

    def _stop_if_removed(self, removals: int, directory: int) -> None:
        """Without the folder, nobody could reach its jobs or stop them."""
        os.read(removals, 1 << 16)
        try:
            is_removed = not os.path.samestat(os.stat(self._path), os.fstat(directory))
        except OSError as error:
            is_removed = isinstance(error, FileNotFoundError)
        if is_removed:
            self._loop.unwatch(removals)
            self._stop(lambda _: None)

    def _leave(self) -> None:
        self._is_leaving = True
        self._listener.stop()
        for attached in self._attached.values():
            attached.send(session.Stopping())
        for tell in self._on_stopped:
            tell()
        self._saver.retry_now()
        self._gate(self._end)

    def _end(self) -> None:
        self._saver.end()
        self._has_ended = True
