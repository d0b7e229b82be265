"""`ralx log`: an event log shown again, or drawn as a timeline."""

import shutil
import signal
import time
from collections.abc import Iterable

import click

from ralx.cli.output import write_out
from ralx.host.dispatch import Entered
from ralx.host.display import BoundaryTurn
from ralx.host.log import files, reader
from ralx.host.log.history import histories
from ralx.ui.console import Console
from ralx.ui.layout import lines_of, visible
from ralx.ui.terminal import Terminal
from ralx.ui.timeline import FOLDED_ABOVE, timeline


class _Replay(Console):
    """The shell's display, except that a failed write is an error."""

    def write_bytes(self, fd: int, data: bytes) -> None:
        write_out(data)

    def heading(self, opened: float) -> None:
        self.paint([[("muted", time.strftime("── session of %Y-%m-%d %H:%M:%S", time.localtime(opened)))]])


@click.command()
@click.option(
    "--timeline", "as_timeline", is_flag=True, help="Draw when each worker waited and ran, and how it ended."
)
@click.option(
    "--verbose",
    is_flag=True,
    help=f"Also show commands and redirects. In a timeline of over {FOLDED_ABOVE} workers, give each a row.",
)
@click.argument("file", required=False)
def log(file: str | None, as_timeline: bool, verbose: bool) -> int:
    """Show a session's entries, notices and cards again, from its event log.

    Without FILE, that of the shell that this runs in, or else the latest shell's. - is standard input.
    """
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    complain = Terminal().warn
    if (path := files.latest() if file is None else file) is None:
        complain(f"there is no log in {files.folder()} yet; name a file that --events wrote")
        return 1
    damaged: list[int] = []
    try:
        with open(0 if path == "-" else path, "rb") as stream:
            records, page = reader.records(stream, damaged.append), _Replay(verbose=verbose, fd=1)
            if as_timeline:
                for history in histories(records):
                    page.heading(history.opened)
                    page.paint(timeline(history, shutil.get_terminal_size().columns, fold=not verbose))
            else:
                _show_again(reader.shown(records), page)
    except OSError as error:
        complain(f"cannot read {path}: {error.strerror}")
        return 1
    except reader.Unreadable as error:
        complain(f"{path} {error}")
        return 1
    if damaged:
        more = f" and {len(damaged) - 1} more" if damaged[1:] else ""
        complain(f"{path}: passed over line {damaged[0]}{more}, torn or damaged")
    return 0


def _show_again(things: Iterable[reader.Shown], page: _Replay) -> None:
    for thing in things:
        match thing:
            case reader.Opened(opened):
                page.heading(opened)
            case Entered(text):
                first, *others = lines_of([("strong", text)])
                page.paint(
                    [
                        [("path", "\N{HEAVY RIGHT-POINTING ANGLE QUOTATION MARK ORNAMENT} "), *first],
                        *[[("muted", "… "), *line] for line in others],
                    ]
                )
            case reader.Unshown(worker, why):
                whose = "the foreground" if worker is None else f"worker {worker}"
                page.paint([[("muted", f"[not shown, from {whose}: {visible(why)}]")]])
            case BoundaryTurn():
                page.announce(thing)
            case _:
                page.show(thing)
