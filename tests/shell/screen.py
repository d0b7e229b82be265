"""The real shell on a pseudo-terminal, seen through a terminal emulator.

from shell.screen import Screen

with Screen(tmp_path) as screen:       # tmp_path is HOME and the working directory
    screen.run("echo hi")              # type, press Enter, wait for the next prompt
    screen.send("half a li")           # raw keys
    screen.wait("half a li")           # text, a compiled pattern, or a function of no arguments
"""

import os
import re
import time

import pexpect
import pyte

from harness import RALX
from ralx.ui.reflow import MARKERS

PATIENCE = 40.0
PROMPT = "❯"


def environment(home, **changes):
    """Nothing of the user's own is read or written."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("XDG_", "RAL"))}
    for name in ("NO_COLOR", "COLUMNS", "LINES", *MARKERS):
        kept.pop(name, None)
    places = {"CONFIG": ".config", "STATE": ".local/state", "DATA": ".local/share", "CACHE": ".cache"}
    folders = {f"XDG_{kind}_HOME": f"{home}/{place}" for kind, place in places.items()}
    return {**kept, **folders, "HOME": str(home), "TERM": "xterm-256color", "LANG": "C.UTF-8", **changes}


class _Emulator(pyte.Screen):
    """It keeps the rows that scroll away, as text. pyte's own `HistoryScreen` is several times slower."""

    def reset(self):
        super().reset()
        self.scrollback = []

    def index(self):
        top, bottom = self.margins or (0, self.lines - 1)
        if self.cursor.y == bottom:
            self.scrollback.append(self.row(top))
        super().index()

    def erase_in_display(self, how=0, *args, **kwargs):
        super().erase_in_display(how, *args, **kwargs)
        if how == 3:
            self.scrollback.clear()

    def row(self, y):
        cells = self.buffer[y]
        return "".join([cells[x].data for x in range(min(max(cells, default=0) + 1, self.columns))]).rstrip()

    @property
    def is_mid_frame(self):
        """prompt_toolkit turns wrapping off while it draws, and a terminal may pass on half of a write."""
        return pyte.modes.DECAWM not in self.mode


class Screen:
    def __init__(self, home, *argv, columns=80, rows=24, env=None, prompt=PROMPT, program=RALX):
        self.prompt = prompt
        self.emulator = _Emulator(columns, rows)
        self.raw = bytearray()
        """Every byte that the terminal has received."""
        self._stream = pyte.ByteStream(self.emulator)
        self.child = pexpect.spawn(
            program, list(argv), cwd=home, env=environment(home, **(env or {})), dimensions=(rows, columns)
        )
        self.child.delaybeforesend = self.child.delayafterread = None
        self.child.ptyproc.delayafterclose = 0
        self.emulator.write_process_input = self.send

    def __enter__(self):
        try:
            self.wait_for_prompt()
        except BaseException:
            self.hang_up()
            raise
        return self

    def __exit__(self, *_):
        self.hang_up()
        assert b"internal error" not in self.raw and b"Traceback" not in self.raw, self.text

    @property
    def lines(self):
        """The rows now on the screen."""
        return [self.emulator.row(y) for y in range(self.emulator.lines)]

    @property
    def text(self):
        """The scrollback, and then the screen."""
        return "\n".join([*self.emulator.scrollback, *self.lines]).rstrip()

    @property
    def cursor_line(self):
        return self.emulator.row(self.emulator.cursor.y)

    def send(self, keys):
        self.child.send(keys.encode() if isinstance(keys, str) else keys)

    def enter(self, line):
        """Type a line at the next prompt, and wait only until the shell has taken it."""
        self.wait_for_prompt()
        self.send(line)
        self.wait(
            lambda: "".join(line.split()) in "".join("".join(self.lines).split()) and not self._is_idle()
        )
        self.send("\r")

    def run(self, line):
        self.enter(line)
        self.wait_for_prompt()

    def wait_for_prompt(self):
        """Until the cursor stands after a prompt at which nothing is typed."""
        self.wait(self._is_idle)

    def wait(self, wanted):
        def is_shown():
            if callable(wanted):
                return wanted()
            return wanted.search(self.text) if isinstance(wanted, re.Pattern) else wanted in self.text

        deadline = time.monotonic() + PATIENCE
        while self.emulator.is_mid_frame or not (found := is_shown()):
            assert self._read(deadline), f"the shell ended without showing {wanted!r}:\n{self.text}"
        return found

    def resize(self, columns, rows):
        self.emulator.resize(rows, columns)
        self.child.setwinsize(rows, columns)

    def wait_for_exit(self):
        """The shell's status, once it has ended by itself."""
        deadline = time.monotonic() + PATIENCE
        while self._read(deadline):
            pass
        return self.child.wait()

    def hang_up(self):
        """Close the terminal, as closing its window does, and wait for the shell to end."""
        if not self.child.closed:
            self.child.ptyproc.fileobj.close()
            self.child.ptyproc.flag_eof = False
            self.child.wait()
            self.child.close()

    def _is_idle(self):
        return self.cursor_line.endswith(self.prompt)

    def _read(self, deadline):
        try:
            if (left := deadline - time.monotonic()) <= 0:
                raise pexpect.TIMEOUT("")
            data = self.child.read_nonblocking(65536, left)
        except pexpect.EOF:
            return False
        except pexpect.TIMEOUT:
            raise AssertionError(f"gave up waiting; the screen shows:\n{self.text}") from None
        self.raw += data
        self._stream.feed(data)
        return True
