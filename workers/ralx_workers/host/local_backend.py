"""The backend for this machine: a launcher, started again if it dies. Host, on the collector's thread."""

import os
import resource
import socket
import sys
from array import array
from collections.abc import Callable, Sequence
from contextlib import suppress
from signal import SIGCONT, SIGKILL
from typing import TYPE_CHECKING

from ralx_workers import system
from ralx_workers.host import launcher_process
from ralx_workers.host.backend import BackendEvents
from ralx_workers.host.event_loop import EventLoop
from ralx_workers.host.send_buffer import SendBuffer
from ralx_workers.limits import Limits
from ralx_workers.wire import launcher_messages as messages
from ralx_workers.wire.joined_flags import JoinedFlags
from ralx_workers.wire.launcher_messages import from_packet, to_packet
from ralx_workers.wire.pickling import describe_fault

if TYPE_CHECKING:
    from ralx_workers.sandbox.policy import Grant


class LocalBackend:
    def __init__(
        self,
        loop: EventLoop,
        events: BackendEvents,
        flags: JoinedFlags,
        preload: Sequence[str] = (),
        surroundings: bytes = b"",
        on_shared: Callable[[messages.Shared | None], None] | None = None,
        more_path: Sequence[str] = (),
        grant: "Grant" = (),
    ) -> None:
        """`on_shared` is given the answer to each `share`, and None when the launcher dies."""
        self._more_path, self._grant = more_path, grant
        self._lease: messages.Lease | None = None
        self._surroundings = surroundings
        self._on_shared = on_shared or (lambda _: None)
        self._loop = loop
        self._events = events
        self._flags = flags
        self._preload = list(preload)
        self._open_files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        """The soft limit for workers. The host's own may grow."""
        self._launcher: SendBuffer | None = None
        self._has_forked = False
        self._is_second_try = False
        """Whether this launcher stands in for one that died before its first fork."""
        self._starting: dict[int, Limits] = {}
        self._running: dict[int, tuple[int, int]] = {}
        """Each worker's pid, and a time by which its process had started."""

    def warm_up(self) -> None:
        with suppress(OSError):  # The spawn that follows will try again, and say why it cannot.
            self._launch()

    def start(self, id: int, limits: Limits) -> None:
        try:
            self._send(self._launch(), messages.Fork(id, limits.memory, limits.processes))
            self._starting[id] = limits
        except OSError as fault:
            self._loop.post(self._events.failed, id, describe_fault(fault))

    def share(self, name: str) -> None:
        try:
            self._send(self._launch(), messages.Share(name))
        except OSError:
            self._loop.post(self._on_shared, None)

    def set_lease(self, until: float) -> None:
        """From now on the launcher ends, with every worker, unless this is called again by then."""
        self._lease = messages.Lease(until)
        if self._launcher is not None:
            self._send(self._launcher, self._lease)

    @property
    def is_idle(self) -> bool:
        return not (self._starting or self._running)

    def signal(self, id: int, number: int) -> None:
        """The launcher sends it, because only the launcher knows whether the pid is still the worker's."""
        if self._launcher is not None:
            self._send(self._launcher, messages.Signal(id, int(number)))

    def hang_up(self) -> None:
        if self._launcher is not None:
            # A process that the program forked may hold this socket too, so closing it would not be enough.
            self._socket.shutdown(socket.SHUT_RDWR)
            self._launcher.close()
            self._launcher = None
            if not self._has_forked and self._keeper.poll() is None:
                # It may be stuck in an import. The keeper then kills whatever that has started.
                system.kill_trees(
                    {*system.children(self._keeper.pid)} or {self._keeper.pid}, self._keeper.pid
                )
            # The keeper ends only when no worker is left, unless it was killed along with the launcher.
            self._keeper.send_signal(SIGCONT)
            self._keeper.wait()
            for pid, started_by in self._running.values():
                system.kill_stray(pid, started_by)

    def _send(self, launcher: SendBuffer, message: messages.LauncherMessage) -> None:
        launcher.send(to_packet(message))
        self._keeper.send_signal(SIGCONT)  # If both were stopped, the keeper then resumes the launcher.

    def _launch(self) -> SendBuffer:
        if self._launcher is not None:
            return self._launcher
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        settings = messages.Settings(self._preload, (min(self._open_files, hard), hard), self._surroundings)
        self._keeper, self._socket = launcher_process.start(
            settings, self._flags, self._environment(), self._more_path
        )
        self._has_forked, self._why_ended = False, "the launcher ended unexpectedly"
        self._launcher = SendBuffer(self._loop, self._socket, self._read, always_reads=True)
        if self._lease is not None:
            self._send(self._launcher, self._lease)
        return self._launcher

    def _environment(self) -> dict[str, str]:
        """A worker is a fork, so its memory has whatever the launcher was given."""
        if all(layer.secrets is None for layer in self._grant):
            return {**os.environ}
        from ralx_workers.sandbox.secret_variables import without_secrets

        # ralx's own proxy goes out by the user's, whose address may have a password.
        has_proxy = not any(layer.offline or layer.hosts == () for layer in self._grant)
        proxies = {name: url for name, url in os.environ.items() if name.lower().endswith("_proxy")}
        return without_secrets(self._grant, os.environ) | (proxies if has_proxy else {})

    def _read(self) -> None:
        fds = array("i")
        try:
            data, extras, _, _ = self._socket.recvmsg(
                8192, socket.CMSG_SPACE(3 * fds.itemsize), socket.MSG_CMSG_CLOEXEC
            )
        except (BlockingIOError, ConnectionResetError):
            # A reset comes ahead of the messages that are still queued, so it is not yet the end.
            return
        match from_packet(data) if data else None:
            case messages.Forked(id, pid):
                for _, _, raw in extras:
                    fds.frombytes(raw)
                self._forked(id, pid, list(fds))
            case messages.NotForked(0, why):
                self._why_ended = why
            case messages.NotForked(id, why):
                del self._starting[id]
                self._events.failed(id, why)
            case messages.Exceeded(id, why) if id in self._running:
                self._events.exceeded(id, why)
            case messages.Exited(id, code) if self._running.pop(id, None):
                self._events.exited(id, code)
            case messages.Shared() as answer:
                self._on_shared(answer)
            case None:
                self._launcher_died()

    def _forked(self, id: int, pid: int, fds: list[int]) -> None:
        self._has_forked, self._is_second_try = True, False
        del self._starting[id]
        soft = system.make_room_for_files(max(fds) if len(fds) == 3 else sys.maxsize)
        if len(fds) == 3:
            self._running[id] = pid, system.boot_ticks()
            self._events.born(id, pid, fds)
            return
        for fd in fds:
            os.close(fd)
        self._events.failed(
            id, f"too many open files (the limit is {soft}): await some workers, or raise `ulimit -n`"
        )

    def _launcher_died(self) -> None:
        """The launcher and its keeper both hold the socket until they have killed what was left."""
        self.hang_up()
        self._on_shared(None)
        running, starting, why = self._running, self._starting, self._why_ended
        self._running, self._starting = {}, {}
        # One death before the first fork may be a stray signal's doing. Two mean that it cannot start.
        may_retry = not self._is_second_try
        self._is_second_try = may_retry and bool(starting) and not self._has_forked
        for id in running:
            self._events.exited(id, -SIGKILL)
        for id, limits in starting.items():
            # It was sent no task, so a new launcher may safely try again.
            if may_retry:
                self.start(id, limits)
            else:
                self._events.failed(id, why)
