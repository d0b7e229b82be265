"""Passes batches between a host and its machines, since only the scheduler is reachable by both. Scheduler.

The scheduler is sent this file's text, so it needs neither ralx nor the host's Python. It reads no batch.
"""

import time
from contextlib import suppress
from itertools import count
from typing import Any

from distributed import SchedulerPlugin
from distributed.comm import CommClosedError
from distributed.core import Status

_STRAGGLERS = 5.0
"""For so long a machine may yet connect for a host that has left. Dask would log an unknown operation."""


class Relay(SchedulerPlugin):  # type: ignore[misc]
    """For one host, until its connection ends. `name` is also the operation by which both sides connect."""

    def __init__(self, scheduler: Any, name: str, silence: float) -> None:
        self.name = name
        self._scheduler = scheduler
        self._silence = silence
        self._host: Any = None
        self._machines: dict[int, Any] = {}
        self._numbers = count(1)
        self._told: object = None
        self._is_ended = False
        scheduler.handlers[name] = self._serve
        scheduler.add_plugin(self, name=name)

    async def add_worker(self, scheduler: Any, worker: str) -> None:
        await self._tell_of_workers()

    async def remove_worker(self, scheduler: Any, worker: str, **_: object) -> None:
        await self._tell_of_workers()

    def remove_client(self, scheduler: Any, client: str) -> None:
        if client.startswith(f"Client-{self.name}-"):
            self._end()

    async def _serve(self, comm: Any, is_host: bool) -> object:
        comm.deserialize = False
        try:
            with suppress(CommClosedError):
                await (self._serve_host(comm) if is_host else self._serve_machine(comm))
        finally:
            comm.abort()
        return Status.dont_reply

    async def _serve_host(self, comm: Any) -> None:
        self._host = comm
        try:
            await self._tell_of_workers()
            while True:
                if not (batches := await comm.read()):  # A ping.
                    await self._tell_of_workers()
                    await comm.write([])
                for link, batch in batches:
                    if (machine := self._machines.get(link)) and batch:
                        await _write(machine, batch)
                    elif machine:
                        machine.abort()
        finally:
            self._end()

    async def _serve_machine(self, comm: Any) -> None:
        self._machines[link := next(self._numbers)] = comm
        try:
            while not self._is_ended:
                await _write(self._host, ["batch", link, await comm.read()])
        finally:
            del self._machines[link]
            await _write(self._host, ["batch", link, b""])

    async def _tell_of_workers(self) -> None:
        workers = self._scheduler.workers
        # Dask's workers send a heartbeat every half second, or up to every five in a large cluster.
        since = time.time() - max(self._silence, 1.5 if len(workers) <= 10 else 15)
        answering = {
            address: [worker.nthreads, dict(worker.resources)]
            for address, worker in workers.items()
            if worker.last_seen >= since
        }
        addresses = {worker.server_id: address for address, worker in workers.items()}
        paused = [address for address, worker in workers.items() if worker.status == Status.paused]
        told = ["workers", answering, sorted(workers.keys() - answering.keys()), addresses, paused]
        if told != self._told and self._host is not None:
            self._told = told
            await _write(self._host, told)

    def _end(self) -> None:
        if not self._is_ended:
            self._is_ended = True
            self._scheduler.loop.call_later(_STRAGGLERS, self._scheduler.handlers.pop, self.name)
            # Later, since the scheduler may be going through its plugins.
            self._scheduler.loop.add_callback(self._scheduler.remove_plugin, self.name)
        for comm in filter(None, [self._host, *self._machines.values()]):
            comm.abort()


async def _write(comm: Any, message: object) -> None:
    """A comm buffers what is written, so this does not wait for the reader. Whoever reads it sees its end."""
    if comm is not None:
        with suppress(CommClosedError):
            await comm.write(message)
