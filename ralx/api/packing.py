"""Making a task of a call, in the process that submits or spawns it."""

import os
import sys
import threading
from collections.abc import Callable
from functools import cache, partial
from multiprocessing import process
from multiprocessing.connection import Connection
from typing import Any

from ralx.api import forward_logs, settings
from ralx.api.in_worker import PackedCall
from ralx.api.lending import Lender, Serve, Ticket, send_descriptor
from ralx.api.loans import DistantLoans, Loans
from ralx_workers import Refused, SpawnOptions
from ralx_workers.wire.pickling import Pickled, pack


class Packer:
    """An executor or a session has one. Any thread may use it."""

    def __init__(self, initializer: Callable[[], object] | None = None, pack: Callable[..., Pickled] = pack):
        self.lender = Lender()
        self._initializer = initializer
        self._pack = pack
        self._lock = threading.RLock()
        self._initializers: dict[tuple[bool, bool], tuple[Pickled, Loans]] = {}
        """For each kind of task. Each is pickled for the first such task, when a pool would fork."""
        self._tickets: dict[Serve, Ticket] = {}
        self._settings = b""

    def pack(
        self,
        function: object,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        options: SpawnOptions,
        is_confined: bool,
        is_distant: bool,
    ) -> tuple[PackedCall, Loans]:
        """The loans are to be ended with the task. One that `is_distant` may run on another machine."""
        if not callable(function):
            raise TypeError(f"a task must be a callable, not a value of type {type(function).__name__}")
        now = settings.read(
            is_distant=is_distant, **{} if is_confined else self._trusted_settings(is_distant)
        )
        # The tasks in a long queue share one copy.
        now = self._settings = last if (last := self._settings) == now else now
        loans = self._loans(is_confined, is_distant, is_for_one_process=not options.retries)
        initializer = None
        if self._initializer is not None:
            initializer, first = self._packed_initializer(is_confined, is_distant)
            loans.sent = first.sending
        work = self._pickled((function, args, kwargs), "the callable or one of its arguments", loans)
        return PackedCall(work, initializer, now), loans

    def close(self) -> None:
        self._initializers.clear()
        self.lender.close()

    def _loans(self, is_confined: bool, is_distant: bool, *, is_for_one_process: bool) -> Loans:
        if is_distant and not is_confined:
            loans: Loans = DistantLoans()
        else:
            loans = Loans(None if is_confined else self.lender, is_for_one_process=is_for_one_process)
        if self._initializer is not None:
            from ralx.api.initializers import function_of

            loans.shared = getattr(function_of(self._initializer), "__globals__", None)
        return loans

    def _packed_initializer(self, is_confined: bool, is_distant: bool) -> tuple[Pickled, Loans]:
        from ralx.api.initializers import to_send

        with self._lock:
            if (key := (is_confined, is_distant)) not in self._initializers:
                loans = self._loans(is_confined, is_distant, is_for_one_process=False)
                call = to_send(self._initializer)
                pickled = self._pickled(call, "the initializer or one of its arguments", loans)
                self._initializers[key] = pickled, loans
            return self._initializers[key]

    def _pickled(self, value: object, what: str, loans: Loans) -> Pickled:
        try:
            return loans.pickle(partial(self._pack, value, what, None))
        except Refused as refusal:
            raise TypeError(str(refusal)) from refusal.__cause__

    def _trusted_settings(self, is_distant: bool) -> dict[str, object]:
        if is_distant:
            return {"loggers": forward_logs.loggers(None)}
        return {
            "authkey": bytes(process.current_process().authkey),
            "loggers": forward_logs.loggers(partial(self._ticket, forward_logs.serve)),
            "tracker": _tracker() is not None and self._ticket(_serve_tracker),
        }

    def _ticket(self, serve: Serve) -> Ticket:
        return self._tickets.get(serve) or self._tickets.setdefault(serve, self.lender.lend(serve))


def own_packer() -> Packer:
    """For the callables and processes that a task starts."""
    return _packer_of(os.getpid())


@cache
def _packer_of(pid: int) -> Packer:
    return Packer()


def _tracker() -> int | None:
    """The pipe to `multiprocessing`'s resource tracker. We keep no duplicate, as the tracker ends at EOF."""
    tracker = getattr(sys.modules.get("multiprocessing.resource_tracker"), "_resource_tracker", None)
    return getattr(tracker, "_fd", None)


def _serve_tracker(connection: Connection) -> None:
    if (fd := _tracker()) is not None:
        send_descriptor(connection, fd)
