"""Warming: workers are forked from a launcher that has already imported what tasks import. Host.

The first task of each function runs ahead of the others, and reports its imports. A second launcher repeats
them at the same time, and the others wait for that instead of each importing. A launcher imports nothing once
it has workers, so an import that crashes or hangs harms none. To share more, a new launcher takes its place.
"""

import math
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from ralx_workers.events import SlowImport
from ralx_workers.host.backend import CollectorEvents, LearningBackend
from ralx_workers.host.event_loop import EventLoop
from ralx_workers.host.local_backend import LocalBackend
from ralx_workers.limits import Limits
from ralx_workers.sandbox.policy import Grant
from ralx_workers.wire.joined_flags import JoinedFlags
from ralx_workers.wire.launcher_messages import Shared
from ralx_workers.wire.messages import Imported, Importing

HEAD_START = 0.05
"""Seconds that a function's first task has to begin an import."""
BETWEEN_IMPORTS = 0.02
"""Seconds that a task has to begin its next. A launcher that was ready sooner would have to be replaced."""
LONGEST_HOLD = 10.0
SLOW = 0.5
_SLOW_TASKS = 3
_LAUNCH = 0.15
"""About what a launcher costs before it imports anything."""
_MOST_SURROUNDINGS = 3
_LARGEST_SURROUNDINGS = 60_000
_MOST_FUNCTIONS = 1000
_MOST_REFUSED = 16


@dataclass
class _Function:
    """What is known of the tasks with one label."""

    first: int
    held_until: float = math.inf
    held: list[int] = field(default_factory=list)
    paid: float = 0.0
    """Seconds that the latest of them spent on imports which could be shared."""
    imports: set[str] = field(default_factory=set)
    must_be_cold: bool = False


@dataclass
class _Launcher:
    backend: LocalBackend
    began: float
    asked: dict[str, None] = field(default_factory=dict)
    importing: str = ""
    since: float = 0.0
    cost: float = _LAUNCH


@dataclass
class _Warmth:
    """What is known of the tasks with the same surroundings."""

    surroundings: bytes
    functions: OrderedDict[str, _Function] = field(default_factory=OrderedDict)
    wanted: dict[str, float] = field(default_factory=dict)
    """Each module, with the seconds that its import took, or infinity until that has ended."""
    refused: dict[str, str] = field(default_factory=dict)
    paid: float = 0.0
    """By all tasks, since the last launcher became ready."""
    may_want_until: float = 0.0
    """No launcher becomes ready before this, since a task may be between two imports."""
    ready: _Launcher | None = None
    coming: _Launcher | None = None
    is_over: bool = False


@dataclass
class _Task:
    warmth: _Warmth
    function: _Function
    importing: dict[str, float] = field(default_factory=dict)
    paid: float = 0.0


