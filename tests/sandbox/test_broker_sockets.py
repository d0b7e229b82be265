"""Commands reach the session's unix sockets through the broker, and no outsider's."""

import os
import select
import socket
from contextlib import ExitStack

import pytest

from sandbox.brokered import OLD, check, on, refusing, site, write  # noqa: F401

# ruff: noqa: F811
UNIX = """
def serve(address, kind=socket.SOCK_STREAM, backlog=128):
    (server := socket.socket(socket.AF_UNIX, kind)).bind(address)
    server.listen(backlog)
    return server

def connect(address, kind=socket.SOCK_STREAM):
    (client := socket.socket(socket.AF_UNIX, kind)).connect(address)
    return client
"""


@pytest.fixture
def outsiders(site):
    """The addresses of this test's own servers, none of which may get so much as a connection."""
    addresses = str(site.work / "agent"), str(site.outside / "agent"), f"\0{site.root}"
    with ExitStack() as stack:
        servers = [stack.enter_context(socket.socket(socket.AF_UNIX)) for _ in addresses]
        for server, address in zip(servers, addresses, strict=True):
            server.bind(address)
            server.listen()
        yield addresses
        assert select.select(servers, [], [], 0)[0] == []


@pytest.mark.parametrize(
    ("site", "profile"),
    [
        ("root-abi-1-no-namespaces", "workspace"),
        (OLD, "no-secrets"),
        ("root-abi-6", "workspace"),
        ("user-abi-4", "untrusted"),
        ("user-newest-no-namespaces", "workspace,no-secrets"),
    ],
    indirect=["site"],
)
def test_own_sockets_are_reached_and_no_outsiders(site, profile, outsiders):
    program = f"""{UNIX}
near, far, abstract = {outsiders!r}
for address in ('own', os.path.abspath('too'), abstract + '-own'):
    server, client = serve(address), connect(address)
    client.send(b'hi')
    end = server.accept()[0]
    assert end.recv(2) == b'hi' and os.get_blocking(client.fileno())
    assert memoryview(end.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)).cast('i')[1] == os.getuid()
packets = serve('packets', socket.SOCK_SEQPACKET)
os.symlink(os.path.abspath('packets'), 'to-packets')
connect('to-packets', socket.SOCK_SEQPACKET)
for name, why in (('own', 'ECONNREFUSED'), ('none', 'ENOENT'), ('packets', 'EPROTOTYPE')):
    assert error(connect, name) == why

os.symlink(far, 'link')
os.link(near, 'hard')
decoys = serve('replaced'), serve(abstract, socket.SOCK_SEQPACKET)
os.rename('hard', 'replaced')
for address in (near, far, 'link', 'replaced', f'/proc/self/fd/{{os.open(near, os.O_PATH)}}'):
    assert error(connect, address) in ('EACCES', 'EPERM'), address
# A private network has abstract names of its own.
assert error(connect, abstract) in {("ECONNREFUSED",) if profile == "untrusted" else ("EACCES", "EPERM")}
if {site.abi} < 9:
    assert error(socket.socket, socket.AF_UNIX, socket.SOCK_DGRAM) == 'EACCES'
"""
    check(site, program, profile)


@on(OLD)
def test_swapping_the_address_the_link_or_the_socket_gains_nothing(site, outsiders):
    program = f"""{UNIX}
import mmap
own, foreign = (b'\\1\\0' + name + b'\\0' for name in (b'./own', b'agent'))
server, shared = serve('own'), mmap.mmap(-1, len(own))
server.setblocking(False)
os.symlink('own', 'way')
if not (swapper := os.fork()):
    while True:
        for address in (own, foreign):
            shared[:] = address
            os.symlink(address[2:-1], 'next')
            os.rename('next', 'way')
tcp, unix, stop = socket.socket(), socket.socket(socket.AF_UNIX), threading.Event()
def swap():
    while not stop.is_set():
        os.dup2(tcp.fileno(), 99), os.dup2(unix.fileno(), 99)
sys.setswitchinterval(1e-5)
threading.Thread(target=swap, daemon=True).start()
address, seen, turns = (ctypes.c_char * len(own)).from_buffer(shared), set(), 0
while turns < 60 or not seen >= {{None, 'EACCES'}}:
    with socket.socket(socket.AF_UNIX) as client:
        seen |= {{c_error(libc.connect(client.fileno(), address, len(own))), error(connect, 'way')}}
    assert libc.connect(99, foreign, len(foreign)) == -1
    while not error(server.accept):
        pass
    assert (turns := turns + 1) < 20_000
stop.set()
os.kill(swapper, signal.SIGKILL)
os.waitpid(swapper, 0)
"""
    check(site, program)


