"""Searching a worker's new output as it comes. The process that waits does this, and never the collector."""

import codecs
from typing import Final

from ralx.library.regex_engine import parsed
from ralx_workers import LOG_BYTES, Cancellation, HeadTail, NewOutput

LOOK_BACK: Final = 64 << 10
"""How far before a new part a match may begin. It keeps the search linear in the output."""

_NOT_UTF8: Final = dict.fromkeys(range(0xDC80, 0xDD00), "\x1a")
"""One byte for another, so that offsets hold."""


class OutputSearch:
    def __init__(self, pattern: str, scope: Cancellation) -> None:
        parsed(pattern, "await-output", scope)  # So that an error shows the pattern as it was written.
        self._regex, self._scope = parsed(f"(?m){pattern}", "await-output", scope), scope
        self.begin_at(0)

    def begin_at(self, given: int) -> None:
        """Forget what was fed. The new output starts at this offset in the log."""
        self.given = self.offset = given
        """`offset` is where the next part should start."""
        self._before = HeadTail(LOG_BYTES, LOG_BYTES)
        self._window = b""
        self.unsearched = 0
        """How many bytes the log had dropped before they could be searched."""

    def feed(self, part: NewOutput) -> bool:
        """Whether there is now a match. `offset` is then its end."""
        if lost := part.start - self.offset:
            self.unsearched += lost
            self._before.add(self._window + b"\n[output truncated: %d bytes lost]\n" % lost)
            self._window = b""
        # One byte more is kept, so that `^` and `\b` can tell what came before.
        cut = max(len(self._window) - LOOK_BACK - 1, 0)
        self._before.add(self._window[:cut])
        self._window, self.offset = self._window[cut:] + part.data, part.start + len(part.data)
        start = int(self._before.total > 0 and not lost)
        if not (found := self._regex.find(self._text(part.is_settled), self._scope, most=1, start=start)):
            return False
        self.offset -= len(self._window) - found[1]
        self._window = self._window[: found[1]]
        return True

    def seen(self) -> bytes:
        """All of it or, after a match, as far as that."""
        return self._before.marked() + self._window

    def _text(self, is_whole: bool) -> bytes:
        """The window as valid UTF-8, less a character that has only begun."""
        if self._window.isascii():
            return self._window
        text, _ = codecs.utf_8_decode(self._window, "surrogateescape", is_whole)
        try:
            return text.encode()
        except UnicodeEncodeError:
            return text.translate(_NOT_UTF8).encode()
