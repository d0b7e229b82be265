"""Plain data: the only kind of value that a worker can put in front of the host. Any process uses this.

It is None, bool, int, float, str, bytes, a list of it, a dict of it under str keys, or a `Variant` of it.
"""

from types import EllipsisType
from typing import Any, Final, TypeAlias

Data: TypeAlias = Any

BARE: Final[EllipsisType] = ...
"""The payload of a variant that carries none. It differs from a payload of None."""


class Variant:
    """A tag, with one payload or none."""

    __slots__ = ("payload", "tag")
    __match_args__ = ("tag", "payload")

    def __init__(self, tag: str, payload: Any = BARE) -> None:
        self.tag = tag
        self.payload = payload

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Variant) and self.tag == other.tag and self.payload == other.payload

    def __repr__(self) -> str:
        payload = "" if self.payload is BARE else f", {self.payload!r}"
        return f"Variant({self.tag!r}{payload})"

    def __reduce__(self) -> tuple[type["Variant"], tuple[str, Any]]:
        return Variant, (self.tag, self.payload)
