"""The flags that set a session up, shared by every front end."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import click

from ralx.cli.shared_flags import DURATION, SIZE, UNCONFINED, load_grant, together, with_confinement_flags
from ralx.host.cluster import cluster_at
from ralx.host.config import Attachment, SessionConfig, starting_shell, with_variables
from ralx.host.dispatch import Observer
from ralx.host.display import Display
from ralx.host.preload import RUNTIME_MODULES
from ralx.host.session import HostSession
from ralx.runtime.context import RECURSION_LIMIT
from ralx.ui.terminal import Terminal
from ralx_workers import CEILING, LOST_AFTER, Cluster, Limits, Rules


class SessionFlags(NamedTuple):
    """One field for each option of this module, under the name that click gives it."""

    events: str | None
    ceiling: float | None
    max_workers: int | None
    memory: int | None
    max_processes: int | None
    capabilities: tuple[str, ...]
    allow_write: tuple[str, ...]
    allow_host: tuple[str, ...]
    allow_env: tuple[str, ...]
    verbose: bool
    session: str | None
    """This and the rest are from options that not every command has, and are then None."""
    cluster: str | None
    lost_after: float | None
    env_file: tuple[str, ...] | None
    recursion_limit: int | None

    def confined_by_default(self) -> "SessionFlags":
        """Use the `workspace` profile unless the user chose. If it cannot be enforced, say so and exit."""
        if self.capabilities:
            return self
        from ralx_workers.sandbox.linux import landlock
        from ralx_workers.sandbox.policy import Unenforceable

        try:
            landlock.abi()
        except Unenforceable as why:
            Terminal().warn(
                f"cannot enforce the workspace profile: {why}; "
                f"to run commands with your full authority, pass --capabilities {UNCONFINED}"
            )
            raise click.exceptions.Exit(2) from None
        return self._replace(capabilities=("workspace",))

    def confinement(self) -> str:
        """The profiles and what widens them, in the words of the command line."""
        allowed = {"write": self.allow_write, "host": self.allow_host, "env": self.allow_env}
        flags = " ".join(f"--allow-{kind} {value}" for kind, values in allowed.items() for value in values)
        return ", ".join(self.capabilities) + (f", with {flags}" if flags else "")

    def chosen_cluster(self) -> Cluster | None:
        """Raises `OSError`."""
        lost_after = self.lost_after or LOST_AFTER
        return cluster_at(self.cluster, lost_after, RUNTIME_MODULES) if self.cluster else None

    def open(
        self,
        display: Display,
        observers: Sequence[Observer] = (),
        history: int = 0,
        sees_all: bool = False,
        **shell: Any,
    ) -> HostSession:
        """Open a session with these flags and these fields of its shell. If that fails, say why and exit."""
        attachment = None if self.session is None else Attachment(self.session, sees_all)
        try:
            if grant := load_grant(self.capabilities, self.allow_write, self.allow_host, self.allow_env):
                shell["grant"] = grant
            limits = Limits(self.ceiling or CEILING, self.memory, self.max_processes)
            rules = Rules(limits, self.max_workers, binds_services=self.ceiling is not None, history=history)
            rules = rules._replace(cluster=self.chosen_cluster())
            start = starting_shell(recursion_limit=self.recursion_limit or RECURSION_LIMIT, **shell)
            if self.env_file:
                from ralx.cli.env_file import read_env_files

                start, refusal = with_variables(start, read_env_files(self.env_file, grant))
                if refusal:
                    Terminal().warn(f"--env-file: {refusal}")
            config = SessionConfig(start, rules, self.events, attachment=attachment)
            return HostSession(display, config, observers)
        except OSError as error:
            Terminal().warn(f"cannot open {error.filename or 'the working directory'}: {error.strerror}")
            raise click.exceptions.Exit(1) from None


_with_options = together(
    click.option("--events", metavar="FILE", help="Append the event log, as JSON Lines, to FILE."),
    click.option(
        "--ceiling",
        type=DURATION,
        help="How long a worker may live: 90s, 10m, 1h. By default an hour, and a service for ever.",
    ),
    click.option("--max-workers", type=click.IntRange(1), metavar="N", help="Allow at most N live workers."),
    click.option("--memory", type=SIZE, help="Kill a worker whose tree uses more: 512M, 2G."),
    click.option(
        "--max-processes",
        type=click.IntRange(1, 1 << 22),
        metavar="N",
        help="Kill a worker whose tree, itself included, has more than N processes.",
    ),
    with_confinement_flags,
    click.option(
        "--verbose", is_flag=True, help="Also show each command that runs and each file redirected."
    ),
)

with_session_name = click.option(
    "--session",
    metavar="NAME",
    help="Attach to this named session, whose jobs go on after ralx has left. See `ralx job`.",
)

with_env_file = click.option(
    "--env-file",
    multiple=True,
    metavar="FILE",
    help="Set the variables of this .env file. It may be repeated.",
)

with_recursion_limit = click.option(
    "--recursion-limit",
    type=click.IntRange(1),
    metavar="N",
    help=f"How deep calls may nest (default {RECURSION_LIMIT}).",
)


def with_session_flags(command: Callable[..., int]) -> Any:
    """Give a click command the usual flags. It gets them, with any of the others, as `session_flags`."""

    @functools.wraps(command)
    def gathered(**given: Any) -> int:
        flags = SessionFlags(*(given.pop(name, None) for name in SessionFlags._fields))
        return command(session_flags=flags, **given)

    return _with_options(gathered)
