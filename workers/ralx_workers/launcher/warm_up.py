"""Keeping out of the launcher the modules that its libraries import and hardly use.

Each shared object that the launcher has loaded is five more mappings to copy and tear down for every worker.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType


class _StandIn(ModuleType):
    def __getattr__(self, name: str) -> object:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]
        return getattr(import_module(self.__name__), name)


@contextmanager
def postponed(name: str) -> Iterator[None]:
    """Whoever imports that module meanwhile gets a stand-in, which loads it on first use."""
    sys.modules.setdefault(name, stand_in := _StandIn(name))
    try:
        yield
    finally:
        if sys.modules.get(name) is stand_in:
            del sys.modules[name]
