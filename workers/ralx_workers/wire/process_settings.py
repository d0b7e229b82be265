"""What a worker inherits from its host, and must be sent when a server stands between it and its front end.

The front end and the worker use this. Directories and environments travel with each task.
"""

import marshal
import os
import resource

from ralx_workers import system

_LIMITS = [
    getattr(resource, f"RLIMIT_{name}")
    for name in ("AS", "CORE", "CPU", "DATA", "FSIZE", "MEMLOCK", "NOFILE", "NPROC", "STACK")
]


def read() -> bytes:
    """`PATH` is among them, since a grant finds the programs that it names by ralx's own."""
    return marshal.dumps(
        (system.umask(), os.environb.get(b"PATH"), [resource.getrlimit(n)[0] for n in _LIMITS])
    )


def adopt(packed: bytes) -> None:
    umask, path, soft_limits = marshal.loads(packed)
    os.umask(umask)
    if path is None:
        os.environb.pop(b"PATH", None)
    else:
        os.environb[b"PATH"] = path
    for limit, wanted in zip(_LIMITS, soft_limits, strict=True):
        soft, hard = resource.getrlimit(limit)
        if wanted != soft:
            resource.setrlimit(limit, (min(wanted, hard, key=_unsigned), hard))
            system.fit_to_stack()


def _unsigned(limit: int) -> int:
    """Before Python 3.15, no limit at all is -1."""
    return limit % (1 << 64)
