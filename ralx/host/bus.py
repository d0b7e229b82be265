"""The bus: news of running workers for a display's tabs (D15). It carries data, and never a card.

It never waits for the display. It merges each worker's news until the display takes it, and discards the
oldest when there is too much. So a slow display misses some output, and nothing else is affected.
"""

from dataclasses import dataclass, field
from threading import Lock
from time import monotonic
from typing import NamedTuple

from ralx.host.dispatch import SessionEvent
from ralx_workers import Born, Cleared, Died, Outcome, Output, WorkerInfo
from ralx_workers.system import Wakeup

OUTPUT_KEPT = 64 * 1024
ENDED_KEPT = 1000


@dataclass
class News:
    """What has happened to one worker since the display last looked."""

    worker: int
    label: str
    born: float
    """By `time.monotonic`."""
    output: bytearray = field(default_factory=bytearray)
    """Its latest bytes, from both streams as they were read."""
    skipped: int = 0
    """How many bytes before `output` were not kept."""
    outcome: Outcome | None = None
    """This is set only in a worker's last news."""
    ended: float = 0
    """When it ended, if there is an outcome."""


class Taken(NamedTuple):
    was_cleared: bool
    """Whether the display must first forget the workers that it knows. No more news of them will come."""
    news: list[News]


class Bus:
    """An observer of a session. One thread takes from it."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._wakeup = Wakeup()
        self._was_cleared = False
        self._waiting: dict[int, News] = {}
        self._ended: dict[int, None] = {}
        self._known: set[int] = set()
        """The workers that the display believes to be running, so it must hear when they end."""

    def fileno(self) -> int:
        """Readable while there is something to take."""
        return self._wakeup.fd

    def take(self) -> Taken:
        with self._lock:
            taken = Taken(self._was_cleared, list(self._waiting.values()))
            self._was_cleared, self._waiting, self._ended = False, {}, {}
            self._known.update(news.worker for news in taken.news)
            self._known.difference_update(news.worker for news in taken.news if news.outcome)
            if taken.was_cleared or taken.news:
                self._wakeup.silence()
        return taken

    def observe(self, event: SessionEvent) -> None:
        with self._lock:
            match event:
                case Born(worker) if worker.is_current:
                    self._news(worker)
                case Output(worker, _, data) if self._is_followed(worker.id):
                    news = self._news(worker)
                    news.output += data
                    news.skipped += max(0, len(news.output) - OUTPUT_KEPT)
                    del news.output[:-OUTPUT_KEPT]
                case Died(worker, outcome) if self._is_followed(worker.id):
                    news = self._news(worker)
                    news.outcome, news.ended = outcome, monotonic()
                    if worker.id not in self._known:
                        self._ended[worker.id] = None
                    if len(self._ended) > ENDED_KEPT:
                        oldest = next(iter(self._ended))
                        del self._ended[oldest], self._waiting[oldest]
                case Cleared():
                    self._was_cleared = True
                    self._waiting, self._ended, self._known = {}, {}, set()
                    self._wakeup.ring()

    def _is_followed(self, worker: int) -> bool:
        return worker in self._waiting or worker in self._known

    def _news(self, worker: WorkerInfo) -> News:
        if worker.id not in self._waiting:
            self._waiting[worker.id] = News(worker.id, worker.label, worker.born)
            self._wakeup.ring()
        return self._waiting[worker.id]
