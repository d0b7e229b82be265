"""The launcher: a fresh interpreter with one thread, which forks the workers, signals them and reaps them.

It ends when the host hangs up or dies, and the keeper then sees that no worker is left.
"""

import _socket
import gc
import importlib
import os
import select
import signal
import struct
from contextlib import suppress
from time import monotonic
from typing import TYPE_CHECKING

from ralx_workers import on_demand, system
from ralx_workers.launcher import standard_state
from ralx_workers.launcher.fork import Spares
from ralx_workers.launcher.limit_monitor import LimitMonitor
from ralx_workers.launcher.warm_up import load_offered, rehearse
from ralx_workers.limits import Limits
from ralx_workers.wire import launcher_messages as messages
from ralx_workers.wire.joined_flags import JoinedFlags
from ralx_workers.wire.launcher_messages import from_packet, to_packet
from ralx_workers.wire.pickling import describe_fault
from ralx_workers.wire.surroundings import Surroundings

if TYPE_CHECKING:
    from ralx_workers.launcher.sharing import Sharing


class Launcher:
    def __init__(self, control: _socket.socket, flags: JoinedFlags, host: int, keeper: int) -> None:
        self._control = control
        self._flags = flags
        self._host = host
        self._keeper = keeper
        self._keeper_fd = system.open_process(keeper)
        self._deaths = system.signal_descriptor(signal.SIGCHLD)
        self._wishes, self._for_wishes = os.pipe2(os.O_CLOEXEC | os.O_NONBLOCK)
        """Workers name here what they have imported on demand."""
        self._has_wishes = select.poll()
        self._has_wishes.register(self._wishes, select.POLLIN)
        self._pids: dict[int, int] = {}
        self._ids: dict[int, int] = {}
        self._unkillable: set[int] = set()
        self._broken = ""
        self._lease: float | None = None
        self._orphans = -1
        """A descriptor that lists the keeper's children. Usually the launcher is the only one."""
        self._keeper_status = -1
        self._alone = b"%d " % os.getpid()
        self._monitor = LimitMonitor()
        self._sharing: Sharing | None = None

    def prepare(self, preload: list[str], surroundings: bytes) -> None:
        """A name in `preload` that ends in `*` is not loaded now: modules that begin so load on demand."""
        try:
            if surroundings:
                # The path comes later, so that no file of the user's shadows a module of ours.
                self._surroundings, here = Surroundings.unpack(surroundings), Surroundings.here()
                self._surroundings._replace(path=here.path).enter(here)
            self._orphans = system.open_children(self._keeper)
            self._keeper_status = system.open_status(self._keeper)
            for module in preload:
                if module.endswith("*"):
                    on_demand.offer([module[:-1]])
                else:
                    importlib.import_module(module)
            system.require_pidfd()
            gc.enable()
            rehearse()
        except BaseException as fault:
            self._broken = f"the launcher could not prepare: {describe_fault(fault)}"
        standard_state.before_first_fork()
        private = (*self._watched(), self._wishes, self._orphans, self._keeper_status)
        self._spares = Spares(self._flags, private, system.out_of_reach(self._for_wishes))

    def serve(self) -> None:
        """Return when the host hangs up or dies, the keeper dies, or a lease ends."""
        self._serve()
        self._resume_keeper()

    def _watched(self) -> tuple[int, ...]:
        return self._control.fileno(), self._deaths, self._host, self._keeper_fd

    def _serve(self) -> None:
        events = select.poll()
        for fd in self._watched():
            events.register(fd, select.POLLIN)
        while True:
            if self._monitor.pause() == 0:
                self._enforce_limits()
            pause = self._monitor.pause()
            if self._lease is not None:
                left = self._lease - monotonic()
                if left <= 0 and not select.select([self._control], [], [], 0)[0]:
                    return
                pause = max(0, left if pause is None else min(pause, left))
            ready = dict(events.poll(pause and pause * 1000))
            if self._host in ready or self._keeper_fd in ready:
                return
            if self._deaths in ready:
                # Signals merge, so other children may have ended too. Asking about all of them is slower.
                for pid in (system.signal_sender(self._deaths), -1):
                    self._reap(pid)
            if self._control.fileno() in ready:
                if not (request := self._control.recv(400)):
                    return
                match from_packet(request):
                    case messages.Fork(id) if self._broken:
                        self._tell(messages.NotForked(id, self._broken[:1000]))
                    case messages.Fork() if signal.SIGKILL in system.pending_in(self._keeper_status):
                        return  # The keeper is killed but not yet dead, and a new worker would die with it.
                    case messages.Fork(id, memory, processes):
                        self._fork(id, Limits(None, memory, processes))
                    case messages.Signal(id, number) if id in self._pids:
                        os.kill(self._pids[id], number)
                    case messages.Lease(until):
                        self._lease = until
                    case messages.Share(name):
                        self._tell(self._share(name))

    def _resume_keeper(self) -> None:
        """In case something has stopped it."""
        with suppress(ProcessLookupError):
            system.signal_process(self._keeper_fd, signal.SIGCONT)

    def _tell(self, message: messages.LauncherMessage) -> None:
        self._control.send(to_packet(message))

    def _enforce_limits(self) -> None:
        for pid, why in self._monitor.enforce().items():
            self._tell(messages.Exceeded(self._ids[pid], why))
        # If a worker stops being a subreaper, its orphans leave its tree and would not be counted.
        self._sweep()

    def _sweep(self) -> None:
        if os.pread(self._orphans, 32, 0) != self._alone:
            self._resume_keeper()
            self._unkillable |= system.sweep(self._keeper, {os.getpid(), *self._unkillable})

    def _learn(self) -> None:
        """Not until a worker is wanted: there may be no more, or they may come from a warm launcher."""
        if not self._has_wishes.poll(0):
            return
        if load_offered(os.read(self._wishes, 1 << 16).decode(errors="replace").split()):
            rehearse()
            self._spares.discard()

    def _share(self, name: str) -> messages.Shared:
        # What is loaded from here on is hidden from workers, and must be none of what ralx itself needs.
        load_offered(sorted(on_demand.COMMON))
        from ralx_workers.launcher.sharing import Sharing

        if self._broken:
            return messages.Shared(name, self._broken[:200], [])
        self._sharing = self._sharing or Sharing(self._surroundings)
        return self._sharing.share(name)

    def _fork(self, id: int, limits: Limits) -> None:
        if self._sharing is not None:
            self._sharing.hide()
            self._sharing = None
        self._learn()
        spare = None
        try:
            spare = self._spares.first()
            self._monitor.watch(spare.pid, limits)
            born = to_packet(messages.Forked(id, spare.pid))
            rights = _socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack("3i", *spare.ends)
            self._control.sendmsg([born], [rights])
        except OSError as fault:
            if spare is not None:
                self._monitor.forget(spare.pid)
            self._tell(
                messages.NotForked(id, f"{describe_fault(fault)}: await some workers, or raise the limit")
            )
            return
        self._pids[id], self._ids[spare.pid] = spare.pid, id
        self._spares.replace_first(is_alone=len(self._pids) == 1)

    def _reap(self, pid: int) -> None:
        ended = []
        with suppress(ChildProcessError):
            while (death := os.waitpid(pid, os.WNOHANG))[0]:
                if (id := self._ids.pop(death[0], None)) is not None:
                    del self._pids[id]
                    self._monitor.forget(death[0])
                    ended.append((id, os.waitstatus_to_exitcode(death[1])))
                else:
                    self._spares.forget(death[0])
        if ended:
            self._sweep()
        for id, code in ended:
            self._tell(messages.Exited(id, code))
