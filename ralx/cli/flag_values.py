"""Reads the values of flags that several commands have. The runtime is imported only for a profile."""

import functools
import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import click

from ralx_workers import parse_duration, parse_size

if TYPE_CHECKING:
    from ralx_workers.sandbox.policy import Grant

UNCONFINED = "unconfined"
"""In `--capabilities`, this means no profile. Its only effect is to replace a front end's default."""


def _explained(parse: Callable[[str], object]) -> Callable[[str], object]:
    """Most versions of click show only the value if its parser raises `ValueError`, and not the reason."""

    @functools.wraps(parse)
    def convert(text: str) -> object:
        try:
            return parse(text)
        except ValueError as error:
            raise click.BadParameter(str(error)) from None

    return convert


DURATION = _explained(parse_duration)
SIZE = _explained(parse_size)


def load_grant(capabilities: Sequence[str]) -> "Grant":
    """From the values of `--capabilities`. If a profile cannot be loaded, say why and exit."""
    given = (name.strip() for listed in capabilities for name in listed.split(","))
    if not (names := [name for name in given if name != UNCONFINED]):
        return ()
    from ralx.host import profiles
    from ralx.ui.terminal import Terminal

    try:
        return profiles.load(names, os.curdir)
    except profiles.ProfileError as error:
        Terminal().diagnose(error.diagnostics)
        raise click.exceptions.Exit(2) from None
