"""Every builtin, as the checker and the compiler look them up.

A family's module is imported when one of its names is first looked up, so a script loads only what it uses.
"""

from collections.abc import Callable, Iterator, Mapping
from importlib import import_module
from typing import Final, TypeVar

from ralx.checker.signatures import Signature
from ralx.library.families import HOMES
from ralx.library.registry import REGISTERED, Topic
from ralx.runtime.values import Native

T = TypeVar("T")


class _Column(Mapping[str, T]):
    """One part of each builtin's entry."""

    def __init__(self, part: Callable[[Native, Topic], T]) -> None:
        self._part = part

    def __getitem__(self, name: str) -> T:
        import_module(HOMES[name])
        return self._part(*REGISTERED[name])

    def __contains__(self, name: object) -> bool:
        return name in HOMES

    def __iter__(self) -> Iterator[str]:
        return iter(HOMES)

    def __len__(self) -> int:
        return len(HOMES)


TOPICS: Final[Mapping[str, Topic]] = _Column(lambda _, topic: topic)
SIGNATURES: Final[Mapping[str, Signature]] = _Column(lambda _, topic: topic.signature)
NATIVES: Final[Mapping[str, Native]] = _Column(lambda native, _: native)