class WarmingBackend(LearningBackend):
    """It is the `BackendEvents` of each of its launchers."""

    def __init__(
        self,
        loop: EventLoop,
        events: CollectorEvents,
        flags: JoinedFlags,
        preload: Sequence[str],
        warms: bool,
        grant: Grant = (),
    ) -> None:
        """If it never `warms`, it still says which imports are slow."""
        self._ledger = events.ledger
        self._events = events
        self._warms = warms
        self._new_backend: Callable[..., LocalBackend] = partial(
            LocalBackend, loop, self, flags, preload, grant=grant
        )
        self._cold = self._new_backend()
        self._warmths: OrderedDict[bytes, _Warmth] = OrderedDict()
        self._tasks: dict[int, _Task] = {}
        self._holding: dict[int, _Function] = {}
        """Those that have `held` tasks, by `first`."""
        self._placed: dict[int, LocalBackend] = {}
        self._retired: list[LocalBackend] = []
        self._slow: dict[str, int] | None = {}
        """How many tasks have paid for each slow import. None once that has been said."""

    def _now(self) -> float:
        return self._ledger.rules.clock()

    # As a backend

    def warm_up(self) -> None:
        self._cold.warm_up()

    def start(self, id: int, limits: Limits) -> None:
        record = self._ledger.live[id]
        key = record.options.surroundings
        # What a confined worker says must not make a launcher import anything.
        if not (self._warms and 0 < len(key) < _LARGEST_SURROUNDINGS) or record.confined:
            self._place(id)
            return
        warmth = self._warmths.get(key) or self._warmths.setdefault(key, _Warmth(key))
        self._warmths.move_to_end(key)
        function = warmth.functions.setdefault(record.options.label, _Function(id))
        if len(warmth.functions) > _MOST_FUNCTIONS:
            warmth.functions.popitem(last=False)
        if len(self._warmths) > _MOST_SURROUNDINGS:
            self._give_up(self._warmths.popitem(last=False)[1])
        self._tasks[id] = _Task(warmth, function)
        # A new launcher is due once tasks have paid its cost. It is worth a wait if one task pays half.
        cost = warmth.ready.cost if warmth.ready else _LAUNCH
        if warmth.paid > cost and self._begin(warmth) and 2 * function.paid > cost:
            function.held_until = self._now() + min(2 * function.paid, LONGEST_HOLD)
        if function.first != id and function.held_until > self._now():
            function.held.append(id)
            self._holding[function.first] = function
        else:
            self._place(id)

    def signal(self, id: int, number: int) -> None:
        if backend := self._placed.get(id):
            backend.signal(id, number)

    def hang_up(self) -> None:
        self._holding.clear()
        while self._warmths:
            self._give_up(self._warmths.popitem()[1])
        for backend in (self._cold, *self._retired):
            backend.hang_up()
        self._retired.clear()

    def advance(self) -> float | None:
        now, due = self._now(), math.inf
        for warmth in self._warmths.values():
            if (coming := warmth.coming) and coming.importing:
                deadline = coming.since + LONGEST_HOLD + 4 * warmth.wanted.get(coming.importing, 0)
                if deadline <= now:
                    self._refuse(warmth, Shared(coming.importing, "its import hangs in a launcher", []))
                due = min(due, max(deadline, now))
            elif coming and warmth.may_want_until > now:
                due = min(due, warmth.may_want_until)
            else:
                self._go_on(warmth)
        for function in list(self._holding.values()):
            for id in list(function.held):
                if function.held_until <= now or self._ledger.live[id].cause:
                    function.held.remove(id)
                    self._place(id)
            if function.held:
                due = min(due, function.held_until)
            else:
                del self._holding[function.first]
        for backend in [each for each in self._retired if each.is_idle]:
            self._retired.remove(backend)
            backend.hang_up()
        return None if due == math.inf else due - now

    def _place(self, id: int) -> None:
        backend, limits = self._cold, self._ledger.live[id].limits
        task = self._tasks.get(id)
        # A share of the launcher's memory counts towards a limit, so such a task must have use for it.
        if task and task.warmth.ready and not task.function.must_be_cold:
            backend = task.warmth.ready.backend if task.function.imports or not limits.memory else backend
        self._placed[id] = backend
        backend.start(id, limits)

    # What becomes of a worker

    def born(self, id: int, pid: int, fds: list[int]) -> None:
        if (task := self._tasks.get(id)) and task.function.first == id:
            task.function.held_until = self._now() + HEAD_START
        self._events.born(id, pid, fds)

    def failed(self, id: int, why: str) -> None:
        self._forget(id)
        self._events.failed(id, why)

    def exceeded(self, id: int, why: str) -> None:
        self._events.exceeded(id, why)

    def exited(self, id: int, code: int) -> None:
        self._events.exited(id, code)  # First, since that reads its last reports.
        self._forget(id)

    def _forget(self, id: int) -> None:
        self._placed.pop(id, None)
        if task := self._tasks.get(id):
            for name, began in list(task.importing.items()):
                self._learn(id, task, Imported(name, self._now() - began, is_shareable=False))
            del self._tasks[id]
            if task.function.first == id and not (task.warmth.coming and task.paid > HEAD_START):
                task.function.held_until = 0

    def heard(self, id: int, report: Importing | Imported) -> SlowImport | None:
        task = self._tasks.get(id)
        if task is not None and report.name not in task.warmth.refused:
            # It may succeed in a launcher all the same, as when the task's filters make a warning an error.
            has_failed = (
                isinstance(report, Imported) and not report.is_shareable and report.name in task.importing
            )
            if has_failed and task.warmth.coming and not self._ledger.live[id].cause:
                self._refuse(task.warmth, Shared(report.name, "its import has failed in a task", []))
            self._learn(id, task, report)
        if isinstance(report, Importing) or (
            task and task.warmth.coming and report.name in task.warmth.wanted
        ):
            return None
        return self._count_cost(report, task.warmth.refused.get(report.name, "") if task else "")

    def _learn(self, id: int, task: _Task, report: Importing | Imported) -> None:
        warmth, function, name, now = task.warmth, task.function, report.name, self._now()
        if isinstance(report, Importing):
            task.importing[name] = now
            function.imports.add(name)
            warmth.wanted.setdefault(name, math.inf)
            roster = self._ledger.teams.of(self._ledger.live[id])
            if function.first == id and (function.held or (roster and roster.waiting)):
                self._begin(warmth)
                function.held_until = now + LONGEST_HOLD if warmth.coming else 0
        else:
            task.importing.pop(name, None)
            function.must_be_cold |= report.came_too_early
            if report.is_shareable:
                if warmth.wanted.get(name) == math.inf:
                    warmth.may_want_until = now + BETWEEN_IMPORTS
                warmth.wanted[name] = report.seconds
                function.imports.add(name)
                function.paid = task.paid = task.paid + report.seconds
                warmth.paid += report.seconds * (not function.must_be_cold)
            elif warmth.wanted.get(name) == math.inf:
                del warmth.wanted[name]
            if function.first == id and function.held_until > now and not task.importing:
                function.held_until = now + min(max(task.paid, HEAD_START), LONGEST_HOLD)
        self._go_on(warmth)

    def _count_cost(self, report: Imported, why_not_shared: str) -> SlowImport | None:
        if self._slow is None or report.seconds <= SLOW or len(self._slow) > _MOST_FUNCTIONS:
            return None
        self._slow[report.name] = count = self._slow.get(report.name, 0) + 1
        if count < _SLOW_TASKS:
            return None
        self._slow = None
        return SlowImport(report.name, report.seconds, why_not_shared)

    # A launcher on its way

    def _begin(self, warmth: _Warmth) -> bool:
        """Whether a new launcher has been started."""
        is_news = warmth.wanted.keys() - (warmth.ready.asked if warmth.ready else ())
        if warmth.coming or warmth.is_over or not is_news or len(warmth.refused) >= _MOST_REFUSED:
            return False
        backend: LocalBackend = self._new_backend(
            warmth.surroundings, lambda answer: self._answered(warmth, backend, answer)
        )
        warmth.coming = _Launcher(backend, self._now())
        self._go_on(warmth)
        return True

    def _go_on(self, warmth: _Warmth) -> None:
        if (coming := warmth.coming) is None or coming.importing:
            return
        if name := next((name for name in warmth.wanted if name not in coming.asked), None):
            coming.asked[name], coming.importing, coming.since = None, name, self._now()
            coming.backend.share(name)
        elif math.inf not in warmth.wanted.values() and warmth.may_want_until <= self._now():
            if warmth.ready:
                self._retired.append(warmth.ready.backend)
            coming.cost = self._now() - coming.began
            warmth.ready, warmth.coming, warmth.paid = coming, None, 0.0
            self._slow = self._slow and {name: self._slow[name] for name in self._slow.keys() - coming.asked}
            self._release(warmth)

    def _answered(self, warmth: _Warmth, backend: LocalBackend, answer: Shared | None) -> None:
        """None means that the launcher has died."""
        if (coming := warmth.coming) is None or coming.backend is not backend:
            if warmth.ready and warmth.ready.backend is backend:
                self._retired.append(backend)
                warmth.ready = None
        elif answer is None or answer.why_not:
            self._refuse(warmth, answer or Shared(coming.importing, "its import ends a launcher", []))
        else:
            coming.importing = ""
            self._go_on(warmth)

    def _refuse(self, warmth: _Warmth, answer: Shared) -> None:
        assert warmth.coming is not None
        self._retired.append(warmth.coming.backend)
        warmth.coming, warmth.refused[answer.name] = None, answer.why_not
        warmth.wanted.pop(answer.name, None)
        warmth.wanted.update({name: LONGEST_HOLD for name in answer.parts if name not in warmth.refused})
        warmth.paid = 0.0
        self._release(warmth, answer.name if self._begin(warmth) else "")

    def _release(self, warmth: _Warmth, refused: str = "") -> None:
        """A function that has imported nothing yet keeps its head start."""
        for function in warmth.functions.values():
            if function.imports and (not refused or refused in function.imports):
                function.held_until = 0

    def _give_up(self, warmth: _Warmth) -> None:
        self._retired += [each.backend for each in (warmth.ready, warmth.coming) if each]
        warmth.ready, warmth.coming, warmth.is_over = None, None, True
        self._release(warmth)
