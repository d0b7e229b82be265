"""One host's workers on this machine: a launcher of ours, and the messages that drive it (D20).

It has a thread of its own in the Dask worker. The launcher holds the lease, so the workers end on time even
if that whole process is stopped.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from math import inf
from signal import SIGCONT, SIGKILL, SIGTERM
from time import monotonic
from typing import Any, Literal, TypeAlias

from ralx_workers.cancellation import Cause
from ralx_workers.host.event_loop import EventLoop
from ralx_workers.host.local_backend import LocalBackend
from ralx_workers.host.tunnel import Tunnel, Windows
from ralx_workers.limits import Limits
from ralx_workers.machine.relay_comm import RelayComm
from ralx_workers.system import report_exception
from ralx_workers.wire import cluster_messages as messages
from ralx_workers.wire.joined_flags import JoinedFlags

Order: TypeAlias = Literal["leave the slot", "take a slot", "end", "end unanswered"]
"""For the thread of a Dask task."""


@dataclass
class _Run:
    order: Callable[[Order], None]
    grant: messages.Grant | None = None
    tunnel: Tunnel | None = None
    deadline: float = inf
    """Its ceiling and then, once it is told to stop, the end of its grace."""
    is_stopping: bool = False
    slots_awaited: int = 0
    held_until: float = inf
    """When it gets its answer even with no slot."""


class HostLink:
    def __init__(
        self, worker: Any, name: str, relay: str, lost_after: float, on_end: Callable[[], None]
    ) -> None:
        """After `on_end` has returned, no `claim` may come."""
        self._lost_after = lost_after
        self._on_end = on_end
        self._loop = EventLoop(self._between, self._fail)
        self._flags = JoinedFlags()
        self._windows = Windows()
        self._backend: LocalBackend | None = None
        self._runs: dict[int, _Run] = {}
        self._numbers = count(1)
        self._unsent: list[messages.ClusterMessage] = [messages.Hello(name, worker.id)]
        self._grace = self._next_ping = 0.0
        self._lease = monotonic() + messages.LEASE * lost_after
        self._is_ended = False
        self._comm = RelayComm(
            worker,
            relay,
            lambda batch: self._loop.post(self._receive, batch),
            lambda: self._loop.post(self._end),
        )
        self._loop.start()

    # For the threads of Dask tasks

    def claim(self, ticket: int, order: Callable[[Order], None]) -> int:
        self._runs[number := next(self._numbers)] = _Run(order)
        self._loop.post(self._send, messages.Claim(number, ticket))
        return number

    def seated(self, number: int) -> None:
        self._loop.post(self._seated, number)

    # The launcher's events

    def born(self, id: int, pid: int, fds: list[int]) -> None:
        run = self._runs[id]
        assert run.grant is not None
        self._flags.reset(run.grant.slot)
        run.deadline = monotonic() + (run.grant.ceiling or inf)
        run.tunnel = Tunnel(
            self._loop, id, self._send, dict(enumerate(fds)), {0: os.dup(fds[0])}, self._windows
        )
        self._send(messages.Forked(id, pid))

    def failed(self, id: int, why: str) -> None:
        self._send(messages.NotForked(id, why))
        self._runs.pop(id).order("end")

    def exceeded(self, id: int, why: str) -> None:
        self._send(messages.Exceeded(id, why))

    def exited(self, id: int, code: int) -> None:
        if monotonic() >= self._lease:
            return  # The launcher has ended it for that, and so it is lost.
        run = self._runs.pop(id)
        assert run.tunnel is not None
        run.tunnel.read_to_end()
        run.tunnel.close()
        self._send(messages.Exited(id, code))
        run.order("end")

    # The rest, which also runs on the loop

    def _send(self, message: messages.ClusterMessage) -> None:
        self._unsent.append(message)

    def _receive(self, batch: bytes) -> None:
        for message in messages.from_batch(batch) if monotonic() < self._lease and not self._is_ended else ():
            match message:
                case messages.Welcome(preload, path, grace):
                    self._grace = grace
                    self._backend = LocalBackend(self._loop, self, self._flags, preload, more_path=path)
                    self._backend.set_lease(self._lease)
                case messages.Ping(sent) if self._backend:
                    self._lease = sent + messages.LEASE * self._lost_after
                    self._backend.set_lease(self._lease)
                case _ if run := self._runs.get(getattr(message, "run", 0)):
                    self._handle(run, message)

    def _handle(self, run: _Run, message: messages.ClusterMessage) -> None:
        assert self._backend is not None
        match message:
            case messages.Grant(number, _, _, memory, processes):
                run.grant = message
                self._backend.start(number, Limits(None, memory, processes))
            case messages.Deny(number):
                self._runs.pop(number).order("end")
            case messages.Signal(number, signal, cause):
                if signal == SIGTERM:
                    self._stop(number, run, Cause(cause))
                else:
                    self._backend.signal(number, signal)
            case messages.Waiting(_, True):
                run.order("leave the slot")
            case messages.Waiting(_, _, patience) if run.tunnel:
                # The answer that ends its wait is next. One that must stop gets it with no slot.
                run.slots_awaited, run.held_until = run.slots_awaited + 1, monotonic() + patience
                run.tunnel.hold(0, not run.is_stopping)
                run.order("take a slot")
            case messages.Carry() | messages.Carried() if run.tunnel:
                run.tunnel.handle(message)

    def _seated(self, number: int) -> None:
        if (run := self._runs.get(number)) and run.tunnel:
            run.slots_awaited -= 1
            if not run.slots_awaited:
                run.tunnel.hold(0, False)

    def _stop(self, number: int, run: _Run, cause: Cause) -> None:
        """Only once, though both the host and this machine watch the ceiling."""
        assert self._backend and run.grant and run.tunnel
        if not run.is_stopping:
            run.is_stopping, run.deadline = True, monotonic() + self._grace
            self._flags.set_cause(run.grant.slot, cause)
            self._backend.signal(number, SIGTERM)
            self._backend.signal(number, SIGCONT)
            run.tunnel.hold(0, False)

    def _between(self) -> float | None:
        if (now := monotonic()) >= self._lease:
            self._end()
        if self._is_ended:
            return None
        runs = self._runs.copy()
        for number, run in runs.items():
            if run.held_until <= now and run.tunnel:
                run.held_until = inf
                run.tunnel.hold(0, False)
            if run.deadline <= now and run.is_stopping and self._backend:
                run.deadline = inf
                self._backend.signal(number, SIGKILL)
            elif run.deadline <= now:
                self._send(messages.TimedOut(number))
                self._stop(number, run, Cause.TIMED_OUT)
        if now >= self._next_ping:
            self._next_ping = now + messages.PING * self._lost_after
            self._send(messages.Ping(now))
        if self._unsent:
            self._comm.send(messages.to_batch(self._unsent))
            self._unsent = []
        deadlines = (min(run.deadline, run.held_until) for run in runs.values())
        return min(self._next_ping, self._lease, *deadlines) - now

    def _end(self) -> None:
        if self._is_ended:
            return
        self._is_ended = True
        self._on_end()
        try:
            if self._backend is not None:
                self._backend.hang_up()
        finally:
            self._comm.close()
            while self._runs:
                run = self._runs.popitem()[1]
                run.order("end" if run.grant else "end unanswered")
                if run.tunnel is not None:
                    run.tunnel.close()
            self._flags.close()
            self._loop.stop()

    def _fail(self, _: BaseException) -> None:
        report_exception()
        self._end()
