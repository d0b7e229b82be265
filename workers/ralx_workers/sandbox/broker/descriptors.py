"""The descriptors that brokers have open. A fork of their process closes its copies.

Otherwise the fork would keep a command's socket or terminal open, and could answer its calls.
"""

import os
import resource
from contextlib import suppress

_MOST = 4096

_held: set[int] = set()


def hold(fd: int) -> int:
    _held.add(fd)
    return fd


def release(fd: int) -> None:
    _held.remove(fd)
    with suppress(OSError):  # It is closed even so.
        os.close(fd)


def are_too_many() -> bool:
    """Commands may take only a share of the owner's descriptors."""
    return len(_held) >= min(_MOST, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2)


def _release_all() -> None:
    for fd in [*_held]:
        release(fd)


os.register_at_fork(after_in_child=_release_all)
