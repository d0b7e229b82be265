"""A terminal's modes: what a program may leave changed, and how to undo the rest."""

import os
import termios
from typing import Any, TypeAlias

Modes: TypeAlias = list[Any]

_LINE_DISCIPLINE = (
    (0, termios.ICRNL),
    (1, termios.OPOST | termios.ONLCR),
    (3, termios.ICANON | termios.ISIG | termios.ECHO),
)
"""The flags without which a terminal seems broken, by their field in `Modes`."""

_PLAIN_SCREEN = (
    # Leaving the alternate screen restores a saved cursor even if it was not in use, so enter it first.
    b"\x1b[?1049h\x1b[?1049l"
    b"\x1b7\x1b[r\x1b8"  # The whole screen scrolls.
    b"\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1006l\x1b[?1004l\x1b[?2004l"  # No mouse, focus or paste reports.
    b"\x1b[?1l\x1b>"  # Ordinary cursor keys and keypad.
    b"\x1b(B\x1b[0m\x1b[?7h\x1b[?25h"  # Plain text that wraps, and a cursor.
)


def is_reading_keys(fd: int) -> bool:
    """Whether a program such as a pager has taken the terminal out of line mode."""
    return not termios.tcgetattr(fd)[3] & termios.ICANON


def restore(fd: int, before: Modes, *, was_killed: bool, is_deliberate: bool) -> None:
    """Restore the modes if a program was killed or left them broken. A harmless change stays."""
    now = termios.tcgetattr(fd)
    is_broken = any(before[field] & ~now[field] & flags for field, flags in _LINE_DISCIPLINE)
    if was_killed or (is_broken and not is_deliberate):
        termios.tcsetattr(fd, termios.TCSANOW, before)
        if os.environ.get("TERM", "dumb") != "dumb":
            os.write(fd, _PLAIN_SCREEN)
