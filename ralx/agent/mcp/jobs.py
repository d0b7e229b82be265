"""The session's workers, and their notices in full for a model that has no screen to look at."""

from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass
from threading import Lock

from ralx.agent.clipping import Ends, plain
from ralx.agent.mcp.pending_notices import Item
from ralx.host.cards import Card, Io
from ralx.host.display import BoundaryTurn
from ralx.host.notices import notice
from ralx.ui.layout import card_lines, lines_of, visible
from ralx_workers import Born, Cause, Died, Event, Outcome, Output

_TAIL = 2000
_CARDS = 6000
_NOTICE = 1000
_REMEMBERED = 1000
"""Of the workers that have ended. One that another worker awaits is never announced, so some must go."""


@dataclass
class _Job:
    label: str
    is_teamed: bool
    stdout: bytes = b""
    """Its end, with a byte to spare that shows whether there was more."""
    outcome: Outcome | None = None
    is_told: bool = False


class Jobs:
    """Any thread may use it."""

    def __init__(self, ceiling: float) -> None:
        self._ceiling = ceiling
        self._lock = Lock()
        self._live: dict[int, _Job] = {}
        self._ended: OrderedDict[int, _Job] = OrderedDict()

    def hear(self, event: Event) -> None:
        with self._lock:
            match event:
                case Born():
                    self._live[event.worker] = _Job(event.label, event.team is not None)
                case Output(worker, _, "stdout", data, False) if job := self._live.get(worker):
                    job.stdout = (job.stdout + data[-_TAIL - 1 :])[-_TAIL - 1 :]
                case Died(worker, outcome) if job := self._live.pop(worker, None):
                    job.outcome = outcome
                    if not job.is_teamed:
                        self._ended[worker] = job
                    if len(self._ended) > _REMEMBERED:
                        self._ended.popitem(last=False)

    def live(self) -> set[int]:
        with self._lock:
            return set(self._live)

    def ended(self, most: int) -> list[tuple[int, str, Outcome]]:
        with self._lock:
            latest = list(self._ended.items())[-most:]
        return [(worker, job.label, job.outcome) for worker, job in latest if job.outcome]

    def announced(self, turn: BoundaryTurn, name: str | None) -> Item:
        """`name` is what the worker's handle is bound to."""
        outcome, cards = turn.outcome, Cards(_CARDS)
        for item in turn.items:
            cards.show(item)
        parts = [_one_line(turn.notice), cards.text()]
        if outcome is not None and not _is_quiet(outcome):
            job = self._tell(turn.worker)
            parts.append(stdout := _tail("stdout", job.stdout if job else b""))
            if outcome.kind != "ok" or not stdout:  # unittest and cargo build report on stderr alone.
                parts.append(_tail("stderr", turn.stderr_tail))
            if name is not None:
                way = "await" if outcome.kind == "ok" else "poll"
                parts.append(f"  (`{way} ${name}` gives its whole result)")
        return Item("\n".join(filter(None, parts)), not _is_quiet(outcome))

    def awaited(self, workers: Iterable[int]) -> list[Item]:
        """The notices that a run's `await`s have taken the place of."""
        return [
            Item(_one_line(notice(job.label, job.outcome, self._ceiling)), not _is_quiet(job.outcome))
            for worker in workers
            if (job := self._tell(worker))
        ]

    def _tell(self, worker: int | None) -> _Job | None:
        """An ended worker, the first time that it is asked for."""
        with self._lock:
            job = self._ended.get(worker or 0)
            if job is None or job.is_told:
                return None
            job.is_told = True
            return job


class Cards(Ends):
    """Cards as text, indented so that none can pass for a notice."""

    def show(self, item: Card | Io) -> None:
        if isinstance(item, Card):
            self.write(plain(card_lines(item)).encode(errors="replace"))

    def text(self) -> str:
        return "\n".join(line if line[:2] == "  " else f"  {line}" for line in super().text().splitlines())


def _is_quiet(outcome: Outcome | None) -> bool:
    return outcome is not None and outcome.kind == "err" and outcome.cause not in (None, Cause.TIMED_OUT)


def _one_line(text: str) -> str:
    return visible(text if len(text) <= _NOTICE else f"{text[: _NOTICE // 2]}…{text[-_NOTICE // 2 :]}")


def _tail(stream: str, data: bytes) -> str:
    if not data:
        return ""
    lines = lines_of([("", data[-_TAIL:].decode(errors="replace"))])
    heading = f"  {'the end of ' if len(data) > _TAIL else ''}{stream}:\n"
    return heading + plain([("", "    "), *line] for line in lines).removesuffix("\n")
