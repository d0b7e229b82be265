"""Who gets into a session, and which servers a client trusts."""

import os
import resource
import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from harness import ralx
from ralx_workers import Refused
from ralx_workers.client.connect import connect
from ralx_workers.wire.handshake import Handshake, full_version
from sessions.connecting import PRELUDE, STAY, VERSION, client, dial, folder, listen, pid_of  # noqa: F401

# ruff: noqa: F811

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can do this")

TRY = """
try:
    connect(folder, VERSION, [], starts=False).close()
    print("let in", flush=True)
except Refused as refusal:
    print(refusal, flush=True)
"""
INSIST = """
from ralx_workers.wire.handshake import Handshake, full_version
peer = socket.socket(socket.AF_UNIX)
peer.connect(socket_address(directory if "directory" in dir() else os.open(folder.path, os.O_PATH)))
shake = Handshake(peer)
while not (said := shake.receive()): pass
if said[0] == "hello":
    shake.send("hello", full_version(VERSION), shake.answer(said[3]), shake.challenge())
    while not (said := shake.receive()): pass
print(*said, flush=True)
"""
"""A client that leaves all the judging to the server."""

NO_NEW_PRIVS = "system.call_libc('prctl', 38, 1, 0, 0, 0)\n"
SECCOMP = (
    "from ralx_workers.sandbox.linux import seccomp\n"
    "seccomp.install(seccomp.assemble([seccomp.Rule('bpf')]))\n"
)
LANDLOCK = (
    "from ralx_workers.sandbox.linux import landlock\nlandlock.Ruleset(landlock.MAKE_DEVICE).enforce()\n"
)
NO_CAPABILITIES = """
for number in range(int(open("/proc/sys/kernel/cap_last_cap").read()) + 1):
    system.call_libc("prctl", 24, number, 0, 0, 0)
system.call_libc("capset", struct.pack("Ii", 0x20080522, 0), bytes(24))
"""
CONTAINER = NO_NEW_PRIVS + SECCOMP


def said(code, **options):
    with client(code, **options) as process:
        return process.communicate()[0].splitlines()


def test_the_format_of_the_handshake_never_changes(folder):
    with connect(folder, VERSION, []) as server, dial(folder) as peer, peer.makefile("rb", 0) as stream:
        assert stream.read(4) == b"ralx"
        hello, version, python, fd = stream.read(int.from_bytes(stream.read(2), "big")).split(b"\0")
        assert (hello, python) == (b"hello", sys.executable.encode())
        assert version == b"1.0 on Python 3.%d" % sys.version_info.minor
        answer = os.readlink(b"/proc/%d/fd/%b" % (pid_of(server), fd))
        body = b"\0".join([b"hello", version, answer, b"%d" % peer.fileno()])
        for byte in b"ralx" + len(body).to_bytes(2, "big") + body:
            peer.send(bytes([byte]))
        expected = b"welcome\0" + os.readlink(b"/proc/self/fd/%d" % peer.fileno())
        assert stream.read(6 + len(expected)) == b"ralx" + len(expected).to_bytes(2, "big") + expected


def test_no_byte_past_a_message_is_taken():
    near, far = socket.socketpair()
    with near, far:
        Handshake(far).send("welcome", "x")
        far.send(b"frame")
        shake = Handshake(near)
        assert [shake.receive(), shake.receive(), near.recv(9)] == [None, ["welcome", "x"], b"frame"]


def test_another_version_is_told_what_runs_and_harms_nothing(folder):
    with connect(folder, VERSION, []) as server:
        with pytest.raises(Refused) as refusal:
            connect(folder, "2.0", [])
        for part in (full_version(VERSION), full_version("2.0"), f"pid {pid_of(server)}", sys.executable):
            assert part in str(refusal.value)
        assert said("VERSION = '2.0'" + INSIST)[0].startswith("refused its server runs ralx 1.0")
        with connect(folder, VERSION, []) as again:
            assert pid_of(again) == pid_of(server)


def test_silence_and_rubbish_hold_up_nobody(folder):
    with connect(folder, VERSION, []) as server, ExitStack() as stack:
        silent = [stack.enter_context(dial(folder)) for _ in range(140)]
        silent[-1].send(b"ralx\xff\xffhalf")
        for rubbish in (b"GET / ", b"ralx\0\0", b"ralx\0\2\xff\0", b"ralx\0\5hello"):
            with dial(folder) as peer, peer.makefile("rb") as stream:
                peer.send(rubbish)
                assert b"welcome" not in stream.read()
        with silent[0].makefile("rb") as oldest:
            assert b"welcome" not in oldest.read()
        with connect(folder, VERSION, []) as again:
            assert pid_of(again) == pid_of(server)


def test_a_server_with_no_descriptor_left_says_so_and_recovers(folder):
    with connect(folder, VERSION, []) as server:
        pid = pid_of(server)
        limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
        highest = max(fd for fd in map(int, os.listdir(f"/proc/{pid}/fd")) if fd < 100)
        for room in (1, 2, 3):  # It runs out at each of a handshake's descriptors in turn.
            resource.prlimit(pid, resource.RLIMIT_NOFILE, (highest + room, limits[1]))
            with ExitStack() as stack, pytest.raises(Refused, match=r"cannot take another client: .*files"):
                for _ in range(100):
                    stack.enter_context(connect(folder, VERSION, []))
        resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)
        with connect(folder, VERSION, []) as again:
            assert pid_of(again) == pid


