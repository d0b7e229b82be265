"""What a session is set up with."""

import os
from typing import Any, NamedTuple

from ralx.library.families import FAMILIES
from ralx.runtime import environment
from ralx.runtime.context import ShellState
from ralx_workers import Rules


class Attachment(NamedTuple):
    """Which named session a front end attaches to, and what it wants of the jobs that are not its own."""

    name: str
    sees_all: bool = False
    """The observers hear of them too."""
    waits_for_all: bool = False
    """A boundary also waits for those whose front end has left."""


class SessionConfig(NamedTuple):
    shell: ShellState
    """What the first run starts from. Its grant confines every run and worker."""
    rules: Rules = Rules()
    events: str | os.PathLike[str] | None = None
    """The file to append the event log to."""
    preload: tuple[str, ...] = FAMILIES
    """Modules that the launcher imports once. A worker imports any other builtins that it needs."""
    attachment: Attachment | None = None
    """Without one the session is embedded. A server has a `preload` of its own."""


def starting_shell(**fields: Any) -> ShellState:
    """A shell in this process's directory and environment. It raises `OSError`."""
    try:
        cwd = os.getcwd()
    except FileNotFoundError:
        raise FileNotFoundError(2, "it has been removed", "the working directory") from None
    return ShellState(cwd, environment.seed(environment.under(fields.get("grant", ()), os.environ)), **fields)
