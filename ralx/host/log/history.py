"""When each worker waited, ran and ended, by the records of an event log."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from ralx.host.log.reader import Moved, Opened, ParsedLine, Settled, Spawned
from ralx_workers import Outcome


@dataclass
class Attempt:
    start: float
    ready: float | None = None
    end: float | None = None
    was_retried: bool = False


@dataclass
class Life:
    label: str
    parent: int | None
    start: float
    """When it was spawned. It waits from then until its first attempt, and between attempts."""
    is_service: bool = False
    par: int | None = None
    attempts: list[Attempt] = field(default_factory=list)
    end: float | None = None
    outcome: Outcome | None = None

    def hear(self, time: float, record: Spawned | Moved | Settled) -> None:
        running = self.attempts[-1] if self.attempts and self.attempts[-1].end is None else None
        match record:
            case Spawned(is_born=True) | Moved(kind="attempt"):
                if running:  # The record of its end was damaged.
                    running.end, running.was_retried = time, True
                self.attempts.append(Attempt(time))
            case Moved(kind="ready") if running:
                running.ready = time
            case Moved(kind="retrying") if running:
                running.end, running.was_retried = time, True
            case Settled(_, outcome):
                self.end, self.outcome = time, outcome
                if running:
                    running.end = time


@dataclass
class History:
    """One session's workers, in the order that they were spawned."""

    opened: float
    last: float
    lives: dict[int, Life] = field(default_factory=dict)


def histories(log: Iterable[tuple[float, ParsedLine]]) -> list[History]:
    sessions: list[History] = []
    for time, record in log:
        if isinstance(record, Opened) or not sessions:
            sessions.append(History(time, time))
        session = sessions[-1]
        session.last = max(session.last, time)  # The clock may have been set back.
        if isinstance(record, Spawned):
            worker, label, parent, _, is_service, par = record
            if (life := session.lives.get(worker)) is None or life.attempts or life.outcome:
                session.lives[worker] = Life(label, parent, session.last, is_service, par)
        if isinstance(record, (Spawned, Moved, Settled)) and (life := session.lives.get(record.worker)):
            life.hear(session.last, record)
    return sessions
