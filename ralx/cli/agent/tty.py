"""Stops a model's commands from opening /dev/tty, where a password prompt would read the user's typing.

The host gives up its controlling terminal, so nothing that it starts has one. It keeps its descriptors and
its process group, so it still gets the keyboard, Ctrl-C and window resizes.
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
        termios.tcdrain(terminal)  # This stops a background process. Later, the kernel would not.
    if os.getsid(0) == os.getpid():
        # A session leader that gives up its terminal hangs up the session, so a child becomes the host.
        continue_in_child(_relay_signals, _AWAITED)
    fcntl.ioctl(terminal, termios.TIOCNOTTY)
    os.close(terminal)


def _relay_signals(host: int) -> int:
    """If this process is killed, the kernel sends the host a SIGHUP."""
    while not (ended := os.waitpid(host, os.WNOHANG))[0]:
        received = signal.sigwaitinfo(_AWAITED)
        # A signal from the keyboard has no sender, and has already reached the whole process group.
        if received.si_signo == signal.SIGHUP or (received.si_signo in STOP_SIGNALS and received.si_pid):
            os.kill(host, received.si_signo)
    return ended[1]
