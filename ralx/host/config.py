"""What a session is set up with."""

import os
from typing import Any, NamedTuple

from ralx.library.families import FAMILIES
from ralx.runtime import environment
from ralx.runtime.context import ShellState
from ralx_workers import Rules


class SessionConfig(NamedTuple):
    shell: ShellState
    """What the first run starts from. Its grant confines every run and worker."""
    rules: Rules = Rules()
    events: str | os.PathLike[str] | None = None
    """The file to append the event log to."""
    preload: tuple[str, ...] = FAMILIES
    """Modules that the launcher imports once. A worker imports any other builtins that it needs."""


def starting_shell(**fields: Any) -> ShellState:
    """A shell in this process's directory and environment. It raises `OSError`."""
    try:
        cwd = os.getcwd()
    except FileNotFoundError:
        raise FileNotFoundError(2, "it has been removed", "the working directory") from None
    return ShellState(cwd, environment.seed(os.environ), **fields)
