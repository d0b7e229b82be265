"""The event log, format 1: JSON Lines, each record written whole as it happens."""

import json
import os
import time
from collections.abc import Callable
from itertools import count
from threading import Lock

from ralx.host.dispatch import SessionEvent
from ralx.host.log.output import LineOutput
from ralx.host.log.records import records_of
from ralx.host.log.type_hints import hints_for
from ralx.library.jsontext import encode
from ralx_workers import Born, Cancellation, Data, Died, Queued, Ready, Retrying

FORMAT = 1
CLOSING_PATIENCE = 3.0

_ENCODER = json.JSONEncoder(ensure_ascii=False)
_FROM_THE_COLLECTOR = ("born", "died", "dropped")
"""The thread that writes these keeps the ceiling, so it waits neither for the log nor for a warning."""


class EventLog:
    """Appends to `path`, from any thread. Opening raises `OSError`. A later failure goes to `warn`, once."""

    def __init__(self, path: str | os.PathLike[str], warn: Callable[[str], None]) -> None:
        self._path = os.fspath(path)
        self._warn = warn
        self.mask: Callable[[Data], Data] | None = None
        """Takes secrets out of each field."""
        self._has_warned = False
        self._lock = Lock()
        self._serials = count(1)
        self._unsettled: set[int] = set()
        self._output = LineOutput(self._path)
        self._opening = "\n" if _ends_mid_line(self._path) else ""
        self.write("session", format=FORMAT)

    def observe(self, event: SessionEvent) -> None:
        """Of other front ends' workers it keeps only the notices. Its own are not `is_own` once lost."""
        if isinstance(event, (Queued, Born, Ready, Retrying, Died)):
            if not (event.worker.is_own or event.worker.id in self._unsettled):
                return
            (self._unsettled.discard if isinstance(event, Died) else self._unsettled.add)(event.worker.id)
        for kind, fields in records_of(event):
            self.write(kind, **fields)

    def write(self, kind: str, **fields: Data) -> None:
        if mask := self.mask:
            fields = {name: mask(value) for name, value in fields.items()}
        if "value" in fields and (hints := hints_for(fields["value"])):
            fields["shapes"] = hints
        body = "".join([f',"{name}":{_json(name, value)}' for name, value in fields.items()])
        with self._lock:
            head = f'"seq":{next(self._serials)},"time":{time.time():.6f},"kind":"{kind}"'
            # This way of handling errors gives a surrogate its JSON escape.
            self._output.write(f"{self._opening}{{{head}{body}}}\n".encode(errors="backslashreplace"))
            self._opening = ""
        if kind not in _FROM_THE_COLLECTOR:
            self._output.keep_pace()
            self._report_problem()

    def close(self) -> None:
        self._output.close(CLOSING_PATIENCE)
        self._report_problem()

    def _report_problem(self) -> None:
        if self._output.problem and not self._has_warned:
            self._has_warned = True
            self._warn(
                f"cannot write the event log {self._path}: {self._output.problem}; going on without it"
            )


def _json(name: str, value: Data) -> str:
    if name == "value":
        return encode(value, Cancellation())
    return str(value) if type(value) is int else _ENCODER.encode(value)


def _ends_mid_line(path: str) -> bool:
    """A killed session may have left half a record, and the next one must start on a new line."""
    if not os.path.isfile(path) or not os.path.getsize(path) or not os.access(path, os.R_OK):
        return False
    with open(path, "rb") as file:
        file.seek(-1, os.SEEK_END)
        return file.read(1) != b"\n"
