"""What the inbox holds, who sent it, and where it falls due. Host, no I/O."""

from collections import OrderedDict
from typing import Literal, TypeAlias

from ralx_workers.cluster import Cluster
from ralx_workers.limits import Limits
from ralx_workers.results import Delivery
from ralx_workers.state.buffers import Allowance, overflow
from ralx_workers.wire.frames import EncodedValue

DeliveryState: TypeAlias = Literal["new", "due", "reserved", "lent", "delivered", "dropped"]

_PACE_BYTES = 1 << 20
_PACE_VALUES = 1000


class Boundary:
    """Where entries fall due: the host's, a front end's or a sub-agent's.

    Once it is closed, the one above serves (D8). In a named session the host's is for whoever asks (D18).
    """

    __slots__ = ("above", "due", "is_closed", "is_sorted", "outstanding", "quiet")

    def __init__(self, above: "Boundary | None") -> None:
        self.above = above
        self.due: OrderedDict[int, Entry] = OrderedDict()
        self.quiet: set[int] = set()
        """Which of those are the batches of cancelled workers."""
        self.is_sorted = True
        self.is_closed = False
        self.outstanding = 0
        """Undelivered entries that will report to this boundary, plus the workers that it waits for."""

    def count(self) -> int:
        return self.outstanding

    @property
    def nearest_open(self) -> "Boundary":
        boundary = self
        while boundary.is_closed and boundary.above is not None:
            boundary = boundary.above
        return boundary

    def first_due(self) -> "Entry | None":
        if not self.is_sorted:
            self.due, self.is_sorted = OrderedDict(sorted(self.due.items())), True
        return next(iter(self.due.values()), None)

    def is_due(self, *, quiet: bool = True) -> bool:
        """Without `quiet`, a cancelled worker's batch does not count."""
        return len(self.due) > (0 if quiet else len(self.quiet))

    def has_news(self) -> bool:
        """Something is due, or there is nothing to wait for."""
        return bool(self.due) or not self.outstanding

    def covers(self, other: "Boundary | None") -> bool:
        while other is not None and other is not self:
            other = other.above
        return other is self


class FrontEnd:
    """What every worker descends from: the host, whose number is 0, or one that has attached to it (D18)."""

    __slots__ = """
        binds_services boundary cluster foreground generation holds is_attached limits number process_settings
    """.split()  # noqa: SIM905

    def __init__(
        self,
        number: int,
        boundary: Boundary,
        limits: Limits,
        binds_services: bool,
        cluster: Cluster | None = None,
        process_settings: bytes = b"",
    ) -> None:
        self.number = number
        self.boundary = boundary
        self.limits = limits
        self.binds_services = binds_services
        self.cluster = cluster
        self.process_settings = process_settings
        self.generation = 0
        self.is_attached = True
        self.holds: dict[int, int] = {}
        """How many references it has to each worker. The host's are not listed, since it never leaves."""
        self.foreground = Sender(None, boundary, self)


class Sender:
    """A worker or the foreground, as the inbox knows it."""

    __slots__ = ("allowance", "boundary", "front_end", "marker", "paced", "worker")

    def __init__(self, worker: int | None, boundary: Boundary, front_end: FrontEnd) -> None:
        self.worker = worker
        self.boundary = boundary
        self.front_end = front_end
        self.allowance = Allowance()
        """Its notified values that are undelivered, which have a cap (D14)."""
        self.marker: Entry | None = None
        """The entry that counts those which did not fit."""
        self.paced = False

    @property
    def must_wait(self) -> bool:
        """Whether it has sent paced values faster than its boundary takes them."""
        return self.paced and (self.allowance.size > _PACE_BYTES or self.allowance.count > _PACE_VALUES)


class Entry:
    """A settled worker's batch, which has a flag in `slot`, or a notified value or readiness, with none."""

    __slots__ = ("delivery", "generation", "is_wanted", "items", "lost", "order", "sender", "slot", "state")

    def __init__(
        self,
        sender: Sender,
        generation: int | None,
        delivery: Delivery,
        items: list[EncodedValue],
        slot: int | None = None,
    ) -> None:
        self.sender = sender
        self.generation = generation
        self.delivery = delivery
        """With no values. They stay encoded in `items` until they are shown."""
        self.items = items
        self.slot = slot
        self.order = self.lost = 0
        self.is_wanted = False
        """Someone holds or awaits it."""
        self.state: DeliveryState = "new"

    @property
    def contents(self) -> list[EncodedValue]:
        return [overflow(self.sender.worker, self.lost)] if self.lost else self.items

    @property
    def is_current(self) -> bool:
        """False once a clear has ended its generation (D10)."""
        return self.generation == self.sender.front_end.generation

    @property
    def is_waiting(self) -> bool:
        return self.state in ("due", "reserved")
