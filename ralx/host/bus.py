"""The bus: news of running workers for a display's tabs (D15). It carries data, and never a card.

It never waits for the display. It merges each worker's news until the display takes it, and discards the
oldest when there is too much. So a slow display misses some output, and nothing else is affected.
"""

from dataclasses import dataclass, field
from threading import Lock
from time import monotonic
from typing import NamedTuple

from ralx.host.dispatch import SessionEvent
from ralx.host.pars import Pars
from ralx_workers import (
    Born,
    Cleared,
    Died,
    Outcome,
    Output,
    Progressed,
    Queued,
    Ready,
    Retrying,
    WorkerInfo,
    one_line,
)
from ralx_workers.system import Wakeup

OUTPUT_KEPT = 64 * 1024
ENDED_KEPT = 1000
_LONGEST_REASON = 200


@dataclass
class News:
    """What has happened to one worker since the display last looked."""

    worker: WorkerInfo
    """As it was last heard of. Its times are by `time.monotonic`."""
    output: bytearray = field(default_factory=bytearray)
    """Its latest bytes, from both streams as they were read."""
    skipped: int = 0
    """How many bytes before `output` were not kept."""
    outcome: Outcome | None = None
    """This is set only in a worker's last news."""
    ended: float = 0
    """When it ended, if there is an outcome."""

    def add(self, data: bytes) -> None:
        self.output += data
        self.skipped += max(0, len(self.output) - OUTPUT_KEPT)
        del self.output[:-OUTPUT_KEPT]


class Taken(NamedTuple):
    was_cleared: bool
    """Whether the display must first forget the workers that it knows. No more news of them will come."""
    news: list[News]


class Bus:
    """An observer of a session. One thread takes from it."""

    def __init__(self) -> None:
        self.pars = Pars()
        """A display reads this as it draws, since a `par` becomes worth showing without any news."""
        self._lock = Lock()
        self._wakeup = Wakeup()
        self._was_cleared = self._has_rung = False
        self._waiting: dict[int, News] = {}
        self._ended: dict[bool, dict[int, None]] = {False: {}, True: {}}
        """Those that began and ended unseen. The items of a `par` are apart, so they push out no others."""
        self._known: set[int] = set()
        """The workers that the display believes to be running, so it must hear when they end."""

    def fileno(self) -> int:
        """Readable while there is something to take."""
        return self._wakeup.fd

    def take(self) -> Taken:
        with self._lock:
            taken = Taken(self._was_cleared, list(self._waiting.values()))
            self._was_cleared, self._waiting, self._ended = False, {}, {False: {}, True: {}}
            self._known.update(news.worker.id for news in taken.news)
            self._known.difference_update(news.worker.id for news in taken.news if news.outcome)
            if self._has_rung:
                self._has_rung = False
                self._wakeup.silence()
        return taken

    def observe(self, event: SessionEvent) -> None:
        self.pars.observe(event)
        with self._lock:
            match event:
                case Queued(worker) | Born(worker) | Ready(worker) if worker.is_current:
                    self._news(worker)
                case Output(worker, _, data) if self._is_followed(worker.id):
                    self._news(worker).add(data)
                case Retrying(worker, outcome) if self._is_followed(worker.id):
                    news = self._news(worker._replace(pid=0, is_ready=False, waits_for="its next attempt"))
                    why = one_line(outcome.message, _LONGEST_REASON)
                    news.add(f"\n[attempt {worker.attempt} failed: {why}]\n".encode())
                case Died(worker, outcome) if self._is_followed(worker.id):
                    news = self._news(worker)
                    news.outcome, news.ended = outcome, monotonic()
                    if worker.id not in self._known:
                        self._end_unseen(worker, outcome)
                case Progressed():
                    self._ring()
                case Cleared():
                    self._was_cleared = True
                    self._waiting, self._ended, self._known = {}, {False: {}, True: {}}, set()
                    self._ring()

    def _end_unseen(self, worker: WorkerInfo, outcome: Outcome) -> None:
        if not is_worth_keeping(worker, outcome):
            del self._waiting[worker.id]
            return
        ended = self._ended[worker.team is not None]
        ended[worker.id] = None
        if len(ended) > ENDED_KEPT:
            oldest = next(iter(ended))
            del ended[oldest], self._waiting[oldest]

    def _is_followed(self, worker: int) -> bool:
        return worker in self._waiting or worker in self._known

    def _news(self, worker: WorkerInfo) -> News:
        if worker.id not in self._waiting:
            self._waiting[worker.id] = News(worker)
            self._ring()
        self._waiting[worker.id].worker = worker
        return self._waiting[worker.id]

    def _ring(self) -> None:
        if not self._has_rung:
            self._has_rung = True
            self._wakeup.ring()


def is_worth_keeping(worker: WorkerInfo, outcome: Outcome) -> bool:
    """Of the items of a `par`, only those that failed keep a tab."""
    return worker.team is None or not (outcome.kind == "ok" or outcome.is_quiet)
