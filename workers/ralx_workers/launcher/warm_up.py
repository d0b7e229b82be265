"""What the launcher does once, and what it avoids loading, so that each fork is cheaper."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType

from ralx_workers.rehearsals import rehearsals
from ralx_workers.results import Outcome
from ralx_workers.wire.codec import decode
from ralx_workers.wire.frames import FrameReader
from ralx_workers.wire.messages import Finished, control_frame
from ralx_workers.wire.pickling import Pickled, pack


class _StandIn(ModuleType):
    def __getattr__(self, name: str) -> object:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]
        return getattr(import_module(self.__name__), name)


@contextmanager
def postponed(name: str) -> Iterator[None]:
    """Whoever imports that module meanwhile gets a stand-in, which loads it on first use.

    Each shared object that the launcher has loaded is five more mappings to copy for every worker.
    """
    sys.modules.setdefault(name, stand_in := _StandIn(name))
    try:
        yield
    finally:
        if sys.modules.get(name) is stand_in:
            del sys.modules[name]


def rehearse() -> None:
    """Go through what every worker does, until Python has filled its caches and specialised the code.

    Otherwise each worker would start on that itself, and copy the pages that it writes to.
    """
    outcome = Outcome("ok", 0)
    for _ in range(10):
        for rehearsal in rehearsals:
            rehearsal()
        closure = pack(lambda: outcome, "the rehearsal", None)
        for _, body in FrameReader().feed(b"".join(control_frame(Finished(outcome, []), closure.body))):
            Pickled(memoryview(body)[decode(body)[1] :], {}).open()
