"""How the launcher loads modules, and what it then does once, so that each fork is cheaper."""

import gc
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from types import ModuleType

from ralx_workers import on_demand
from ralx_workers.rehearsals import preparations, rehearsals


class _StandIn(ModuleType):
    def __getattr__(self, name: str) -> object:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]
        return getattr(import_module(self.__name__), name)


@contextmanager
def _postponed(name: str) -> Iterator[None]:
    """Whoever imports that module meanwhile gets a stand-in, which loads it on first use.

    Each shared object that the launcher has loaded is five more mappings to copy for every worker.
    """
    sys.modules.setdefault(name, stand_in := _StandIn(name))
    try:
        yield
    finally:
        if sys.modules.get(name) is stand_in:
            del sys.modules[name]


def with_room_for_frames(work: Callable[[], None]) -> None:
    """Do that work with about 2,000 calls' worth of Python's frame stack in one piece.

    That stack grows by 16 KiB at a time, and each piece is unmapped as soon as it is left. So a loop that
    happens to call across an edge maps and faults in a page at every turn, as large imports often do.
    A frame that needs over 256 KiB gets a piece of twice that, and uses none of it.
    """
    work()


with_room_for_frames.__code__ = with_room_for_frames.__code__.replace(co_stacksize=1 << 15)


def load_ctypes() -> None:
    """On some Pythons it imports `sysconfig`, which it never uses on Linux, and so `threading`."""
    with _postponed("sysconfig"):
        import_module("ctypes")


def load_offered(names: Iterable[str]) -> bool:
    """Import those that `on_demand` offers, and say whether any was new."""
    known = len(sys.modules)
    with _postponed("uuid"), _postponed("tempfile"):
        for name in filter(on_demand.is_offered, names):
            with suppress(Exception):  # A worker that needs it will meet the same fault, and report it.
                import_module(name)
    return len(sys.modules) > known


def rehearse() -> None:
    """Go through what every worker does, until Python has filled its caches and specialised the code.

    Otherwise each worker would start on that itself, and copy the pages that it writes to.
    """
    for prepare in preparations:
        prepare()
    for _ in range(10):
        for rehearsal in rehearsals:
            rehearsal()
    # Garbage collection would otherwise write to every object that a worker shares with its launcher.
    gc.freeze()
