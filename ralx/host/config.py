"""What a session is set up with."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from ralx.host.preload import RUNTIME_MODULES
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
    preload: tuple[str, ...] = RUNTIME_MODULES
    """Modules that the launcher imports at its start. The rest of the runtime and library come on demand."""
    attachment: Attachment | None = None
    """Without one the session is embedded. A server has a `preload` of its own."""


def starting_shell(**fields: Any) -> ShellState:
    """A shell in this process's directory and environment. It raises `OSError`."""
    try:
        cwd = os.getcwd()
    except FileNotFoundError:
        raise FileNotFoundError(2, "it has been removed", "the working directory") from None
    return ShellState(cwd, environment.seed(environment.under(fields.get("grant", ()), os.environ)), **fields)


def with_variables(shell: ShellState, changes: Mapping[str, str | None]) -> tuple[ShellState, str]:
    """The shell with these set, or removed for None, and a warning if its grant keeps any out."""
    from ralx_workers.sandbox.secret_variables import hidden

    given = {name: value for name, value in changes.items() if value is not None}
    refused = hidden(shell.grant, given)

    def changed(env: Mapping[str, str]) -> dict[str, str]:
        merged = {**env, **{name: value for name, value in changes.items() if name not in refused}}
        return {name: value for name, value in merged.items() if value is not None}

    warning = f"no-secrets keeps out {', '.join(sorted(refused))}; --allow-env NAME lets one in"
    return shell._replace(env=changed(shell.env), env_set=changed(shell.env_set)), warning if refused else ""
