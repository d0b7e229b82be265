"""How every job of a session ended, with both ends of its log, for a model that asks long afterwards.

They are in a temporary database, which has no name and spills to disk, so that memory stays bounded.
"""

import sqlite3
from contextlib import suppress
from threading import Lock
from typing import Any, NamedTuple

from ralx.agent.clipping import Ends
from ralx.host.dispatch import SessionEvent
from ralx.host.notices import ending
from ralx.ui.job_states import attempts_text
from ralx_workers import Cause, Cleared, Died, Outcome, Output, WorkerInfo, one_line

_LABEL = 80
_ENDING = 1000


class EndedJob(NamedTuple):
    id: int
    label: str
    status: str
    """For a list."""
    ending: str
    """In the words of its notice."""

    @staticmethod
    def of(worker: WorkerInfo, outcome: Outcome) -> "EndedJob":
        words = one_line(ending(outcome, worker.ceiling), _ENDING)
        status = words if outcome.is_skipped else "lost" if outcome.is_lost else f"status {outcome.status}"
        status += ", cancelled" if outcome.cause is Cause.CANCELLED else ""
        return EndedJob(worker.id, short_label(worker.label), status + attempts_text(outcome), words)


def short_label(label: str) -> str:
    return one_line(label, _LABEL)


class EndedJobs:
    """Any thread may use it. The items of a `par` are left out, and so is all from before a clear (D10)."""

    def __init__(self) -> None:
        self._logs: dict[int, Ends] = {}
        self._lock = Lock()
        self._database = sqlite3.connect("", check_same_thread=False, isolation_level=None)
        self._query("CREATE TABLE ended (id INTEGER UNIQUE, label, status, ending, log)")

    def __del__(self) -> None:
        self._database.close()

    def observe(self, event: SessionEvent) -> None:
        match event:
            case Output(worker, _, data) if worker.team is None:
                self._logs.setdefault(worker.id, Ends()).write(data)
            case Died(worker, outcome) if worker.team is None:
                log = self._logs.pop(worker.id, Ends())
                if worker.is_current:
                    job = EndedJob.of(worker, outcome)
                    self._query("INSERT INTO ended VALUES (?, ?, ?, ?, ?)", *job, log.text().encode())
            case Cleared():
                self._query("DELETE FROM ended")

    def last(self, count: int) -> list[EndedJob]:
        """In the order in which they ended."""
        return self._select("ORDER BY rowid DESC LIMIT ?", count)[::-1]

    def with_id(self, id: int) -> list[EndedJob]:
        return self._select("WHERE id = ?", id)

    def with_label(self, label: str) -> list[EndedJob]:
        """Only the newest."""
        return self._select("WHERE label = ? ORDER BY id DESC LIMIT 1", short_label(label))

    def log(self, id: int) -> bytes:
        return b"".join(log for (log,) in self._query("SELECT log FROM ended WHERE id = ?", id))

    def _select(self, clause: str, value: object) -> list[EndedJob]:
        rows = self._query(f"SELECT id, label, status, ending FROM ended {clause}", value)
        return [EndedJob(*row) for row in rows]

    def _query(self, statement: str, *values: object) -> list[Any]:
        # On a full disk the job goes unrecorded, since an observer that raised would end the session.
        with self._lock, suppress(sqlite3.OperationalError):
            return self._database.execute(statement, values).fetchall()
        return []
