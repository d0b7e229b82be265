"""Keeps /dev/tty from a model's commands, which would otherwise take the user's keys for a password.

The host gives up its controlling terminal, so nothing that it starts has one. It keeps its descriptors and
its process group, and with them the keyboard, Ctrl-C and the news of a resize.
"""

import fcntl
import os
import signal
import termios

from ralx.cli.process import continue_in_child
from ralx.cli.signals import STOP_SIGNALS

_AWAITED = {*STOP_SIGNALS, signal.SIGCHLD}


def disown_terminal(*, needs_foreground: bool) -> None:
    """The caller must have one thread and no child."""
    try:
        terminal = os.open("/dev/tty", os.O_RDWR)
    except OSError:
        return
    if needs_foreground:
        termios.tcdrain(terminal)  # A job in the background stops here, as later it no longer would.
    if os.getsid(0) == os.getpid():
        # A session's leader cannot let go without hanging the session up, so it leaves the work to a child.
        continue_in_child(_relay_signals, _AWAITED)
    fcntl.ioctl(terminal, termios.TIOCNOTTY)
    os.close(terminal)


def _relay_signals(host: int) -> int:
    """If this process is killed, the kernel sends the host a SIGHUP."""
    while not (ended := os.waitpid(host, os.WNOHANG))[0]:
        heard = signal.sigwaitinfo(_AWAITED)
        # A key's signal has no sender, and has reached the whole group already.
        if heard.si_signo == signal.SIGHUP or (heard.si_signo in STOP_SIGNALS and heard.si_pid):
            os.kill(host, heard.si_signo)
    return ended[1]
