"""The proxy's HTTP, in this process. Names are made up, and every connection leads to the test's server."""

import socket
from base64 import b64encode
from contextlib import ExitStack
from threading import Thread

import pytest

from ralx_workers.sandbox.network import passes
from ralx_workers.sandbox.network.dialling import Dialler
from ralx_workers.sandbox.network.hosts import Target
from ralx_workers.sandbox.network.passes import Passes
from ralx_workers.sandbox.network.proxy import serve
from ralx_workers.sandbox.network.upstream import upstream_for
from sandbox.servers import read_until, serving, upstream_proxy

PUBLIC = "93.184.216.34"
NAMES = {
    "a.test": [PUBLIC],
    "b.test": [PUBLIC],
    "intranet.test": ["10.0.0.1"],
    "proxy.test": ["10.0.0.2"],
    "public.wild.test": [PUBLIC],
    "private.wild.test": ["192.168.0.1"],
    "mixed.wild.test": [PUBLIC, "127.0.0.1"],
}
OK = b"HTTP/1.1 200 OK\r\nConnection: keep-alive\r\nContent-Length: 2\r\n\r\nok"


class Rig:
    def __init__(self, stack):
        self.stack, self.passes, self.env = stack, Passes(), {}
        self.looked_up, self.dialled, self.port = [], [], None
        password = self.passes.issue((("a.test", "intranet.test", "*.wild.test"),))
        self.login = b"Proxy-Authorization: Basic " + b64encode(f"one:{password}".encode()) + b"\r\n"
        rig = self

        class Redirected(socket.socket):
            def connect(self, address):
                rig.dialled.append(address)
                super().connect(("127.0.0.1", rig.port))

        def nothing_inside(family):
            raise ConnectionRefusedError

        self._listener = socket.create_server(("127.0.0.1", 0))
        dialler = Dialler(nothing_inside, self.env, Redirected, self._resolve)
        (thread := Thread(target=serve, args=(self._listener, self.passes, dialler))).start()
        stack.callback(thread.join)
        stack.enter_context(self._listener)
        stack.callback(self._listener.shutdown, socket.SHUT_RDWR)

    def _resolve(self, target):
        self.looked_up.append(target.host)
        if target.host not in NAMES:
            raise socket.gaierror(socket.EAI_NONAME, "no such name")
        return [(socket.AF_INET, (address, target.port)) for address in NAMES[target.host]]

    def serve(self, server):
        self.port = self.stack.enter_context(server)

    def open(self, line, rest=b"\r\n", login=None):
        link = self.stack.enter_context(socket.create_connection(self._listener.getsockname(), 15))
        link.sendall(f"{line} HTTP/1.1\r\n".encode() + (self.login if login is None else login) + rest)
        return link

    def ask(self, *request, **options):
        with self.open(*request, **options) as link:
            link.shutdown(socket.SHUT_WR)
            return read_until(link, b"")

    def status(self, *request, **options):
        return int(self.ask(*request, **options).split()[1])

    def record(self):
        """The server answers once it has all that the proxy will send it."""
        heard = []
        self.serve(serving(lambda link: (heard.append(read_until(link, b"")), link.sendall(OK))))
        return heard


@pytest.fixture
def rig():
    with ExitStack() as stack:
        yield Rig(stack)


def test_a_request_goes_on_without_our_password_and_with_the_host_that_was_judged(rig):
    heard = rig.record()
    answer = rig.ask("GET http://A.test.:8080?q=1", b"Host: b.test\r\nProxy-Connection: x\r\nA: 1\r\n\r\n")
    assert heard == [b"GET /?q=1 HTTP/1.1\r\nHost: a.test:8080\r\nA: 1\r\nConnection: close\r\n\r\n"]
    assert answer == b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\nConnection: close\r\n\r\nok"


