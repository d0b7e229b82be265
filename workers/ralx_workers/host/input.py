"""The pipe or terminal that is one attempt's input, written without ever waiting. Host, on the collector."""

import fcntl
import os
import re
import select
import struct
import termios
from contextlib import suppress
from functools import partial
from selectors import EVENT_WRITE
from time import monotonic

from ralx_workers import system
from ralx_workers.host.event_loop import EventLoop
from ralx_workers.state.input import Input
from ralx_workers.text import ESCAPE_SEQUENCE

_ROWS, _COLUMNS = 50, 200
_INPUT_MODES, _OUTPUT_MODES, _LOCAL_MODES = 0, 1, 3
_CTRL_D = b"\x04"
_CTRL_D_PAUSE = 0.05
_ESCAPES = re.compile(ESCAPE_SEQUENCE.replace(r"[^\x07", r"[^\n\x07").encode())
"""A title that is never closed ends with its line, or it would hide all the output after it."""
_UNFINISHED = re.compile(rb"(?:\x1b(?:\[[0-?]*[ -/]*|[\]PX^_][^\n\x07\x1b]*\x1b?|[ -/]*))\Z")
_LONGEST_ESCAPE = 4096


class InputWriter:
    def __init__(self, loop: EventLoop, input: Input, is_terminal: bool) -> None:
        """Raises `OSError`."""
        self._loop = loop
        self._input = input
        self._is_terminal = is_terminal
        self._next_ctrl_d, self._pause = 0.0, _CTRL_D_PAUSE
        self._use: system.TerminalUse | None = None
        self._fd, self.far_end = os.openpty() if is_terminal else os.pipe()[::-1]
        """The worker's end stays open here too. So no write fails, and a terminal never hangs up."""
        self._output: int | None = None
        try:
            os.set_blocking(self._fd, False)
            if is_terminal:
                _set_up(self.far_end)
                self._output = os.dup(self._fd)
                self._use = system.TerminalUse(self._fd, self.far_end)
        except OSError:
            self.close()
            raise

    def take_output(self) -> int | None:
        """For a terminal, the descriptor on which its output comes. The caller closes it."""
        output, self._output = self._output, None
        return output

    @property
    def collects_lines(self) -> bool:
        with suppress(termios.error):
            return bool(termios.tcgetattr(self._fd)[_LOCAL_MODES] & termios.ICANON)
        return False

    def flush(self) -> None:
        if self._fd < 0:
            return
        unwritten = self._input.unwritten
        try:
            del unwritten[: os.write(self._fd, unwritten) if unwritten else 0]
        except BlockingIOError:
            pass
        except OSError:  # A program has hung its terminal up.
            unwritten.clear()
        if unwritten:
            self._loop.watch(self._fd, self.flush, EVENT_WRITE)
        elif self._input.is_closed and not self._is_terminal:
            self._close_own_end()
        else:
            self._loop.unwatch(self._fd)

    def repeat_end(self) -> float | None:
        """Type Ctrl-D whenever a closed terminal has nothing to read. Returns when to look again.

        One would not do: it ends only one read, and is lost if the program then changes the terminal's mode.
        While nobody uses the terminal the pause doubles. It is not endless, as `tcflush` is not reported.
        """
        if self._use is None or not self._input.is_closed or self._input.unwritten:
            return None
        if (now := monotonic()) >= self._next_ctrl_d:
            self._next_ctrl_d, self._pause = now + self._pause, 2 * self._pause
            self._use.forget()
            self._loop.watch(self._use.fd, partial(self._look_soon, self._use, now))
            (unread := select.poll()).register(self.far_end, select.POLLIN)
            if not unread.poll(0):
                with suppress(OSError):
                    os.write(self._fd, _CTRL_D)
        return self._next_ctrl_d - now

    def _look_soon(self, use: system.TerminalUse, last_look: float) -> None:
        self._loop.unwatch(use.fd)
        self._next_ctrl_d, self._pause = last_look + _CTRL_D_PAUSE, _CTRL_D_PAUSE

    def close(self) -> None:
        if self._use is not None:
            self._loop.unwatch(self._use.fd)
            self._use.close()
        self._close_own_end()
        os.close(self.far_end)
        if (output := self.take_output()) is not None:
            os.close(output)

    def _close_own_end(self) -> None:
        if (fd := self._fd) >= 0:
            self._fd = -1
            self._loop.unwatch(fd)
            os.close(fd)


def _set_up(terminal: int) -> None:
    """With echo, a wait for output could be ended by the very text that was sent."""
    modes = termios.tcgetattr(terminal)
    modes[_INPUT_MODES] &= ~termios.IXON  # Or a Ctrl-S would stop all output.
    modes[_OUTPUT_MODES] &= ~termios.ONLCR
    modes[_LOCAL_MODES] &= ~termios.ECHO
    termios.tcsetattr(terminal, termios.TCSANOW, modes)
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", _ROWS, _COLUMNS, 0, 0))


class PlainText:
    """A terminal's output without its escape sequences, and with LF for CRLF, wherever a read splits them."""

    def __init__(self) -> None:
        self._held = b""

    def feed(self, data: bytes) -> bytes:
        data, self._held = self._held + data, b""
        if unfinished := _UNFINISHED.search(data, max(len(data) - _LONGEST_ESCAPE, 0)):
            data, self._held = data[: unfinished.start()], unfinished[0]
        text = _ESCAPES.sub(b"", data)
        if text.endswith(b"\r"):
            text, self._held = text.rstrip(b"\r"), b"\r" + self._held
        return re.sub(rb"(?<!\r)\r+\n", b"\n", text)
