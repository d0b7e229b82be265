"""Passing on what happens in a session: to its display, which shows it, and then to its observers."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from ralx.host.cards import Card, Io, decode
from ralx.host.display import BoundaryTurn, Display
from ralx.host.notices import boundary_turn
from ralx_workers import ClusterTrouble, Delivery, Event, Output, Surfaced, Via


class Entered(NamedTuple):
    """A user's turn begins."""

    text: str


class Displayed(NamedTuple):
    """A value was shown during a turn."""

    surfaced: Surfaced
    item: Card | Io
    via: Via


class Announced(NamedTuple):
    """The front end has a boundary turn."""

    turn: BoundaryTurn
    values: Sequence[Surfaced]


SessionEvent: TypeAlias = Event | Entered | Displayed | Announced
Observer: TypeAlias = Callable[[SessionEvent], None]
"""Any thread may call it. For the executor's events, the rules of the supervisor's `observe` apply."""


class EventDispatcher:
    def __init__(self, display: Display, observers: Sequence[Observer]) -> None:
        self._display = display
        self._observers = observers

    def add(self, observer: Observer) -> None:
        self._observers = [*self._observers, observer]

    def publish(self, event: SessionEvent) -> None:
        if isinstance(event, ClusterTrouble):
            self._display.warn(event.text)
        if isinstance(event, Output) and not event.worker.is_current:
            return  # D10
        for observe in self._observers:
            observe(event)
        if isinstance(event, Output) and event.worker.output == "watched":
            label = event.worker.label + (":err" if event.stream == "stderr" else "")
            prefix = f"[{label}] ".encode(errors="backslashreplace")
            self._display.watched(
                prefix + event.data.removesuffix(b"\n").replace(b"\n", b"\n" + prefix) + b"\n"
            )

    def show(self, surfaced: Surfaced, via: Via, show: Callable[[Card | Io], None] | None = None) -> None:
        """`show` takes the place of the display."""
        (show or self._display.show)(item := decode(surfaced))
        self.publish(Displayed(surfaced, item, via))

    def announce(self, delivery: Delivery) -> None:
        self._display.announce(turn := boundary_turn(delivery))
        self.publish(Announced(turn, delivery.values))