@pytest.mark.parametrize(
    ("rest", "body"),
    [
        (b"\r\n", b""),
        (b"Upgrade: websocket\r\nContent-Length: 0\r\n\r\n", b""),
        (b"Content-Length: 300000\r\n\r\n" + b"x" * 300000, b"x" * 300000),
        (
            b"Transfer-Encoding: chunked\r\n\r\n2;x\r\nab\r\n0\r\nT: 1\r\n\r\n",
            b"2\r\nab\r\n0\r\nT: 1\r\n\r\n",
        ),
    ],
    ids=["none", "declined upgrade", "sized", "chunked"],
)
def test_a_body_passes_and_a_second_request_does_not(rig, rest, body):
    heard = []

    def attend(link):
        read_until(link)
        link.sendall(OK)
        heard.append(read_until(link, b""))

    rig.serve(serving(attend))
    assert rig.status("POST http://a.test/", rest + b"GET http://b.test/ HTTP/1.1\r\n\r\n") == 200
    assert heard == [body]


def test_continue_an_upgrade_and_a_half_close_pass(rig):
    def attend(link):
        if b"Expect" in (head := read_until(link)):
            link.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
            link.sendall(OK + read_until(link, b"!"))
        else:
            link.sendall(b"HTTP/1.1 101 Switching\r\nUpgrade: x\r\n\r\n" * (b"Connection: Upgrade" in head))
            link.sendall(read_until(link, b"").upper())

    rig.serve(serving(attend))
    link = rig.open("PUT http://a.test/", b"Expect: 100-continue\r\nContent-Length: 1\r\n\r\n")
    assert read_until(link) == b"HTTP/1.1 100 Continue\r\n\r\n"
    link.sendall(b"!")
    assert read_until(link, b"").endswith(b"ok!")
    switched = rig.ask("GET http://a.test/", b"Connection: upgrade\r\nUpgrade: x\r\n\r\nframes")
    assert switched.endswith(b"Upgrade: x\r\nConnection: Upgrade\r\n\r\nFRAMES")
    assert rig.ask("CONNECT a.test:443", b"\r\nhello\r\n\r\nrest").endswith(b" established\r\n\r\nREST")


def test_a_refusal_is_named_and_its_name_is_never_looked_up(rig):
    answer = rig.ask("POST http://b.test/", b"Content-Length: 300000\r\n\r\n" + b"x" * 300000)
    assert answer.startswith(b"HTTP/1.1 403 ralx: b.test:80 ")
    assert answer.endswith(b"\r\n\r\nralx: b.test:80 is not among the allowed hosts\n")
    others = "CONNECT b.test:443", "GET http://a.test@b.test/", "CONNECT [::1]:1", f"CONNECT {PUBLIC}:443"
    assert [*map(rig.status, others)] == [403] * 4
    assert rig.passes.refused("one") == ["b.test:80", "b.test:443", "[::1]:1", f"{PUBLIC}:443"]
    assert rig.passes.refused("two") == rig.looked_up == rig.dialled == []


def test_a_wildcard_reaches_only_the_public_address_that_was_judged(rig):
    rig.record()
    names = "public.wild", "private.wild", "mixed.wild", "missing.wild", "intranet"
    assert [rig.status(f"GET http://{name}.test/") for name in names] == [200, 403, 403, 502, 200]
    assert rig.looked_up == [f"{name}.test" for name in names]
    assert rig.dialled == [(PUBLIC, 80), ("10.0.0.1", 80)]
    assert rig.passes.refused("one") == ["private.wild.test:80", "mixed.wild.test:80"]


def test_what_is_unclear_or_has_no_password_goes_nowhere(rig):
    lines = "GET /", "GET https://a.test/", "CONNECT a.test", "CONNECT 0x7f.1:80", "GET http://2130706433/"
    assert {*map(rig.status, lines)} == {400}
    heads = (
        b"Content-Length: 1\r\nTransfer-Encoding: chunked\r\n",
        b"Content-Length: 1\r\nContent-Length: 2\r\n",
        b"Content-Length: -1\r\n",
        b"Transfer-Encoding: gzip\r\n",
        b"Content-Length : 1\r\n",
        b"A: 1\rContent-Length: 1\r\n",
        b"A: 1\r\n folded\r\n",
        b"A: 1\r\n" * 20000,
    )
    assert {rig.status("POST http://a.test/", head + b"\r\n") for head in heads} == {400}
    logins = b"", b"Proxy-Authorization: Basic b25lOng=\r\n", b"Proxy-Authorization: Basic \xff\r\n"
    assert {rig.status("CONNECT a.test:443", login=login) for login in logins} == {407}
    assert rig.dialled == []


