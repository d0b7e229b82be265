"""What a worker takes of its spawner's shell when one of the two is on a cluster's machine.

Only what the script has set goes between machines. The rest of the host's environment waits in the host.
"""

import marshal
import os
from collections.abc import Mapping

from ralx.runtime import environment
from ralx.runtime.context import Context, ShellState
from ralx_workers import Port, SpawnOptions


def departing(cx: Context, options: SpawnOptions) -> tuple[ShellState, SpawnOptions]:
    """The shell to put in a task, and the options to spawn it with. An empty `env` is for `arrived`."""
    is_remote = cx.port.has_cluster and not options.stays_here
    if not (is_remote or cx.is_remote):
        return cx.shell(), options
    if not cx.is_remote:
        options = leaving_behind(cx.env, options)
    return cx.shell()._replace(env={}, is_remote=is_remote), options


def leaving_behind(env: Mapping[str, str], options: SpawnOptions) -> SpawnOptions:
    return options._replace(host_environment=marshal.dumps(dict(env)))


def arrived(shell: ShellState, port: Port) -> ShellState:
    if shell.env or isinstance(shell.env, environment.Exact):
        return shell
    if left := port.host_environment:
        return shell._replace(env={**marshal.loads(left), **shell.env_set})
    if any(layer.secrets is not None for layer in shell.grant):
        from ralx_workers.sandbox.secret_files import with_this_machines

        shell = shell._replace(grant=with_this_machines(shell.grant))
    return shell._replace(
        env={**environment.seed(environment.under(shell.grant, os.environ)), **shell.env_set}
    )