def test_no_profile_lets_a_command_in(folder, tmp_path):
    (tmp_path / "try.py").write_text(PRELUDE + TRY)
    run = f"{sys.executable} try.py"
    grants = [
        "net: `offline",
        f"exec: [allow: [`absolute '{os.path.realpath(sys.executable)}']]",
        "fs: [read: [`absolute /]]",
        "fs: [read: [`absolute /], write: [`cwd .]]",
    ]
    with connect(folder, VERSION, []):
        ran = ralx(
            "-c", "\n".join([run, *(f"grant [{grant}] {{ {run} }}" for grant in grants)]), cwd=tmp_path
        )
    first, *confined = ran.stdout.splitlines()
    assert first == "let in" and len(confined) == len(grants), ran.stderr
    assert all(line.endswith("run this outside the sandbox") for line in confined), confined


@pytest.mark.parametrize(
    ("base", "further", "how"),
    [
        ("", NO_NEW_PRIVS, "no_new_privs"),
        (CONTAINER, SECCOMP, "a further seccomp filter"),
        (CONTAINER, LANDLOCK, "Landlock"),
        pytest.param("", NO_CAPABILITIES, "capabilities", marks=needs_root),
    ],
    ids=["no_new_privs", "seccomp", "landlock", "capabilities"],
)
def test_only_equal_confinement_is_let_in_either_way(folder, base, further, how):
    if how == "no_new_privs" and "NoNewPrivs:\t1" in Path("/proc/self/status").read_text():
        pytest.skip("the tests run under no_new_privs")
    with client(base + STAY) as starter:
        starter.stdout.readline()
        equal, told, insisted = said(base + TRY + further + TRY + INSIST)
    assert equal == "let in"
    assert "this process is more confined than the session's server" in told and how in told
    assert insisted.startswith("refused") and how in insisted

    other = "folder = SessionFolder.named('planted')\n"
    with client(other + base + further + STAY) as planter:
        pid = int(planter.stdout.readline())
        (told,) = said(other + base + TRY)
        os.kill(pid, 9)
    assert f"its server (pid {pid}) is more confined than this process" in told and how in told


@pytest.mark.parametrize("kind", ["--mount", "--net", "--pid --fork --mount-proc"])
def test_another_namespace_is_refused(folder, kind):
    under = ["unshare", *([] if os.geteuid() == 0 else ["--map-root-user"]), *kind.split()]
    if not shutil.which("unshare") or subprocess.run([*under, "true"], capture_output=True).returncode:
        pytest.skip("this user can make no namespace")
    with connect(folder, VERSION, []):
        told, insisted = said(TRY + INSIST, under=under)
    assert "confined" in told and insisted.startswith("refused")


@needs_root
def test_another_user_is_refused_either_way(folder):
    as_nobody = "directory = os.open(folder.path, os.O_PATH); os.seteuid(65534)\n"
    with connect(folder, VERSION, []):
        for path in (folder.path, folder.socket):
            os.chmod(path, 0o777)
        assert said(INSIST.replace("peer = ", as_nobody + "peer = ", 1)) == [
            "refused it belongs to another user (uid 0)"
        ]
    os.unlink(folder.socket)
    plant = (
        "s = socket.socket(socket.AF_UNIX); s.bind(socket_address(directory)); s.listen(); print(flush=True)"
    )
    with client(f"{as_nobody}{plant}; print(s.accept()[0].recv(9))") as planter:
        planter.stdout.readline()
        with pytest.raises(Refused, match=r"belongs to another user \(uid 65534\)"):
            connect(folder, VERSION, [])
        assert planter.stdout.read() == "b''\n"


def test_the_answer_must_come_from_the_process_that_connected(folder):
    hand_on = INSIST.replace("    shake.send", "    if os.fork(): os.wait(); exit()\n    shake.send")
    with connect(folder, VERSION, []):
        assert said(INSIST)[0].startswith("welcome")
        assert said(hand_on)[0].startswith("refused")


@pytest.mark.parametrize(
    ("messages", "why"),
    [
        ([("hello", full_version(VERSION), "python", "0"), ("welcome", "a guess")], "is not trusted"),
        ([("hello", full_version(VERSION), "python", "../environ")], "not a ralx server"),
        ([("refused", "\x1b[2J")], r"\\x1b\[2J"),
        ([("greetings",)], "not a ralx server"),
    ],
    ids=["no proof", "a path for a challenge", "escapes", "rubbish"],
)
def test_a_false_server_is_refused(folder, messages, why):
    with listen(folder) as impostor, ThreadPoolExecutor(1) as pool:
        connecting = pool.submit(connect, folder, VERSION, [])
        with impostor.accept()[0] as peer, closing(Handshake(peer)) as shake:
            shake.challenge()
            for message in messages:
                shake.send(*message)
            with pytest.raises(Refused, match=why):
                connecting.result()