def test_an_upstream_proxy_gets_its_own_password_and_only_allowed_hosts(rig):
    rig.serve(upstream_proxy(heard := []))
    rig.env.update(http_proxy="me:p%40ss@proxy.test:3128", HTTPS_PROXY="http://me:p%40ss@proxy.test:3128/")
    assert rig.ask("GET http://a.test/x").endswith(b"upstream\n")
    assert rig.ask("CONNECT missing.wild.test:443", b"\r\nGET /\r\n\r\n").endswith(b"upstream\n")
    assert [rig.status(f"CONNECT {name}.test:443") for name in ("b", "private.wild")] == [403, 403]
    login = f"Proxy-Authorization: Basic {b64encode(b'me:p@ss').decode()}\r\n\r\n"
    assert heard == [
        f"GET http://a.test/x HTTP/1.1\r\nHost: a.test\r\nConnection: close\r\n{login}",
        f"CONNECT missing.wild.test:443 HTTP/1.1\r\nHost: missing.wild.test:443\r\n{login}",
    ]
    assert rig.dialled == [("10.0.0.2", 3128)] * 2


def test_trouble_upstream_is_named_without_the_password(rig):
    rig.serve(serving(lambda link: link.sendall(b"HTTP/1.1 407 No\r\n\r\n" + read_until(link))))
    for url, phrase in (
        ("http://me:hunter2@proxy.test", b"proxy.test:80 refused a.test:80 (status 407)"),
        ("http://me:hunter2@gone.test", b"cannot reach the upstream proxy gone.test:80"),
        ("ftp://me:hunter2@proxy.test", b"all_proxy in ralx's environment is not"),
        ("http://hunter2/x@proxy.test", b"all_proxy in ralx's environment is not"),
    ):
        rig.env["all_proxy"] = url
        for answer in map(rig.ask, ("GET http://a.test/", "CONNECT a.test:80")):
            assert answer.startswith(b"HTTP/1.1 502") and phrase in answer
            assert b"hunter2" not in answer and b"Basic" not in answer


def test_the_upstream_proxy_may_speak_socks(rig):
    heard = []

    def attend(link):
        for size, answer in ((4, b"\5\2"), (8, b"\1\0"), (13, b"\5\0\0\1" + bytes(6))):
            heard.append(b"".join(link.recv(1) for _ in range(size)))
            link.sendall(answer)
        heard.append(read_until(link))
        link.sendall(OK)

    rig.serve(serving(attend))
    rig.env["ALL_PROXY"] = "socks5h://me:abc@proxy.test"
    assert rig.ask("GET http://a.test/").endswith(b"\r\n\r\nok")
    request = b"GET / HTTP/1.1\r\nHost: a.test\r\nConnection: close\r\n\r\n"
    assert heard == [b"\5\2\0\2", b"\1\2me\3abc", b"\5\1\0\3\6a.test\0\x50", request]


def test_no_proxy_and_loopback_are_reached_directly():
    env = {"all_proxy": "proxy.test:1", "NO_PROXY": ".a.test, b.test:443,10.0.0.0/8,,bad!"}

    def is_direct(host, port=80):
        return upstream_for(env, "http", Target(host, port)) is None

    assert all(map(is_direct, ("a.test", "x.a.test", "10.1.1.1", "127.0.0.1", "localhost")))
    assert is_direct("b.test", 443) and not any(map(is_direct, ("b.test", "xa.test", "11.1.1.1")))
    env["no_proxy"] = "*"
    assert is_direct("xa.test")


def test_passwords_and_refusals_are_bounded_and_those_in_use_stay():
    issued = Passes()
    used, idle = issued.issue((("used",),)), issued.issue((("idle",),))
    assert issued.issue((("used",),)) == used != idle
    for number in range(passes.MOST_LISTS):
        issued.issue(((f"host{number}",),))
        assert issued.lists_for(used) == (("used",),)
    assert issued.lists_for(idle) is None
    for number in range(passes.MOST_COMMANDS + 1):
        issued.note_refusal("busy", Target("a.test", number))
        issued.note_refusal(str(number), Target("a.test", 1))
    assert (len(issued.refused("busy")), issued.refused("0")) == (passes.MOST_TARGETS, [])
