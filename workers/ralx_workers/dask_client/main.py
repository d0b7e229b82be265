"""Carries a host's messages to Dask and back: a task for each ticket, and batches by way of the relay."""

import asyncio
import os
import socket
import sys
from contextlib import AsyncExitStack, suppress
from importlib.resources import files
from typing import Any, NoReturn

from ralx_workers import system
from ralx_workers.cluster import Cluster
from ralx_workers.port import Refused
from ralx_workers.text import one_line
from ralx_workers.wire import cluster_messages as messages
from ralx_workers.wire.codec import decode_record
from ralx_workers.wire.frames import CONTROL, HEADER
from ralx_workers.wire.pickling import describe_fault

# Dask is given only builtins and text, which any Python can unpickle.
_IN_TASK = "exec(text, scope) or scope['arrive'](*arguments)"


def main(host_process: int) -> NoReturn:
    """Standard input is the socket to the host, whose pidfd is `host_process`."""
    control = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.set_inheritable(host_process, False)
    system.become_subreaper()

    async def serve_and_exit() -> None:
        asyncio.get_running_loop().add_reader(host_process, _exit)
        await serve(control)
        _exit()

    try:
        asyncio.run(serve_and_exit())
    finally:
        _exit()


def _exit() -> NoReturn:
    system.sweep(os.getpid())  # A local cluster's launcher is below this process.
    os._exit(0)


async def serve(control: socket.socket) -> None:
    """Return when the host hangs up, or has been told that the scheduler cannot be reached."""
    reader, writer = await asyncio.open_connection(sock=control)
    client = _Client(reader, writer)
    async with AsyncExitStack() as stack:
        stack.callback(writer.close)
        try:
            await client.run(decode_record(Cluster, await _read_frame(reader))[0], stack)
        except asyncio.IncompleteReadError:
            pass
        except Exception as fault:
            why = str(fault) if isinstance(fault, Refused) else describe_fault(fault)
            client.tell(messages.Unreachable(one_line(why, 1000)))
            with suppress(OSError):
                await writer.drain()


async def _read_frame(reader: asyncio.StreamReader) -> bytes:
    try:
        return await reader.readexactly(HEADER.unpack(await reader.readexactly(HEADER.size))[1])
    except ConnectionError:
        raise asyncio.IncompleteReadError(b"", None) from None


class _Client:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self._name = f"ralx-{os.urandom(8).hex()}"
        self._futures: dict[int, Any] = {}
        self._submitted = 0
        self._arrival = _text_of("arrival")

    def tell(self, message: messages.ClusterMessage) -> None:
        batch = messages.to_batch([message])
        self._writer.write(HEADER.pack(CONTROL, len(batch)) + batch)

    async def run(self, cluster: Cluster, stack: AsyncExitStack) -> None:
        try:
            from ralx_workers.dask_client.connecting import connect
        except ImportError as error:
            if (error.name or "").startswith("ralx"):
                raise
            raise Refused("a cluster needs Dask: in ralx's clone, run pip install '.[cluster]'") from None
        self._cluster = cluster
        self._dask, self._relay = await connect(cluster, self._name, _text_of("relay"), stack)
        tasks = [*map(asyncio.create_task, (self._from_host(), self._from_relay(), self._ping()))]
        try:
            await asyncio.gather(*tasks)  # Each ends only by raising.
        finally:
            for task in tasks:
                task.cancel()

    async def _from_host(self) -> None:
        while True:
            batches = []
            for message in messages.from_batch(await _read_frame(self._reader)):
                match message:
                    case messages.Relay(link, batch):
                        batches.append([link, batch])
                    case messages.Submit():
                        self._withdraw(message.ticket)
                        self._submit(message)
                    case messages.Withdraw(ticket):
                        self._withdraw(ticket)
            if batches:
                await self._write(batches)

    async def _from_relay(self) -> None:
        while True:
            try:
                async with asyncio.timeout(messages.SILENCE * self._cluster.lost_after):
                    message = await self._relay.read()
            except TimeoutError:
                raise Refused("the scheduler stopped answering") from None
            except OSError:
                raise Refused("the scheduler closed its connection") from None
            match message:
                case ["batch", link, batch]:
                    self.tell(messages.Relay(link, batch))
                case ["workers", answering, silent, addresses, paused]:
                    self.tell(messages.Machines(answering, [*silent], addresses, [*paused]))

    async def _ping(self) -> None:
        while self._dask.status == "running":
            await asyncio.sleep(messages.PING * self._cluster.lost_after)
            await self._write([])
        raise Refused("the scheduler closed its connection")

    async def _write(self, batches: list[Any]) -> None:
        with suppress(OSError):  # The reader says so.
            await self._relay.write(batches)

    def _submit(self, submit: messages.Submit) -> None:
        cluster, python = self._cluster, ".".join(map(str, sys.version_info[:2]))
        self._submitted += 1
        arguments = [cluster.version, python, messages.FORMAT, self._name, cluster.lost_after, submit.ticket]
        self._futures[submit.ticket] = future = self._dask.submit(
            eval,
            _IN_TASK,
            {"text": self._arrival, "scope": {}, "arguments": arguments},
            key=(*submit.key, f"{self._name}-{self._submitted}"),
            priority=submit.priority,
            resources=submit.resources or None,
            workers=submit.only_on or None,
        )
        loop = asyncio.get_running_loop()
        future.add_done_callback(
            lambda _: asyncio.run_coroutine_threadsafe(self._end(submit.ticket, future), loop)
        )

    async def _end(self, ticket: int, future: Any) -> None:
        if self._futures.get(ticket, self) is not future:
            return
        ending = messages.TaskEnded(ticket, "Dask cancelled its task")
        if future.status == "finished":  # Dask tells a result's type unasked, so none need be fetched.
            ending = ending._replace(why="its machines cannot hear the host" if future.type is bool else "")
        elif future.status == "error":
            with suppress(Exception):
                match (fault := await future.exception()).args:
                    case [[str(why), str(unfit)]]:
                        ending = ending._replace(why=why, unfit=unfit)
                    case _:
                        ending = ending._replace(why=one_line(describe_fault(fault), 500))
        if self._futures.get(ticket) is future:
            self._withdraw(ticket)
            if ending.why:
                self.tell(ending)

    def _withdraw(self, ticket: int) -> None:
        if (future := self._futures.pop(ticket, None)) is not None:
            future.release()


def _text_of(module: str) -> str:
    return files(__package__).joinpath(f"{module}.py").read_text(encoding="utf-8")
