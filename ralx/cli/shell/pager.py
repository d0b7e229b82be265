"""Shows a worker's log in the user's pager, as text that cannot act on the terminal."""

import os
from contextlib import suppress
from tempfile import TemporaryFile

from ralx.host.session import HostSession
from ralx.runtime.context import Context
from ralx.runtime.errors import Failure
from ralx.runtime.paths import find_program
from ralx.runtime.process.processes import run_process
from ralx.runtime.process.streams import FileSink
from ralx.runtime.terminal.foreground import Foreground
from ralx.ui.console import Console
from ralx_workers import Cancellation, Cancelled, readable

_CANNOT_RUN = (126, 127)


def page(log: bytes, session: HostSession, console: Console) -> None:
    """Without a terminal or a pager, the text is just written. It raises `Failure` or `OSError`.

    The pager is the user's own program, so it runs outside the session's grant.
    """
    lines = log.removesuffix(b"\n").split(b"\n")
    text = "".join(f"{readable(line)}\n" for line in lines).encode()
    # As with git, `less` leaves at once if the text fits the window, and leaves the text on the screen.
    shell = session.shell._replace(
        grant=(), env={"LESS": "FRX", **(session.trusted_env or session.shell.env)}
    )
    with Cancellation() as scope:
        cx = Context(shell, session.port(lambda _: None), scope, None, FileSink(1), FileSink(2))
        pager = shell.env.get("PAGER", "less" if find_program(cx, "less") else "")
        if not (pager and console.can_draw and os.isatty(0) and os.isatty(1)):
            console.write(1, text)
            return
        with TemporaryFile() as file, Foreground(0) as cx.terminal, console.holding():
            file.write(text)
            file.seek(0)
            cx.stdin, cx.terminal.run = file.fileno(), scope
            with suppress(Cancelled):
                code = run_process(cx, "/bin/sh", ["sh", "-c", pager], cx.stdout, cx.stderr)
                if code in _CANNOT_RUN:
                    raise Failure(f"cannot run the pager `{pager}`; set PAGER to another")
            console.fresh_line(marked=False)
