"""What a spawner says about a worker, besides its task. Any process uses this."""

from itertools import count
from typing import Literal, NamedTuple, TypeAlias

from ralx_workers.data import Data
from ralx_workers.limits import BACKOFF, LONGEST, Limits

OutputMode: TypeAlias = Literal["kept", "watched", "printed", "redrawn"]
"""What becomes of a worker's output. `kept` output is buffered for its handle. The other modes pass whole
lines to the host as they are written: to be shown under the worker's label if `watched`, and otherwise as
they are. `redrawn` also passes on a line that ends in a carriage return, as a progress bar does."""

InputMode: TypeAlias = Literal["pipe", "terminal"]
"""An input that stays open for `Port.send_input`. A terminal is also both of the worker's outputs."""

_team_ids = count(1)


class Team(NamedTuple):
    """Workers of one spawner that take turns. As a rule only their results matter, and not their output."""

    size: int
    """How many may run at once, or 0 for any number."""
    id: int
    fail_fast: bool
    """When one fails, younger ones are cancelled and new ones refused. Older ones go on, since their
    failure would be the one to report.
    Otherwise a member that is not `held` keeps its place until its batch is delivered, so its receiver can
    stop the rest."""
    follows_cluster: bool = False
    """For members that go to a cluster, `size` is replaced by one that keeps all its slots busy."""
    keeps_output: bool = False
    """A member's `kept` output is buffered after all, and that of all its attempts."""

    @staticmethod
    def new(size: int, *, fail_fast: bool = True, follows_cluster: bool = False) -> "Team":
        return Team(size, next(_team_ids), fail_fast, follows_cluster)


class SpawnOptions(NamedTuple):
    """All that a spawner says about a worker, besides its task."""

    label: str
    held: bool = False
    """The boundary passes over its batch until it is joined or released, its spawner dies or its last handle
    goes. At the cap on workers it waits for a seat, where any other spawn is refused."""
    output: OutputMode = "kept"
    team: Team | None = None
    limits: Limits = Limits()
    """For each attempt. From the host they replace the session's. From a worker they only narrow its own."""
    grant: bytes = b""
    """From `pack_grant`. A worker under a grant, or under its spawner's, returns only plain data."""
    own_boundary: bool = False
    """All that descend from it report to it until it settles, and then to the boundary above (D8)."""
    delivers: bool = True
    """If not, what it and its descendants surface or notify is dropped, and only their results are kept."""
    site: Data = None
    """Where it was spawned, in the spawner's terms. It comes back in `Queued` and `Born`."""
    narrows: bool = False
    """The `limits` only narrow the session's, even from the host."""
    is_job: bool = False
    """It has its handle at once, and a process when its needs are met and a seat is free (D17)."""
    retries: int = 0
    backoff: float = BACKOFF
    """Seconds before the second attempt. Each later pause is twice the one before."""
    service: bool = False
    """A job that runs until it is no longer wanted. It takes no seat, and nothing waits for its end."""
    ready_timeout: float | None = None
    """If set, each attempt has this many seconds to call `Port.report_readiness` with no complaint."""
    surroundings: bytes = b""
    """From `Surroundings.pack`: where the task will import. If set, the host hears of its imports."""
    recipe: Data = None
    """How to start it again, in its front end's terms. A named session writes this to its journal."""
    is_local: bool = False
    """It runs on the host's machine, even if there is a cluster."""
    resources: Data = None
    """For Dask: how much of each named resource an attempt holds. Without a cluster it has no effect."""
    host_environment: bytes = b""
    """It stays in the host, and is given to those of its descendants that run on the host's machine."""
    input: InputMode | None = None
    """Each attempt has a fresh one. With None, its input is empty."""

    @property
    def stays_here(self) -> bool:
        """Otherwise it goes to its front end's cluster, if that has one, and has its handle at once (D20)."""
        return self.is_local or self.service or self.own_boundary or self.input is not None

    def checked(self) -> "SpawnOptions":
        """Raises `ValueError`."""
        self.limits.checked()
        if type(self.retries) is not int or self.retries < 0:
            raise ValueError(f"retries must be a whole number from 0 up, not {self.retries!r}")
        if type(self.backoff) not in (int, float) or not 0 <= self.backoff <= LONGEST:
            raise ValueError(f"backoff must be a number of seconds from 0 to a year, not {self.backoff!r}")
        if self.resources is not None and not _are_resources(self.resources):
            raise ValueError(f"resources must map names to numbers above 0, not {self.resources!r}")
        return self


def _are_resources(given: Data) -> bool:
    return type(given) is dict and all(
        type(name) is str and name and type(amount) in (int, float) and 0 < amount < 1e18
        for name, amount in given.items()
    )
