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


def _writable(text: str) -> str:
    try:
        os.stat(text)
    except OSError as error:
        why = "it does not exist; make it first" if isinstance(error, FileNotFoundError) else error.strerror
        raise ValueError(f"{text!r}: {why}") from None
    return os.path.realpath(text)


def _host(text: str) -> str:
    from ralx_workers.sandbox.network.hosts import normalised

    return normalised(text)


def _variable(text: str) -> str:
    if not text or any(char in text for char in "=,* "):
        # What follows `=` may be the secret itself.
        raise ValueError(f"{text.partition('=')[0]!r}: give one variable's name, and no value")
    return text


_CONFINING = (
    click.option(
        "--capabilities",
        multiple=True,
        metavar="PROFILE,...",
        help="Confine everything by these profiles: read-only, workspace, offline, no-secrets, loopback, "
        f"untrusted, or .ral files. `{UNCONFINED}` is none at all.",
    ),
    click.option(
        "--allow-write",
        multiple=True,
        type=_explained(_writable),
        metavar="PATH",
        help="Let the ready profiles write here too. It may be repeated.",
    ),
    click.option(
        "--allow-host",
        multiple=True,
        type=_explained(_host),
        metavar="HOST",
        help="Let the ready profiles reach this host: example.org, '*.example.org:8443'. It may be repeated.",
    ),
    click.option(
        "--allow-env",
        multiple=True,
        type=_explained(_variable),
        metavar="NAME",
        help="Keep this variable, although it looks like a secret. It may be repeated.",
    ),
)


def with_confinement_flags(command: Callable[..., int]) -> Callable[..., int]:
    """Give a click command the flags that `load_grant` takes."""
    for option in reversed(_CONFINING):
        command = option(command)
    return command


def load_grant(
    capabilities: Sequence[str],
    allow_write: Sequence[str] = (),
    allow_host: Sequence[str] = (),
    allow_env: Sequence[str] = (),
) -> "Grant":
    """From the values of the flags. If a profile cannot be loaded, say why and exit."""
    given = (name.strip() for listed in capabilities for name in listed.split(","))
    names = [name for name in given if name != UNCONFINED]
    if not (names or allow_write or allow_host or allow_env):
        return ()
    from ralx.host import profiles, ready_profiles
    from ralx.ui.terminal import Terminal

    allowed = ready_profiles.Allowances(
        *(tuple(dict.fromkeys(each)) for each in (allow_write, allow_host, allow_env))
    )
    try:
        grant = profiles.load(names, os.curdir, allowed)
    except profiles.ProfileError as error:
        Terminal().diagnose(error.diagnostics)
        raise click.exceptions.Exit(2) from None
    for warning in ready_profiles.without_effect(grant, allowed):
        Terminal().warn(f"warning: {warning}")
    return grant
