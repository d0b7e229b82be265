"""The keeper: the process that the host starts. It forks the launcher, and then only reaps.

Whatever a dead worker leaves behind falls to the keeper, where the launcher finds it without looking through
its own thousand children. If either of the two is killed, the other kills every worker.
"""

import _socket
import os
import resource
import select
import signal
import sys
from collections.abc import Callable
from typing import NoReturn

from ralx_workers import on_demand, system
from ralx_workers.launcher import standard_state
from ralx_workers.launcher.main import Launcher
from ralx_workers.launcher.warm_up import load_ctypes, with_room_for_frames
from ralx_workers.wire.joined_flags import JoinedFlags
from ralx_workers.wire.launcher_messages import NotForked, Settings, from_packet, to_packet
from ralx_workers.wire.pickling import describe_fault


def _ignore(number: int, frame: object) -> None:
    """Unlike SIG_IGN, a handler that does nothing is not passed on to the commands of a worker."""


def _reset_signals() -> None:
    """Undo whatever the host ignored. Block all, so that a stray signal ends no keeper, launcher or spare."""
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        quiet = number in (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGURG)
        signal.signal(number, _ignore if quiet else signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, signal.valid_signals())


def _keep(launcher: int, host: int) -> None:
    """Reap orphans until the launcher ends, or the host does: a launcher that is in an import cannot tell.

    A stopped launcher would stall the session, so resume it.
    """
    events = select.poll()
    for fd in (host, deaths := system.signal_descriptor(signal.SIGCHLD)):
        events.register(fd, select.POLLIN)
    while True:
        pid, status = os.waitpid(-1, os.WUNTRACED | os.WNOHANG)
        if pid == launcher:
            if not os.WIFSTOPPED(status):
                return
            os.kill(launcher, signal.SIGCONT)
        elif not pid:
            if host in dict(events.poll()):
                return
            system.signal_sender(deaths)


def _attach_out_of_reach(shared: int) -> JoinedFlags:
    """`mmap` keeps a duplicate that it does not need, at the lowest free number. That is made of no use."""
    shared, useless = system.out_of_reach(shared), os.open(os.devnull, os.O_PATH)
    os.close(lowest := os.dup(useless))
    (flags := JoinedFlags()).attach(shared)
    os.dup2(useless, lowest, inheritable=False)
    os.close(useless)
    return flags


def _end_after(work: Callable[[], None], control: _socket.socket) -> NoReturn:
    try:
        with_room_for_frames(work)
    except Exception as fault:
        control.send(to_packet(NotForked(0, describe_fault(fault)[:1000])))
    finally:
        try:
            system.become_subreaper()
            system.sweep(os.getpid())
        finally:
            os._exit(0)


def main() -> NoReturn:
    """Standard input is the socket to the host, whose first message brings the settings."""
    control = _socket.socket(fileno=os.dup(0))
    os.dup2(empty := os.open(os.devnull, os.O_RDONLY), 0)
    os.close(empty)
    packet, (shared, host) = system.receive(control, 1 << 16)
    settings = from_packet(packet)
    assert isinstance(settings, Settings)
    resource.setrlimit(resource.RLIMIT_NOFILE, settings.open_files)
    system.fit_to_stack()
    del sys.argv[1:]
    load_ctypes()
    system.unblock_signals()  # So that workers find this call ready.
    _reset_signals()
    keeper = os.getpid()
    system.note_host(os.getppid())
    sys.meta_path.insert(0, on_demand.Finder)
    standard_state.withhold_hooks()

    def begin() -> None:
        system.become_subreaper()
        if pid := os.fork():
            _keep(pid, host)
            return
        flags = _attach_out_of_reach(shared)
        launcher = Launcher(control, flags, host, keeper)
        launcher.prepare(settings.preload, settings.surroundings)
        launcher.serve()

    _end_after(begin, control)
