"""The stack of handler frames that `within` and `alias` build, and a bare command's lookup in it."""

from collections.abc import Mapping
from typing import NamedTuple

from ralx.runtime.errors import Failure
from ralx.runtime.values import BLOCKS, Value, written_arity


class Frame(NamedTuple):
    named: Mapping[str, Value]
    catch_all: Value = None
    is_alias: bool = False


def find_named(frames: tuple[Frame, ...], name: str) -> Frame | None:
    return next((frame for frame in reversed(frames) if name in frame.named), None)


def find_catch_all(frames: tuple[Frame, ...]) -> Frame | None:
    return next((frame for frame in reversed(frames) if frame.catch_all is not None), None)


def find_alias(frames: tuple[Frame, ...], name: str) -> Frame | None:
    return next((frame for frame in frames if frame.is_alias and name in frame.named), None)


def without(frames: tuple[Frame, ...], removed: Frame | None) -> tuple[Frame, ...]:
    return tuple(frame for frame in frames if frame is not removed)


def check_arm(arm: Value, what: str, *params: str) -> None:
    """Refuse a handler that does not take exactly `params`."""
    if not isinstance(arm, BLOCKS) or written_arity(arm) != len(params):
        count = "one parameter" if len(params) == 1 else "two parameters"
        raise Failure(f"{what} must be a block of {count}", hint=f"write it as {{ |{' '.join(params)}| … }}")
