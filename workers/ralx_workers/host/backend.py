"""What the collector needs of whatever makes worker processes. Host, on the collector's thread."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Protocol, TypeAlias

from ralx_workers.cluster import Cluster
from ralx_workers.events import SlowImport
from ralx_workers.host.event_loop import EventLoop
from ralx_workers.limits import Limits
from ralx_workers.state.ledger import Ledger
from ralx_workers.wire.joined_flags import JoinedFlags
from ralx_workers.wire.messages import Imported, Importing


class Backend(Protocol):
    """It reports to its `BackendEvents` from the loop, and never from inside one of these calls."""

    def warm_up(self) -> None:
        """A `start` is likely to follow."""

    def start(self, id: int, limits: Limits) -> None:
        """Make a fresh process, and hold its tree to the limits on memory and processes.

        `born` or `failed` follows.
        """

    def signal(self, id: int, number: int) -> None:
        """Signal a worker, unless it has exited."""

    def hang_up(self) -> None:
        """Kill every worker's tree, and return once they are gone. Nothing more is reported."""


class LearningBackend(ABC):
    """A backend that also learns from what workers import."""

    @abstractmethod
    def heard(self, id: int, report: Importing | Imported) -> SlowImport | None: ...

    @abstractmethod
    def advance(self) -> float | None:
        """Do what has become due. Returns how long it is until the next deadline."""


class BackendEvents(Protocol):
    def born(self, id: int, pid: int, fds: list[int]) -> None:
        """`fds` are the host's ends of the worker's connection, stdout and stderr."""

    def failed(self, id: int, why: str) -> None: ...

    def exceeded(self, id: int, why: str) -> None:
        """It has been killed for passing a limit. `exited` follows."""

    def exited(self, id: int, code: int) -> None:
        """Its whole tree is gone. `code` is its exit status, or minus the signal that killed it."""


class CollectorEvents(BackendEvents, Protocol):
    ledger: Ledger

    def drain(self, id: int) -> None:
        """Read what is in the descriptors of a worker that has ended, since more is to be written there."""

    def lost(self, id: int, why: str, dead_in: float) -> None:
        """It comes in place of `exited`. See `Loss`."""

    def warn(self, cluster: Cluster, text: str) -> None: ...


MakeBackend: TypeAlias = Callable[[EventLoop, CollectorEvents, JoinedFlags], Backend]