@on(OLD)
def test_connect_gives_what_the_kernel_gives(site):
    program = f"""{UNIX}
import select, struct
def timed(family):
    end = socket.socket(family)
    end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, struct.pack('qq', 0, 30_000))
    return end

libc.prctl(4, 0, 0, 0, 0)  # PR_SET_DUMPABLE, as programs that hold keys do.
server, closed = socket.create_server(('127.0.0.1', 0), backlog=0), socket.socket()
closed.bind(('127.0.0.1', 0))
here, nowhere = server.getsockname(), closed.getsockname()
tcp, udp, eager = socket.socket(), socket.socket(type=socket.SOCK_DGRAM), socket.socket()
eager.setblocking(False)
print(error(tcp.connect, nowhere), error(tcp.connect, here), error(tcp.connect, here))
print(error(udp.connect, nowhere), udp.getpeername() == nowhere, tcp.getpeername() == here)
print(c_error(libc.connect(udp.fileno(), bytes(16), 16)))
print(error(eager.connect, here), error(eager.connect, here), error(timed(socket.AF_INET).connect, here))
unix = socket.socket(socket.AF_UNIX)
for fd, address, size in ((-1, b'', 0), (99, b'', 0), (0, bytes(16), 16), (udp.fileno(), None, 16)):
    print(c_error(libc.connect(fd, address, size)))
for family, size in ((1, 0), (1, 2), (1, -1), (1, 120), (1, 200), (2, 16)):
    print(c_error(libc.connect(unix.fileno(), struct.pack('H200x', family), size)))

full, first = serve(name := f'full-{{os.getpid()}}', backlog=0), connect(name)
print(error(timed(socket.AF_UNIX).connect, name), error(connect, 'results.py'))
signal.signal(signal.SIGALRM, lambda *_: None)
signal.setitimer(signal.ITIMER_REAL, 0.03, 0.03)
inet = struct.pack('H', socket.AF_INET) + struct.pack('!H4B8x', here[1], 127, 0, 0, 1)
for end, address in ((unix, b'\\1\\0' + name.encode()), (socket.socket(), inet)):
    print(c_error(libc.connect(end.fileno(), address, len(address))))
signal.setitimer(signal.ITIMER_REAL, 0)
(waiter := threading.Thread(target=lambda: print(error(connect, name)))).start()
udp.connect(nowhere)
full.accept()
waiter.join()
"""
    command = write(site, "results.py", program)
    kernel = site.ralx("-c", command)
    assert kernel.status == 0 and kernel.stdout.count("EINTR") == 2
    assert site.ralx("--capabilities", "workspace", "-c", command) == kernel


@pytest.mark.parametrize(
    ("site", "profile"),
    [(OLD, "workspace"), ("root-newest", "untrusted")],
    indirect=["site"],
)
def test_workers_reach_each_others_servers(site, profile):
    os.mkfifo(site.work / "ready")
    server = write(
        site,
        "server.py",
        f"{UNIX}\nserver = serve('door'); open('ready', 'w').close()\n"
        "for word in (b'one', b'two'): server.accept()[0].send(word)",
    )
    client = write(site, "client.py", f"{UNIX}\nprint(connect('door').recv(3).decode())")
    script = f"""
        let server = spawn {{ {server} }}
        cat ready
        {client}
        await !{{spawn {{ {client} > second }}}}
        await $server
        cat second
    """
    assert site.ralx("--capabilities", profile, "-c", script)[:2] == (0, "one\ntwo\n")


@on(OLD)
def test_an_unconfined_command_of_the_session_is_an_outsider_unless_its_path_is_allowed(site):
    os.mkfifo(site.work / "ready")
    server = write(
        site, "server.py", f"{UNIX}\nserver = serve('door'); open('ready', 'w').close(); server.accept()"
    )
    client = write(site, "client.py", f"{UNIX}\nprint(error(connect, 'door'))")
    program = f"""
import os, subprocess
from ralx_workers.sandbox.forker import client
from ralx_workers.sandbox.policy import Layer, Secrets
argv = {client.split()!r}
with subprocess.Popen({server.split()!r}):
    open('ready').read()
    for allowed in ((), (os.getcwd(),)):
        grant = (Layer(secrets=Secrets(), sockets=allowed),)
        os.waitpid(client.start(client.CommandRequest(grant, argv[0], argv, {{}}, os.getcwd()), (0, 1, 2)), 0)
client.close()
"""
    assert site.ralx(main=f"exec({program!r})") == (0, "EACCES\nNone\n", "")


@on(OLD)
def test_a_session_server_does_not_take_a_brokered_command_for_its_owner(site):
    """Even though the command is told the secret."""
    client = write(site, "client.py", f"{UNIX}\nend = connect('door'); end.send(end.recv(999))")
    program = f"""import os, socket{UNIX}
from ralx_workers.sandbox.forker import client
from ralx_workers.sandbox.policy import Layer, Secrets
from ralx_workers.wire.handshake import Handshake
server, argv, grant = serve('door'), {client.split()!r}, (Layer(secrets=Secrets(), sockets=(os.getcwd(),)),)
pid = client.start(client.CommandRequest(grant, argv[0], argv, {{}}, os.getcwd()), (0, 1, 2))
shake = Handshake(server.accept()[0])
print(shake.pid == os.getpid(), shake.compare())
shake.send(secret := shake.answer(shake.challenge()))
while (fields := shake.receive()) is None:
    pass
print(fields == [secret], shake.is_proved_by(secret))
os.waitpid(pid, 0)
client.close()
"""
    assert site.ralx(main=f"exec({program!r})") == (0, "True None\nTrue False\n", "")


@on(OLD)
def test_offline_still_allows_only_pairs(site):
    program = "assert error(socket.socket, socket.AF_UNIX) == 'EACCES'; socket.socketpair(); os.openpty()"
    check(site, program, "workspace,offline")


@on(OLD)
def test_without_pidfd_getfd_only_unix_sockets_are_lost(site):
    program = """
assert error(socket.socket, socket.AF_UNIX) == 'EACCES'
socket.create_connection((server := socket.create_server(('127.0.0.1', 0))).getsockname())
os.openpty()
"""
    check(site, program, main=refusing("pidfd_getfd"))
