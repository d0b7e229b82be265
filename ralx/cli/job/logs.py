"""`ralx job log`. A pipe or a file gets the bytes as they are, and a terminal only text and its colours."""

import codecs
import os
import re
import signal

from ralx.cli.job.target import Target
from ralx.cli.output import end_interrupted_line, write_out
from ralx_workers import ESCAPE_SEQUENCE, Cancellation, Cause, visible

_COLOUR = r"\x1b\[[0-9;:]*m"
_UNFINISHED = r"\x1b(?:\[[0-?]{0,64}|\][^\x07\x1b\n]{0,2048}\x1b?|[ -/]?)\Z"


def show_log(target: Target, name: str, follow: bool) -> int:
    shown = TerminalText() if os.isatty(1) else None

    def write(data: bytes) -> None:
        write_out(data if shown is None else shown.feed(data))

    def leave(*_: object) -> None:
        end_interrupted_line()
        os._exit(Cause.INTERRUPTED.status)

    signal.signal(signal.SIGINT, leave)
    with target.holding(name) as session, Cancellation() as scope:
        session.follow_log(target.find(session, name).id, write, scope, to_its_end=follow)
    if shown is not None:
        write_out(shown.finish())
    return 0


class TerminalText:
    """Keeps colours and the redrawing of a line. It drops other escape sequences, and spells out controls."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._held = ""
        self._colour = ""
        """The sequences since the last reset. Each piece ends with a reset, so Ctrl-C leaves no colour on."""
        self._is_line_open = False

    def feed(self, data: bytes) -> bytes:
        text, self._held = self._held + self._decoder.decode(data), ""
        if unfinished := re.search(_UNFINISHED, text):
            text, self._held = text[: unfinished.start()], unfinished[0]
        pieces = [self._colour]
        for at, part in enumerate(re.split(rf"({_COLOUR}|\x1b\[K|[\n\r\x08])", text)):
            if at % 2 == 0:
                part = visible(re.sub(ESCAPE_SEQUENCE, "", part))
            elif part.endswith("m"):
                is_reset = part in ("\x1b[m", "\x1b[0m")
                self._colour = "" if is_reset else (self._colour if len(self._colour) < 256 else "") + part
            if part and not part.startswith("\x1b"):
                self._is_line_open = part != "\n"
            pieces.append(part)
        return ("".join(pieces) + ("\x1b[m" if self._colour else "")).encode()

    def finish(self) -> bytes:
        return b"\n" if self._is_line_open else b""
