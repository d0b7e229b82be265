"""A model on loopback that says what a test tells it to, in any of the streaming protocols.

    from agent.scripted import PROVIDERS, Gate, Refuse, Say, Scripted, Use

    gate = Gate()
    script = [Say("Building.", Use("ral", cmd="make")), Say("Half ", gate, "way."), "Plain text."]
    with Scripted(script, provider="anthropic") as server:
        subprocess.Popen(["ralx", "agent", *server.flags, "-p", "go"], env=os.environ | server.env)
        gate.wait()                     # "Half " has been sent, and the stream stays open until…
        gate.open()                     # …this, or until the client leaves: gate.wait_for_hang_up()
        request = server.request(2)     # waits for the second request; server.requests has all so far
        assert request.messages[0] == Prompt("go") and "status" in request.last.text

In place of a list, give a function from a `Request` to a reply. It runs on the request's own thread, so it
may block. `by_prompt({"go": [...], "child's task": [...]})` makes one that keeps conversations apart.
In process, `RemoteModel(server.endpoint)` is the Model.

A conversation that the real service would reject gets the same 400 here. That, a wrong key, or a request
with no reply left for it also fails the test when the `with` ends.
"""

import contextlib
import itertools
import json
import select
import socket
import socketserver
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler
from urllib.parse import urlsplit

from agent import scripted_anthropic, scripted_openai, scripted_responses
from agent.scripted_parts import DROP, END, Decline, Fault, Gate, Malformed, Raw, Refuse, Say, Think, Use
from ralx.agent.providers.endpoint import PROVIDERS, Endpoint
from ralx.agent.providers.keys import VARIABLES

__all__ = [
    "DROP",
    "END",
    "KEY",
    "PROVIDERS",
    "Decline",
    "Fault",
    "Gate",
    "Raw",
    "Refuse",
    "Say",
    "Think",
    "Use",
]

KEY = "sk-scripted-5f1d0c7e9b3a4d62"
PATIENCE = 25

_PROTOCOLS = {
    "/v1/messages": scripted_anthropic,
    "/v1/chat/completions": scripted_openai,
    "/v1/responses": scripted_responses,
}


@dataclass
class Request:
    system: str
    tools: dict
    """Each tool's name, and its `description` and `schema`."""
    messages: list
    """Prompt, Reply and Answer, as in `ralx.agent.conversation`. Prompts in a row are one, joined by a blank
    line. Only Anthropic's protocol carries `Answer.is_error`."""
    body: dict
    headers: dict

    @property
    def first(self):
        return self.messages[0]

    @property
    def last(self):
        return self.messages[-1]


def by_prompt(scripts):
    """Answer each conversation from the list whose key occurs in its first prompt."""
    remaining = {key: iter(replies) for key, replies in scripts.items()}
    return lambda request: next(next(rest for key, rest in remaining.items() if key in request.first.text))


class Scripted:
    def __init__(self, replies, provider="openai", key=KEY):
        """With `key=""` it takes any key or none, as a local server does."""
        if not callable(replies):
            replies = by_prompt({"": replies})
        self.provider, self.key, self.replies = provider, key, replies
        self.requests, self.complaints = [], []
        self.changed = threading.Condition()
        self.ids = itertools.count(1)
        self.connections = set()
        self._server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Handler)
        self._server.script = self
        self._is_closing = False
        self._thread = threading.Thread(target=self._serve, name="scripted", daemon=True)
        self.url = f"http://127.0.0.1:{self._server.server_address[1]}" + "/v1" * (provider != "anthropic")
        variable = f"{provider.removesuffix('-responses').upper()}_API_KEY"
        self.flags = ["--provider", provider, "--model", "scripted", "--base-url", self.url]
        self.env = dict.fromkeys(VARIABLES, "") | {variable: key}
        self.endpoint = Endpoint(provider, "scripted", self.url, key, variable)

    def request(self, number):
        """The request with this number, counting from 1, once it has come."""
        with self.changed:
            self.changed.wait_for(lambda: len(self.requests) >= number or self.complaints, PATIENCE)
        assert len(self.requests) >= number, f"only {len(self.requests)} requests came: {self.complaints}"
        return self.requests[number - 1]

    def record(self, records, item):
        with self.changed:
            records.append(item)
            self.changed.notify_all()

    def _serve(self):
        while not self._is_closing:
            with contextlib.suppress(OSError):
                connection, address = self._server.get_request()
                self.connections.add(connection)
                self._server.process_request(connection, address)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, kind, *_):
        self._is_closing = True
        self._server.socket.shutdown(socket.SHUT_RDWR)
        self._thread.join()
        for connection in self.connections:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self._server.server_close()
        assert not self.complaints, f"the scripted model was misused: {self.complaints}"


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def do_POST(self):
        size = int(self.headers["content-length"])
        if len(data := self.rfile.read(size)) < size:
            raise ConnectionResetError
        if (protocol := _PROTOCOLS.get(urlsplit(self.path).path)) is None:
            return self._refuse(scripted_openai, Refuse(404, body="404 page not found"))
        reply = self._decide(self.server.script, protocol, data)
        if isinstance(reply, Refuse):
            return self._refuse(protocol, reply)
        return self._stream(protocol, Say(reply) if isinstance(reply, str) else reply)

    def _decide(self, script, protocol, data):
        headers = {name.lower(): value for name, value in self.headers.items()}
        offered = headers.get("x-api-key") or headers.get("authorization", "").removeprefix("Bearer ")
        if script.key and offered != script.key:
            script.record(script.complaints, f"wrong key {offered!r}")
            return Refuse(401, f"Incorrect API key provided: {offered}")
        try:
            self.body = body = json.loads(data)
            json.dumps(body, ensure_ascii=False).encode()  # Both services refuse a lone surrogate.
            request = Request(*protocol.read(body, headers), body, headers)
        except (Malformed, ValueError, LookupError, TypeError) as fault:
            script.record(script.complaints, repr(fault))
            return Refuse(400, str(fault))
        script.record(script.requests, request)
        try:
            return script.replies(request)
        except Exception as fault:
            script.record(script.complaints, f"no reply to {request.last}: {fault!r}")
            return Refuse(400, "the script has no reply to this")

    def _refuse(self, protocol, refusal):
        body = protocol.error(refusal.status, refusal.message) if refusal.body is None else refusal.body
        data = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response(refusal.status)
        kind = "text/html" if isinstance(body, str) else "application/json"
        for name, value in {"content-type": kind, "content-length": len(data), **refusal.headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    def _stream(self, protocol, say):
        has_begun = False
        for event in protocol.write(say, self.body, self.server.script.ids):
            if isinstance(event, Gate):
                event.hold(lambda: bool(select.select([self.connection], [], [], 0)[0]))
                continue
            if event is DROP:
                raise ConnectionResetError
            if not has_begun:
                has_begun = True
                self.send_response(200)
                self.send_header("content-type", "text/event-stream")
                self.send_header("transfer-encoding", "chunked")
                self.end_headers()
            if event is END:
                break
            data = event.encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        self.wfile.write(b"0\r\n\r\n")
