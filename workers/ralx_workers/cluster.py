"""Which Dask cluster a front end's workers go to (D20). Any process uses this, and it imports no Dask."""

import os
from collections.abc import Sequence
from typing import NamedTuple

LOCAL = "local"
LOST_AFTER = 30.0
_DASK_VARIABLES = ("DASK_", "XDG_CONFIG_HOME", "SSL_", "OPENSSL_")


class Cluster(NamedTuple):
    address: str
    """A scheduler's address, the absolute path of a scheduler file, or `LOCAL`."""
    version: str
    """Of ralx, which each machine must have too."""
    preload: Sequence[str] = ()
    """Modules that each machine's launcher imports."""
    lost_after: float = LOST_AFTER
    """Within this many seconds of silence a machine's workers are dead, and have settled as lost."""
    security: bytes = b""
    """A pickled `distributed.Security`. Without one, Dask's configuration applies."""
    cwd: str = "/"
    variables: Sequence[str] = ()
    """These two lead to that configuration, even in a named session's server. Each variable has its `=`."""

    def from_here(self) -> "Cluster":
        """With this process's directory and Dask's variables, and a file's path in full. Raises `OSError`."""
        variables = [
            f"{name}={value}" for name, value in os.environ.items() if name.startswith(_DASK_VARIABLES)
        ]
        is_file = self.address != LOCAL and (":" not in self.address or os.path.exists(self.address))
        address = os.path.abspath(self.address) if is_file else self.address
        return self._replace(address=address, cwd=os.getcwd(), variables=variables)

    def __eq__(self, other: object) -> bool:
        """Front ends in different directories share one connection."""
        return isinstance(other, Cluster) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self.address)

    def _identity(self) -> tuple[object, ...]:
        return self.address, self.lost_after, self.security, *self.variables

    def __repr__(self) -> str:
        return f"<cluster at {self.address}>"  # The rest may hold keys.
