"""What an import may depend on, besides the files that it reads. Any process uses this."""

import marshal
import os
import sys
import time
import warnings
from typing import Any, NamedTuple

USUAL_CSV_LIMIT = 128 << 10
USUAL_NUMPY_ERRORS = {"divide": "warn", "over": "warn", "under": "ignore", "invalid": "warn"}


def variables_of(environment: bytes) -> dict[bytes, bytes]:
    """From entries with NUL between them."""
    return dict(entry.split(b"=", 1) for entry in environment.split(b"\0") if entry)


def set_warning_filters(filters: list[Any]) -> None:
    """The reset also makes `warnings` forget what the old filters decided."""
    warnings.resetwarnings()
    vars(warnings)["filters"].extend(filters)


class Surroundings(NamedTuple):
    cwd: str
    environment: dict[bytes, bytes]
    path: list[str]
    argv: list[str]

    @staticmethod
    def pack(cwd: str, environment: bytes, path: list[str], argv: list[str]) -> bytes:
        """`environment` is as for `variables_of`. Equal arguments give equal bytes."""
        return marshal.dumps((cwd, environment, path, argv), 2)

    @staticmethod
    def unpack(packed: bytes) -> "Surroundings":
        cwd, environment, path, argv = marshal.loads(packed)
        return Surroundings(cwd, variables_of(environment), [*dict.fromkeys(path)], argv)

    @staticmethod
    def here() -> "Surroundings":
        try:
            cwd = os.getcwd()
        except OSError:
            cwd = ""
        return Surroundings(cwd, dict(os.environb), [*dict.fromkeys(map(str, sys.path))], [*sys.argv])

    def enter(self, before: "Surroundings") -> None:
        """Make the changes that lead from `before` to these, and no others."""
        if self.cwd != before.cwd:
            os.chdir(self.cwd)
        for name in before.environment.keys() - self.environment.keys():
            os.environb.pop(name, None)
        os.environb.update(self.environment.items() - before.environment.items())
        if self.environment.get(b"TZ") != before.environment.get(b"TZ"):
            time.tzset()
        if self.path != before.path:
            sys.path[:] = self.path
        if self.argv != before.argv:
            sys.argv[:] = self.argv
