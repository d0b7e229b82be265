"""A machine's connection to one host's relay in the scheduler. It runs on the Dask worker's own loop."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from distributed import comm


class RelayComm:
    """Any thread may use it."""

    def __init__(
        self, worker: Any, relay: str, receive: Callable[[bytes], None], on_close: Callable[[], None]
    ) -> None:
        self._loop = worker.loop.asyncio_loop
        self._unsent: asyncio.Queue[bytes] = asyncio.Queue()
        self._task = asyncio.run_coroutine_threadsafe(self._run(worker, relay, receive), self._loop)
        self._task.add_done_callback(lambda _: on_close())

    def send(self, batch: bytes) -> None:
        with suppress(RuntimeError):  # The worker has closed its loop.
            self._loop.call_soon_threadsafe(self._unsent.put_nowait, batch)

    def close(self) -> None:
        with suppress(RuntimeError):
            self._task.cancel()

    async def _run(self, worker: Any, relay: str, receive: Callable[[bytes], None]) -> None:
        with suppress(OSError):
            connection = await comm.connect(
                worker.scheduler.address, deserialize=False, **worker.connection_args
            )
            writing = asyncio.create_task(self._write(connection, relay))
            try:
                # If the host has left, the scheduler knows no such operation, and answers with no batch.
                while isinstance(batch := await connection.read(), bytes):
                    receive(batch)
            finally:
                writing.cancel()
                connection.abort()

    async def _write(self, connection: Any, relay: str) -> None:
        with suppress(OSError):
            await connection.write({"op": relay, "is_host": False, "close": True})
            while True:
                await connection.write(await self._unsent.get())
