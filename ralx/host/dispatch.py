"""The herald: tells a session's display, bus and log of what is surfaced, delivered and done by workers."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from ralx.host.cards import Card, Io, decode
from ralx.host.display import Display
from ralx.host.notices import boundary_turn
from ralx_workers import Born, Cleared, Data, Delivery, Died, Dropped, Event, Outcome, Output, Surfaced, Via

if TYPE_CHECKING:
    from ralx.host.bus import Bus
    from ralx.host.log.writer import Log


class EventDispatcher:
    def __init__(
        self, display: Display, bus: "Bus | None", log: "Log | None", listen: Callable[[Event], None] | None
    ) -> None:
        self.log = log
        self._display = display
        self._bus = bus
        self._listen = listen
        self._generation = 0
        self._current: set[int] = set()
        """The running workers of this generation. Any other was cleared, and is heard no more."""

    def show(self, surfaced: Surfaced, via: Via) -> None:
        item = decode(surfaced)
        self._display.show(item)
        self.record_shown(surfaced, item, via)

    def receive(self, delivery: Delivery) -> None:
        turn = boundary_turn(delivery, [decode(surfaced) for surfaced in delivery.values])
        self._display.announce(turn)
        worker, outcome = turn.worker, turn.outcome
        more = {"reply": turn.reply} if turn.reply else {}
        if outcome is not None and outcome.kind != "ok":
            more["stderr"] = turn.stderr_tail.decode(errors="replace")
        self.record("turn", source="boundary", text=turn.notice, worker=worker, elapsed=turn.elapsed, **more)
        for surfaced, item in zip(delivery.values, turn.items, strict=True):
            self.record_shown(surfaced, item, "boundary")
        if outcome is not None:
            self.record("done", worker=worker, label=turn.label, **ending(outcome), notice=turn.notice)

    def observe(self, event: Event) -> None:
        bus = self._bus
        match event:
            case Born(worker, label, pid, parent, generation):
                self.record("born", worker=worker, label=label, pid=pid, parent=parent)
                if generation == self._generation:
                    self._current.add(worker)
                    if bus is not None:
                        bus.born(worker, label)
            case Output(worker, label, stream, data, watched):
                if bus is not None:
                    bus.wrote(worker, data)
                if watched and worker in self._current:
                    prefix = f"[{label}{':err' if stream == 'stderr' else ''}] ".encode()
                    lines = data.removesuffix(b"\n").replace(b"\n", b"\n" + prefix)
                    self._display.watched(prefix + lines + b"\n")
            case Died(worker, outcome):
                self.record("died", worker=worker, **ending(outcome))
                self._current.discard(worker)
                if bus is not None:
                    bus.died(worker, outcome)
            case Dropped(worker, why):
                self.record("dropped", worker=worker, why=why)
            case Cleared(generation):
                self._generation, self._current = generation, set()
                if bus is not None:
                    bus.cleared()
        if self._listen is not None:
            self._listen(event)

    def record_shown(self, surfaced: Surfaced, item: Card | Io, via: Via) -> None:
        self.record(
            "io" if isinstance(item, Io) else "card", worker=surfaced.worker, via=via, value=surfaced.value
        )

    def record(self, kind: str, **fields: Data) -> None:
        if self.log is not None:
            self.log.write(kind, **fields)


def ending(outcome: Outcome) -> dict[str, Data]:
    """An outcome as the log records it."""
    cause = {} if outcome.cause is None else {"cause": outcome.cause.message}
    return {"outcome": outcome.kind, "status": outcome.status, **cause}
