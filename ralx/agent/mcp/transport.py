"""Carries lines between the SDK and the client. Only this module knows whether a reply really goes out."""

import asyncio
import json
import socket
from collections.abc import AsyncIterator
from contextlib import suppress

from ralx.agent.mcp.replies import RELEASED, Replies
from ralx.runtime.process.streams import CHUNK


class Transport:
    """It acts as both files of the SDK's stdio transport, and adds notices to a reply as it is written."""

    def __init__(self, connection: socket.socket, replies: Replies) -> None:
        self._socket = connection
        self._replies = replies
        self._loop = asyncio.get_running_loop()
        self._partial = bytearray()
        self._lines: asyncio.Queue[str | None] = asyncio.Queue()
        self.ended = asyncio.Event()
        connection.setblocking(False)
        self._loop.add_reader(connection, self._read)

    async def __aiter__(self) -> AsyncIterator[str]:
        while (line := await self._lines.get()) is not None:
            yield line

    async def write(self, line: str) -> None:
        self._read()  # A cancellation may have arrived that the loop has not read yet.
        match message := json.loads(line):
            case {"id": request, "result": {"content": [{"text": str(text)} as block]}}:
                texts = [text, *self._replies.write(str(request))]
                # Only a `wait` has no text of its own, and a newer call may just have taken its notices.
                block["text"] = "\n\n".join(filter(None, texts)) or RELEASED
                line = json.dumps(message, ensure_ascii=False) + "\n"
            case {"id": request, "error": _}:
                self._replies.withdraw(str(request))
        try:
            await self._loop.sock_sendall(self._socket, line.encode(errors="replace"))
            self._replies.written(str(message.get("id")))
        except OSError:
            self.end()

    async def flush(self) -> None:
        """Nothing is buffered."""

    def end(self) -> None:
        self._loop.remove_reader(self._socket)
        self._lines.put_nowait(None)
        self.ended.set()

    def _read(self) -> None:
        try:
            while not self.ended.is_set() and (chunk := self._socket.recv(CHUNK)):
                *ends, rest = chunk.split(b"\n")
                for end in ends:
                    self._receive((self._partial + end).decode(errors="replace"))
                    self._partial.clear()
                self._partial += rest
        except BlockingIOError:
            return
        except OSError:
            pass
        self.end()

    def _receive(self, line: str) -> None:
        with suppress(ValueError, RecursionError):  # The SDK answers what is malformed.
            match json.loads(line):
                case {"method": "tools/call", "id": request}:
                    self._replies.open(str(request))
                case {"method": "notifications/cancelled", "params": {"requestId": request}}:
                    self._replies.withdraw(str(request))
        self._lines.put_nowait(line)
