"""The record of options that `spawn` and `par` take, as the executor wants it."""

from collections.abc import Sequence
from typing import Any

from ralx.checker.job_options import read_option
from ralx.runtime.errors import Failure
from ralx.runtime.values import MAPS, Map
from ralx_workers import BACKOFF, Limits, SpawnOptions


def read_options(who: str, written: Map, known: Sequence[str]) -> dict[str, Any]:
    if unknown := [name for name in written if name not in known]:
        raise Failure(f"{who} has no option `{unknown[0]}`")
    try:
        return {
            name: read_option(name, dict(value.items()) if isinstance(value, MAPS) else value)
            for name, value in written.items()
        }
    except ValueError as error:
        raise Failure(f"{who}: {error}") from None


def job_options(label: str, given: dict[str, Any]) -> SpawnOptions:
    """From the options that `spawn` and `par` share."""
    return SpawnOptions(
        label,
        limits=Limits(given.get("timeout"), given.get("memory"), given.get("max-processes")),
        narrows=True,
        is_job=True,
        retries=given.get("retries", 0),
        backoff=given.get("backoff", BACKOFF),
        is_local="on" in given,
        resources=given.get("resources"),
    )
