"""An MCP client that speaks bytes."""

import json
import subprocess
from contextlib import contextmanager

from harness import RALX


def whole(text):
    """Claude Code keeps 2,048 UTF-16 units of the instructions and of each description."""
    assert len(text.encode("utf-16-le")) // 2 <= 2048
    return text


def encoded(method, id=None, **params):
    message = {"jsonrpc": "2.0", "method": method, "params": params, **({} if id is None else {"id": id})}
    return json.dumps(message).encode() + b"\n"


def call(id, tool, **arguments):
    return encoded("tools/call", id, name=tool, arguments=arguments)


def cancellation(id):
    return encoded("notifications/cancelled", requestId=id)


def ask(server, request):
    """The next line, whatever it is, must be this request's reply."""
    server.stdin.write(request)
    reply = json.loads(server.stdout.readline())
    assert reply["id"] == json.loads(request.splitlines()[-1])["id"]
    return "".join(block["text"] for block in reply["result"].get("content", []))


@contextmanager
def serving(folder, *flags, command=(RALX,)):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([*command, "mcp", *flags], cwd=folder, process_group=0, **pipes) as server:
        client = {"name": "test", "version": "1"}
        server.stdin.write(
            encoded("initialize", 0, protocolVersion="2025-06-18", capabilities={}, clientInfo=client)
        )
        server.instructions = whole(json.loads(server.stdout.readline())["result"]["instructions"])
        server.stdin.write(encoded("notifications/initialized"))
        yield server
