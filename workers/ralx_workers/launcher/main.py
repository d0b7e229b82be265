"""The launcher: a fresh, one-threaded interpreter that forks the workers, signals them and reaps them.

It runs under a keeper, a subreaper that does nothing else. Whatever a dead worker leaves behind falls to the
keeper, where the launcher finds it without looking through its own thousand children. If either of the two
is killed, the other kills every worker; so does the launcher when the host dies.

    host to launcher: fork ID LIMITS, signal ID NUMBER
    launcher to host: born ID PID (with the pipe, stdout and stderr), failed ID WHY,
                      exceeded ID WHY, exited ID CODE
"""

import gc
import importlib
import marshal
import os
import resource
import select
import signal
import socket
import sys
from array import array
from contextlib import suppress
from typing import NoReturn

from ralx_workers import system as linux
from ralx_workers.launcher.fork import Spare, WorkerProcess
from ralx_workers.launcher.limit_monitor import LimitMonitor
from ralx_workers.launcher.warm_up import postponed
from ralx_workers.limits import Limits
from ralx_workers.wire.joined_flags import JoinedFlags
from ralx_workers.wire.pickling import describe
from ralx_workers.worker.main import rehearse


class _Launcher:
    def __init__(self, control: socket.socket, flags: JoinedFlags, host: int, keeper: int) -> None:
        self._control = control
        self._flags = flags
        self._host = host
        self._keeper = keeper
        self._keeper_fd = os.pidfd_open(keeper)
        self._deaths = linux.signal_descriptor(signal.SIGCHLD)
        self._pids: dict[int, int] = {}
        self._ids: dict[int, int] = {}
        self._unkillable: set[int] = set()
        self._broken = ""
        self._orphans = -1
        """The list of the keeper's children, which is mostly this process alone."""
        self._alone = b"%d " % os.getpid()
        self._spare: Spare | None = None
        self._monitor = LimitMonitor()

    def prepare(self, preload: list[str]) -> None:
        try:
            self._orphans = linux.open_children(self._keeper)
            with postponed("uuid"):
                importlib.import_module("cloudpickle")
            for module in preload:
                importlib.import_module(module)
            rehearse()
        except BaseException as fault:
            self._broken = f"the launcher could not prepare: {describe(fault)}"
        private = self._control.fileno(), self._deaths, self._host, self._keeper_fd, self._orphans
        self._process = WorkerProcess(self._flags, private)
        # Garbage collection would otherwise write to every object that a worker shares with its launcher.
        gc.freeze()

    def serve(self) -> None:
        """Return when the host hangs up or dies, or the keeper dies."""
        events = select.poll()
        for fd in (self._control.fileno(), self._deaths, self._host, self._keeper_fd):
            events.register(fd, select.POLLIN)
        while True:
            if self._monitor.pause() == 0:
                self._enforce_limits()
            pause = self._monitor.pause()
            ready = dict(events.poll(pause and pause * 1000))
            if self._host in ready or self._keeper_fd in ready:
                return
            if self._deaths in ready:
                # Signals merge, so any child may have ended too. But to ask after them all takes a while.
                for pid in (linux.signal_sender(self._deaths), -1):
                    self._reap(pid)
            if self._control.fileno() in ready:
                if not (request := self._control.recv(256)):
                    return
                match marshal.loads(request):
                    case ("fork", id, limits):
                        self._fork(id, Limits(*limits))
                    case ("signal", id, number) if id in self._pids:
                        os.kill(self._pids[id], number)

    def _tell(self, *message: int | str) -> None:
        self._control.send(marshal.dumps(message))

    def _enforce_limits(self) -> None:
        for pid, why in self._monitor.enforce().items():
            self._tell("exceeded", self._ids[pid], why)
        # A worker that stops being a subreaper sheds its orphans, which would then go uncounted.
        self._sweep()

    def _sweep(self) -> None:
        if os.pread(self._orphans, 32, 0) != self._alone:
            self._unkillable |= linux.sweep(self._keeper, {os.getpid(), *self._unkillable})

    def _fork(self, id: int, limits: Limits) -> None:
        if self._broken:
            self._tell("failed", id, self._broken[:1000])
            return
        try:
            spare = self._spare = self._spare or self._process.fork()
            self._monitor.watch(spare.pid, limits)
            born = marshal.dumps(("born", id, spare.pid))
            self._control.sendmsg([born], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array("i", spare.ends))])
        except OSError as fault:
            if self._spare is not None:
                self._monitor.forget(self._spare.pid)
            hint = "await some workers, or raise the limit on processes or open files"
            self._tell("failed", id, f"no process could be made ({fault.strerror}): {hint}")
            return
        self._pids[id], self._ids[spare.pid] = spare.pid, id
        self._spare = None
        spare.close()
        with suppress(OSError):
            self._spare = self._process.fork()

    def _reap(self, pid: int) -> None:
        ended = []
        with suppress(ChildProcessError):
            while (death := os.waitpid(pid, os.WNOHANG))[0]:
                if (id := self._ids.pop(death[0], None)) is not None:
                    del self._pids[id]
                    self._monitor.forget(death[0])
                    ended.append((id, os.waitstatus_to_exitcode(death[1])))
                elif self._spare is not None and self._spare.pid == death[0]:
                    self._spare.close()
                    self._spare = None
        if ended:
            self._sweep()
        for id, code in ended:
            self._tell("exited", id, code)


def _ignore(number: int, frame: object) -> None:
    """Unlike SIG_IGN, a handler that does nothing is not passed on to the commands of a worker."""


def _reset_signals() -> None:
    """Undo whatever the host ignored or blocked. A worker unblocks SIGTERM once it can act on it."""
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        quiet = number in (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGURG)
        signal.signal(number, _ignore if quiet else signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, {signal.SIGCHLD, signal.SIGTERM})


def _keep(launcher: int) -> None:
    """Reap orphans until the launcher ends. A stopped launcher would stall the session, so resume it."""
    while True:
        pid, status = os.waitpid(-1, os.WUNTRACED)
        if pid == launcher:
            if not os.WIFSTOPPED(status):
                return
            os.kill(launcher, signal.SIGCONT)


def main() -> NoReturn:
    """Standard input is the socket to the host, whose first message brings the settings."""
    control = socket.socket(fileno=os.dup(0))
    os.dup2(empty := os.open(os.devnull, os.O_RDONLY), 0)
    os.close(empty)
    settings, (shared, host), _, _ = socket.recv_fds(control, 1 << 16, 2)
    os.set_inheritable(shared, False)
    preload, descriptors = marshal.loads(settings)
    resource.setrlimit(resource.RLIMIT_NOFILE, descriptors)
    sys.setrecursionlimit(10_000)
    del sys.argv[1:]
    _reset_signals()
    linux.become_subreaper()
    keeper = os.getpid()
    try:
        if pid := os.fork():
            _keep(pid)
        else:
            flags = JoinedFlags()
            flags.attach(shared)
            launcher = _Launcher(control, flags, host, keeper)
            launcher.prepare(preload)
            launcher.serve()
    finally:
        try:
            linux.become_subreaper()
            linux.sweep(os.getpid())
        finally:
            os._exit(0)
