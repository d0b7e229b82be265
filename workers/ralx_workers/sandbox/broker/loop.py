"""The broker: a thread in the owner of a forker, which answers the calls that the forker's filter holds back.

The owner is an ancestor of the commands, so even Yama lets it read their memory. The thread outlives the
forker, and ends when the last process under the filter has been reaped.
"""

import atexit
import errno
import fcntl
import os
import pickle
import select
import signal
import socket
import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, suppress
from functools import partial
from typing import NamedTuple, TypeAlias

from ralx_workers.sandbox.broker.call import Answer, Call, Verdict, Waiting, failure
from ralx_workers.sandbox.broker.descriptors import hold, release
from ralx_workers.sandbox.linux import capabilities, filters
from ralx_workers.sandbox.linux.base_rules import Abilities, BaseRules
from ralx_workers.sandbox.side_process import SideProcess
from ralx_workers.system import start_thread

_Handler: TypeAlias = Callable[[Call], Answer]

_SET_FLAGS, _SYNC_WAKE_UP = 0x40082104, 1
_PAUSE = 0.02
"""Seconds between two looks at the calls that wait."""
_PATIENCE = 1.0
"""Seconds for the call in hand, when the owner exits."""

_brokers: set["Broker"] = set()


class _Wait(NamedTuple):
    call: Call
    steps: Waiting
    fd: int | None


def start(base_rules: BaseRules, abilities: Abilities, forker: int, fds: Sequence[int]) -> None:
    """The thread takes over `fds`, which `duties.install_filter` gave. It may raise `OSError`."""
    broker = Broker(base_rules, abilities, forker, fds)
    try:
        start_thread(threading.Thread(target=broker.run, name="ralx-broker", daemon=True))
    except OSError:
        broker.close()
        raise


def hand_over() -> None:
    """This process is about to exit. Each broker whose commands still run gets a successor."""
    for broker in _brokers.copy():
        with suppress(OSError):
            broker.hand_over()


atexit.register(hand_over)
os.register_at_fork(after_in_child=_brokers.clear)


