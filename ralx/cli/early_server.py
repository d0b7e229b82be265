"""Starts a session's server while a `ralx job` command is still loading, so that the two load side by side.

It only guesses at the arguments. A wrong guess starts the server of a session that exists, which then leaves.
"""

import os
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise, takewhile

from ralx_workers import Refused
from ralx_workers.wire.session_folder import SessionFolder

_ALWAYS_ASK = ("start", "restart", "list", "log", "wait", "cancel")


def start_early(argv: Sequence[str]) -> None:
    """`argv` is what follows `job`."""
    words = [part for word in takewhile("--".__ne__, argv) for part in word.split("=", 1)]
    names = [name for flag, name in pairwise(words) if flag == "--session"]
    command = [word for word in words[::2] if word not in ("--session", "--cluster", "--lost-after")][:1]
    with suppress(Refused, RuntimeError):  # The command itself will say what is wrong.
        folder = SessionFolder.named(names[-1] if names else os.environ.get("RALX_SESSION") or "default")
        asks = (
            folder.needs_attention()
            if command == ["notices"]
            else any(map(_ALWAYS_ASK.__contains__, command))
        )
        if asks and folder.exists() and not os.path.lexists(folder.socket):
            from threading import Thread

            from ralx.host.named import keep_server

            def start() -> None:
                with suppress(Refused):
                    keep_server(folder.name).close()

            Thread(target=start, daemon=True).start()
