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
_PROXIES = (b"http_proxy", b"https_proxy", b"all_proxy", b"no_proxy")
_VARIABLES = (b"PATH", *_PROXIES, *map(bytes.upper, _PROXIES))
"""A grant finds the programs that it names, and the way out to its hosts, by ralx's own variables."""


def read() -> bytes:
    variables = [*map(os.environb.get, _VARIABLES)]
    return marshal.dumps((system.umask(), variables, [resource.getrlimit(n)[0] for n in _LIMITS]))


def adopt(packed: bytes) -> None:
    umask, variables, soft_limits = marshal.loads(packed)
    os.umask(umask)
    for name, value in zip(_VARIABLES, variables, strict=True):
        if value is not None:
            os.environb[name] = value
        elif name in os.environb:
            del os.environb[name]
    for limit, wanted in zip(_LIMITS, soft_limits, strict=True):
        soft, hard = resource.getrlimit(limit)
        if wanted != soft:
            resource.setrlimit(limit, (min(wanted, hard, key=_unsigned), hard))
            system.fit_to_stack()


def _unsigned(limit: int) -> int:
    """Before Python 3.15, no limit at all is -1."""
    return limit % (1 << 64)