class Broker:
    def __init__(self, base_rules: BaseRules, abilities: Abilities, forker: int, fds: Sequence[int]) -> None:
        self._base_rules, self._abilities, self._forker = base_rules, abilities, forker
        self._fds, self._listener = [*map(hold, fds)], fds[0]
        self._answering = threading.Lock()
        _brokers.add(self)
        self._handlers: dict[str, list[_Handler]] = {}
        self._closers: list[Callable[[], None]] = []
        self._waits: list[_Wait] = []

    def run(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        with suppress(OSError):  # From Linux 6.6, caller and broker then hand one core back and forth.
            fcntl.ioctl(self._listener, _SET_FLAGS, _SYNC_WAKE_UP)
        # With root's other capabilities, a `connect` would reach further than the caller's own.
        kept = capabilities.SYS_PTRACE | (capabilities.DAC_OVERRIDE if self._base_rules.tools else 0)
        kept |= capabilities.FOR_METADATA if "metadata" in self._abilities.duties else 0
        with closing(self), capabilities.only(kept):
            self._serve()

    def close(self) -> None:
        """From now on the kernel fails these calls with ENOSYS."""
        with self._answering:
            for wait in self._waits:
                wait.call.close()
            for close in self._closers:
                close()
            while self._fds:
                release(self._fds.pop())
        _brokers.discard(self)

    def hand_over(self) -> None:
        """The lock is never released: nobody else could answer a call that this thread had taken."""
        if not self._answering.acquire(timeout=_PATIENCE) or not self._fds:
            return
        for wait in self._waits:
            wait.call.answer(0, errno.EINTR)
        (hung_up := select.poll()).register(self._listener, 0)
        if not hung_up.poll(0):
            state = pickle.dumps((self._base_rules, self._abilities, self._forker))
            successor = SideProcess("ralx_workers.sandbox.broker.successor", socket.SOCK_SEQPACKET)
            try:
                socket.send_fds(successor.socket, [state], self._fds)
            finally:
                successor.disown()

    def _serve(self) -> None:
        next_look = 0.0
        while True:
            poller = select.poll()
            poller.register(self._listener, select.POLLIN)
            for wait in self._waits:
                if wait.fd is not None:
                    poller.register(wait.fd, select.POLLOUT)
            ready = dict(poller.poll(_PAUSE * 1000 if self._waits else None))
            events = ready.get(self._listener, 0)
            if events & (select.POLLHUP | select.POLLNVAL):
                return
            if is_time := time.monotonic() >= next_look:
                next_look = time.monotonic() + _PAUSE
            with self._answering:
                for wait in [wait for wait in self._waits if is_time or wait.fd in ready]:
                    self._waits.remove(wait)
                    self._advance(wait.call, wait.steps)
                if events & select.POLLIN:
                    with suppress(OSError):  # A signal has taken the caller away.
                        self._advance(Call(self._listener))

    def _advance(self, call: Call, steps: Waiting | None = None) -> None:
        """Whatever goes wrong fails this one call."""
        try:
            answer = steps or self._dispatch(call)
            if isinstance(answer, Generator):
                self._waits.append(_Wait(call, answer, next(answer)))
                return
            result, error = answer, 0
        except StopIteration as end:
            result, error = end.value, 0
        except Exception as fault:
            result, error = 0, getattr(fault, "errno", None) or errno.EIO
        # The caller may go on to close a socket or a terminal, and must find that it held the last copy.
        call.close()
        call.answer(result, error)

    def _dispatch(self, call: Call) -> int | Verdict | Waiting:
        """A duty passes only a call that Landlock will judge."""
        if not self._handlers:
            for names, handler in [*self._load()]:  # If one cannot be loaded, none is kept.
                for name in names:
                    self._handlers.setdefault(name, []).append(handler)
        for handler in self._handlers[call.name]:
            if (answer := handler(call)) is not None:
                return answer
        return Verdict.CONTINUE

    def _load(self) -> Iterator[tuple[Sequence[str], _Handler]]:
        """Many brokers are never asked anything, so the duties are imported at the first call."""
        from ralx_workers.sandbox.broker import metadata, terminals
        from ralx_workers.sandbox.broker.listeners import Listeners
        from ralx_workers.sandbox.broker.shared_memory import SharedMemory
        from ralx_workers.sandbox.broker.sockets import Sockets

        rules, abilities, given = self._base_rules, self._abilities, self._abilities.duties
        writable = (*rules.writable, *(rules.git if abilities.has_mounts else ()), *abilities.private)
        if "terminals" in given:
            yield ["ioctl"], terminals.open_peer
            yield ["open", "openat"], terminals.open_by_name
        if "job_control" in given:
            yield ["ioctl"], terminals.set_foreground
        if "shared_memory" in given:
            memory = SharedMemory()
            self._closers.append(memory.close)
            yield ["open", "openat"], memory.open
            yield ["link", "linkat"], memory.link
            yield ["unlink", "unlinkat"], memory.unlink
        if "sockets" in given:
            listeners = Listeners(self._fds[1], self._forker, is_private=rules.network)
            yield ["connect"], Sockets(listeners, writable, rules.sockets or ()).connect
        if "group_signals" in given:
            yield ["kill"], partial(_signal_own_group, abilities.guarded)
        if "metadata" in given:
            yield filters.METADATA_CALLS, partial(metadata.change, writable)


def _signal_own_group(guarded: tuple[int, ...], call: Call) -> Answer:
    """`kill(0, …)` before Landlock could keep signals in.

    The filter lets nobody join a guarded group, so a caller that is outside them stays outside.
    """
    group = os.getpgid(call.thread)
    if -group in guarded or group == os.getpgrp():
        raise failure(errno.EPERM)
    return Verdict.CONTINUE
