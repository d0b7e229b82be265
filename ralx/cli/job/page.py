"""The display of the `ralx job` commands."""

from ralx.cli.output import write_out
from ralx.ui.terminal import Terminal


class Page(Terminal):
    """It writes to stdout, and exits if that fails, so that what was not shown stays due."""

    def __init__(self) -> None:
        super().__init__(fd=1)

    def write_bytes(self, fd: int, data: bytes) -> None:
        write_out(data)
