"""The stack of handlers that `within` and `alias` build, and how a bare command is looked up in it."""

from collections.abc import Mapping
from typing import NamedTuple

from ralx.runtime.errors import Failure
from ralx.runtime.values import BLOCKS, Value, written_arity


class HandlerSet(NamedTuple):
    """The handlers that one `within` or `alias` added."""

    named: Mapping[str, Value]
    catch_all: Value = None
    is_alias: bool = False


def find_named(stack: tuple[HandlerSet, ...], name: str) -> HandlerSet | None:
    return next((item for item in reversed(stack) if name in item.named), None)


def find_catch_all(stack: tuple[HandlerSet, ...]) -> HandlerSet | None:
    return next((item for item in reversed(stack) if item.catch_all is not None), None)


def find_alias(stack: tuple[HandlerSet, ...], name: str) -> HandlerSet | None:
    return next((item for item in stack if item.is_alias and name in item.named), None)


def without(stack: tuple[HandlerSet, ...], removed: HandlerSet | None) -> tuple[HandlerSet, ...]:
    return tuple(item for item in stack if item is not removed)


def check_arm(arm: Value, what: str, *params: str) -> None:
    """Refuse a handler that does not take exactly `params`."""
    if not isinstance(arm, BLOCKS) or written_arity(arm) != len(params):
        count = "one parameter" if len(params) == 1 else "two parameters"
        raise Failure(f"{what} must be a block of {count}", hint=f"write it as {{ |{' '.join(params)}| … }}")
