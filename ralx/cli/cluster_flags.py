"""The flags that send workers to a Dask cluster, for the commands that can."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from ralx.cli.flag_values import DURATION
from ralx_workers import LOST_AFTER

_Command = TypeVar("_Command", bound=Callable[..., Any])


def _check_address(context: click.Context, parameter: click.Parameter, address: str | None) -> str | None:
    if address is not None and not address.strip():
        raise click.BadParameter("it is empty; give an address such as tcp://HOST:8786, a file, or `local`")
    return address


def _check_silence(context: click.Context, parameter: click.Parameter, seconds: float | None) -> float | None:
    if seconds is not None and seconds < 1:
        raise click.BadParameter("it must be at least 1s, or a machine that is merely busy would be lost")
    return seconds


_ADDRESS = click.option(
    "--cluster",
    metavar="ADDRESS",
    callback=_check_address,
    help="Run workers on this Dask cluster: tcp://HOST:8786, a scheduler file, or `local` to try it.",
)
_SILENCE = click.option(
    "--lost-after",
    type=DURATION,
    metavar="TIME",
    callback=_check_silence,
    help=f"With --cluster, lose the workers of a machine that is silent this long (default {LOST_AFTER:g}s).",
)


def with_cluster_flags(command: _Command) -> _Command:
    """It goes above any `with_session_flags`."""
    return _ADDRESS(_SILENCE(command))
