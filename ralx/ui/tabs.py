"""What the display knows of each worker: its recent output, how it ended, and which tab is open."""

import re
from collections import deque
from collections.abc import Callable, Iterable
from time import monotonic

from ralx.host.bus import News, Taken, is_worth_keeping
from ralx_workers import Outcome, WorkerInfo, readable

LINGER = 5.0
LINES_KEPT = 2000
FINISHED_KEPT = 50
_LONGEST_LINE = 2048
_LOOK_BACK = 20
_UPDATES_A_SECOND = 10_000
"""How many jobs are asked what they wait for, at most, so that a large graph does not slow typing."""


class Tab:
    """Lines stay bytes until they are drawn, since most of a flood never is."""

    def __init__(self, info: WorkerInfo) -> None:
        self.worker = info.id
        self.label = info.label
        self.info = info
        self.outcome: Outcome | None = None
        self.ended = 0.0
        self.heard = 0.0
        """When the display last had news of it."""
        self._lines: deque[bytes] = deque(maxlen=LINES_KEPT)
        self._ended_lines = 0
        self._unfinished = b""

    @property
    def numbers(self) -> range:
        """The lines that are kept. A line's number never changes."""
        return range(self._ended_lines - len(self._lines), self._ended_lines + bool(self._unfinished))

    @property
    def is_item(self) -> bool:
        """An item of a `par` has no row in the strip, where the `par`'s own row stands for it."""
        return self.info.team is not None

    @property
    def is_waiting(self) -> bool:
        return self.outcome is None and bool(self.info.waits_for)

    def line(self, number: int) -> str:
        back = number - self._ended_lines
        return readable(self._lines[back] if back else self._unfinished)

    def latest(self) -> str:
        recent = (self.line(number).strip() for number in self.numbers[: -_LOOK_BACK - 1 : -1])
        return next(filter(None, recent), "")

    def elapsed(self, now: float) -> float:
        return (self.ended if self.outcome else now) - self.info.born

    def add(self, news: News) -> None:
        self.info, self.outcome, self.ended = news.worker, news.outcome, news.ended
        gap = f"… {news.skipped:,} bytes not shown …\n".encode() if news.skipped else b""
        if gap and self._unfinished:
            gap = b"\n" + gap
        *lines, rest = (self._unfinished + gap + news.output).split(b"\n")
        self._ended_lines += len(lines)
        self._lines.extend(map(_bounded, lines[-LINES_KEPT:]))
        self._unfinished = _bounded(rest)


class Tabs:
    def __init__(self, clock: Callable[[], float] = monotonic) -> None:
        self.clock = clock
        self.opened: Tab | None = None
        self.bottom: int | None = None
        """The open tab's last line in view, or None while it follows the output."""
        self.query: str | None = None
        """What the open tab is being searched for."""
        self.match: int | None = None
        """The line at which the search stands."""
        self._search_start: int | None = None
        self._tabs: dict[int, Tab] = {}
        self._finished: deque[Tab] = deque()
        self._failed_items: deque[Tab] = deque()
        self._next_update = 0.0
        self._may_waits_differ = False

    def hear(self, taken: Taken) -> None:
        if taken.was_cleared:
            self._tabs.clear()
            self._finished.clear()
            self._failed_items.clear()
            self.open(None)
        now = self.clock()
        for news in taken.news:
            if is_new := news.worker.id not in self._tabs:
                self._tabs[news.worker.id] = Tab(news.worker)
            tab = self._tabs[news.worker.id]
            self._may_waits_differ |= is_new or news.outcome is not None or news.worker != tab.info
            tab.add(news)
            tab.heard = now
            if news.outcome is None:
                continue
            if is_worth_keeping(news.worker, news.outcome):
                (self._failed_items if tab.is_item else self._finished).append(tab)
            else:
                del self._tabs[tab.worker]
        for ended in (self._failed_items, self._finished):
            while len(ended) > FINISHED_KEPT and not self._is_showing(ended[0], now):
                del self._tabs[ended.popleft().worker]

    def update_waits(self, running: Callable[[], Iterable[WorkerInfo]]) -> None:
        """What a job waits for changes with no news of its own, but only with news of some other."""
        if not self._may_waits_differ or (now := self.clock()) < self._next_update:
            return
        self._may_waits_differ = False
        if any(tab.is_waiting for tab in self._tabs.values()):
            self._next_update = now + len(self._tabs) / _UPDATES_A_SECOND
            for worker in running():
                if worker.waits_for and (tab := self._tabs.get(worker.id)) and tab.is_waiting:
                    tab.info = worker

    def kept(self) -> list[Tab]:
        """Every tab that can be opened, which includes the latest to have aged out."""
        return list(self._tabs.values())

    def showing(self) -> list[Tab]:
        now = self.clock()
        return [tab for tab in self._tabs.values() if self._is_showing(tab, now)]

    def open(self, tab: Tab | None) -> None:
        self.opened, self.bottom = tab, None
        self.search(None)

    @property
    def pattern(self) -> re.Pattern[str] | None:
        """The query is plain text, and its case counts only if it has a capital."""
        if not self.query:
            return None
        return re.compile(re.escape(self.query), re.IGNORECASE if self.query == self.query.lower() else 0)

    def search(self, query: str | None) -> None:
        """Go to the nearest match above where the search began, or else below. None ends it, in place."""
        if self.query is None:
            self._search_start = self.bottom
        self.query, self.match = query, None
        if query is not None:
            self.bottom = self._search_start
            self.next_match(is_older=True)

    def next_match(self, *, is_older: bool) -> None:
        """After the last match it goes round to the first."""
        if (tab := self.opened) is None or (pattern := self.pattern) is None:
            return
        here = self.match
        if here is None:
            here = tab.numbers.stop if self.bottom is None else self.bottom + 1
        order = sorted(tab.numbers, key=lambda n: (n >= here, -n) if is_older else (n <= here, n))
        self.match = next((number for number in order if pattern.search(tab.line(number))), None)
        if self.match is not None:
            self.bottom = self.match

    def open_next(self) -> None:
        """Step through the strip, and then close. With an empty strip, open the tab that ended last."""
        after = self.opened.worker if self.opened else -1
        choices = self.showing() or list(self._finished)[-1:]
        self.open(next((tab for tab in choices if tab.worker > after), None))

    @staticmethod
    def _is_showing(tab: Tab, now: float) -> bool:
        return not tab.is_item and (tab.outcome is None or now < tab.heard + LINGER)


def _bounded(line: bytes) -> bytes:
    if len(line) <= _LONGEST_LINE:
        return line
    return line[line.rstrip(b"\r").rfind(b"\r") + 1 :][:_LONGEST_LINE]
