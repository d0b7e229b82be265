"""The flags that `ralx job` shares with the other commands. The runtime is imported only for a profile."""

import os
from collections.abc import Callable, Sequence
from functools import reduce
from typing import TYPE_CHECKING, Any

import click

from ralx_workers import LOST_AFTER, parse_duration, parse_size

if TYPE_CHECKING:
    from ralx_workers.sandbox.policy import Grant

UNCONFINED = "unconfined"
"""In `--capabilities`, this means no profile. Its only effect is to replace a front end's default."""


def parsed_by(parse: Callable[[str], object], name: str) -> Callable[[str], object]:
    """A flag's type, which the help calls `name`. Most versions of click hide a `ValueError`'s reason."""

    def convert(text: str) -> object:
        try:
            return parse(text)
        except ValueError as error:
            raise click.BadParameter(str(error)) from None

    convert.__name__ = name
    return convert


def together(*options: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """One decorator for these options, which the help lists in this order."""
    return lambda command: reduce(lambda so_far, option: option(so_far), reversed(options), command)


DURATION = parsed_by(parse_duration, "TIME")
SIZE = parsed_by(parse_size, "SIZE")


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


def _address(text: str) -> str:
    if not text.strip():
        raise ValueError("it is empty; give an address such as tcp://HOST:8786, a file, or `local`")
    return text


def _silence(text: str) -> float:
    if (seconds := parse_duration(text)) < 1:
        raise ValueError("it must be at least 1s, or a machine that is merely busy would be lost")
    return seconds


with_cluster_flags = together(
    click.option(
        "--cluster",
        type=parsed_by(_address, "ADDRESS"),
        help="Run workers on this Dask cluster: tcp://HOST:8786, a scheduler file, or `local` to try it.",
    ),
    click.option(
        "--lost-after",
        type=parsed_by(_silence, "TIME"),
        help="With --cluster, lose the workers of a machine that is silent this long "
        f"(default {LOST_AFTER:g}s).",
    ),
)

with_confinement_flags = together(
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
        type=parsed_by(_writable, "PATH"),
        help="Let the ready profiles write here too. It may be repeated.",
    ),
    click.option(
        "--allow-host",
        multiple=True,
        type=parsed_by(_host, "HOST"),
        help="Let the ready profiles reach this host: example.org, '*.example.org:8443'. It may be repeated.",
    ),
    click.option(
        "--allow-env",
        multiple=True,
        type=parsed_by(_variable, "NAME"),
        help="Keep this variable, although it looks like a secret. It may be repeated.",
    ),
)


def load_grant(
    capabilities: Sequence[str],
    allow_write: Sequence[str],
    allow_host: Sequence[str],
    allow_env: Sequence[str],
) -> "Grant":
    """From the values of `with_confinement_flags`. If a profile cannot be loaded, say why and exit."""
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
