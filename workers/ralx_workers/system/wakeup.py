"""A descriptor by which one thread, or a signal handler, wakes another."""

import os
from collections.abc import Callable


class Wakeup:
    """An eventfd that closes with its last reference, so a racing `ring` never hits a reused number."""

    __slots__ = ("fd",)

    def __init__(self) -> None:
        self.fd = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)

    def ring(self) -> None:
        os.eventfd_write(self.fd, 1)

    def silence(self) -> None:
        """Only for a bell that has been rung."""
        os.eventfd_read(self.fd)

    def __del__(self, close: Callable[[int], None] = os.close) -> None:
        if hasattr(self, "fd"):
            close(self.fd)
