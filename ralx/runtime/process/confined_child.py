"""Starting a command under a grant. Only a script that uses a grant loads this."""

import os

from ralx.runtime.context import Context
from ralx.runtime.errors import not_runnable
from ralx.runtime.process import orphans
from ralx_workers.sandbox import caches, placeholders
from ralx_workers.sandbox.forker import client
from ralx_workers.sandbox.policy import Unenforceable

orphans.helper_closers.append(client.close)
orphans.after_helpers.add(placeholders.release)


class ConfinedCommand:
    """The forker starts it, but as a child of this process."""

    def __init__(
        self,
        cx: Context,
        path: str,
        argv: list[str],
        env: dict[str, str],
        stdout: int,
        stderr: int,
        group: int | None,
    ) -> None:
        env = env | caches.variables(cx.grant, env)
        stdin = os.open(os.devnull, os.O_RDWR) if cx.stdin is None else cx.stdin
        try:
            with placeholders.held(cx.grant):
                self.pid = client.start(
                    client.CommandRequest(cx.grant, path, argv, env, cx.cwd, group), (stdin, stdout, stderr)
                )
        except Unenforceable as error:
            raise not_runnable(
                f"{argv[0]}: not started, because the grant cannot be enforced: {error}",
                "`ralx doctor` shows what this machine can enforce",
            ) from None
        finally:
            if cx.stdin is None:
                os.close(stdin)

    def wait(self) -> int:
        return os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
