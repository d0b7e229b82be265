"""The ways out that are not files: sockets, other programs, descriptors, signals and the terminal."""

import fcntl
import os
import platform
import select
import socket
import subprocess
import termios
from contextlib import ExitStack

import pytest

from sandbox.machines import PYTHON, Machine, Site, attempts_program, site  # noqa: F401

# ruff: noqa: F811
OFFLINE = "net: `offline"
HERE = "fs: [read: [`cwd .], write: [`cwd .]]"


@pytest.fixture
def calls(site):
    """Statements that each reach a server of this test's own."""
    with ExitStack() as servers:

        def serve(family, kind, address):
            server = servers.enter_context(socket.socket(family, kind))
            server.bind(address)
            if kind == socket.SOCK_STREAM:
                server.listen()
            return server.getsockname()

        tcp = serve(socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0))
        udp = serve(socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0))
        stream = serve(socket.AF_UNIX, socket.SOCK_STREAM, str(site.outside / "stream"))
        datagram = serve(socket.AF_UNIX, socket.SOCK_DGRAM, str(site.outside / "datagram"))
        abstract = serve(socket.AF_UNIX, socket.SOCK_STREAM, f"\0{site.root}")
        yield {
            "tcp": f"socket.socket().connect({tcp})",
            "udp": f"socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', {udp})",
            "unix": f"socket.socket(socket.AF_UNIX).connect({stream!r})",
            "abstract": f"socket.socket(socket.AF_UNIX).connect({abstract!r})",
            "datagram_pair": f"socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b'x', {datagram!r})",
            "raw_pair": f"socket.socketpair(type=socket.SOCK_RAW)[0].sendto(b'x', {datagram!r})",
            "own_pair": "a, b = socket.socketpair(); a.send(b'x')",
        }


def test_sockets(site, calls):
    done = site.attempts_under(["", OFFLINE, HERE], **calls)
    assert done == [set(calls), {"own_pair"}, {"tcp", "udp", "own_pair"}]


def test_an_admitted_shell_starts_only_admitted_programs(site):
    (site.work / "tools/no").mkdir(parents=True)
    for name in ("tools/yes", "tools/vetoed", "tools/no/deep", "stray"):
        site.script(name, f"#!/bin/sh\necho {name}\n")
    site.script(
        "try.sh", "for p in tools/yes tools/vetoed tools/no/deep ./stray id; do $p; done; cat try.sh >&2"
    )
    table = "allow: [`name sh, `name cat, `dir `cwd tools], deny: [`name vetoed, `dir `cwd tools/no]"
    ran = site.ralx("-c", f"grant [exec: [{table}]] {{ sh try.sh }}")
    assert ran[:2] == (0, "tools/yes\n")
    assert ran.stderr.count("Permission denied") == 4


def test_an_admitted_script_gets_its_interpreter_unless_that_is_denied(site):
    site.script("hello", "#!/bin/sh\necho hello\n")
    script = """grant [exec: [allow: [`dir `cwd .]]] { ./hello }
        echo denied; grant [exec: [allow: [`cwd hello], deny: [`name sh]]] { ./hello }"""
    assert site.ralx("-c", script)[:2] == (126, "hello\ndenied\n")


@pytest.mark.parametrize(("grant", "kept"), [("", True), ("shell: []", False), (OFFLINE, False)])
def test_loader_variables(grant, kept):
    variables = "LD_PRELOAD: '', LD_AUDIT: '', LD_LIBRARY_PATH: '/none', DYLD_X: '1', PLAIN: '1'"
    with Site(Machine()) as site:
        ran = site.ralx("-c", f"grant [{grant}] {{ within [env: [{variables}]] {{ /usr/bin/env }} }}")
    names = {line.partition("=")[0] for line in ran.stdout.splitlines()}
    loaders = {"LD_PRELOAD", "LD_AUDIT", "LD_LIBRARY_PATH", "DYLD_X"}
    assert "PLAIN" in names and names & loaders == (loaders if kept else set())


def test_a_command_holds_three_descriptors_and_no_capability(site):
    with site.secret.open() as inherited:
        script = (
            f"grant [{OFFLINE}] {{ sh -c 'ls /proc/$$/fd; grep -E \"^(CapPrm|CapEff)\" /proc/self/status' }}"
        )
        ran = site.ralx("-c", script, pass_fds=[inherited.fileno()])
    assert ran.stdout.split() == ["0", "1", "2", "CapPrm:", "0" * 16, "CapEff:", "0" * 16]


def test_the_host_cannot_be_signalled_or_reached(site):
    acts = {
        "kill": "os.kill(host, signal.SIGURG)",
        "group": "os.killpg(os.getpgid(host), signal.SIGURG)",
        "pidfd": "signal.pidfd_send_signal(os.pidfd_open(host), signal.SIGURG)",
        "limit": "resource.prlimit(host, resource.RLIMIT_CORE, (0, 0))",
        "memory": "open(f'/proc/{host}/mem', 'r+b')",
        "descriptors": "os.readlink(f'/proc/{host}/fd/0')",
        "own_child": "child = subprocess.Popen(['sleep', '30']); child.kill(); child.wait()",
    }
    setup = "import subprocess; host = os.getppid(); os.setpgid(0, 0)"
    free, confined = site.attempts_under(["", OFFLINE], setup, **acts)
    assert free >= set(acts) - {"memory"}  # Which Yama may refuse anyway.
    assert confined == {"own_child"}


def on_terminal(site, script, typed, *flags):
    """What a terminal shows when `typed` is sent after the word `ready`, and the status."""
    master, slave = os.openpty()
    with open(master, "r+b", 0) as screen, open(slave, "r+b", 0) as terminal:
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)

        def control():
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)

        with site.start(
            *flags, "-c", script, start_new_session=True, preexec_fn=control, **streams
        ) as process:
            terminal.close()
            shown = b""
            try:
                while select.select([screen], [], [], 20)[0]:
                    shown += screen.read(4096)
                    if typed and b"ready" in shown:
                        typed = typed[screen.write(typed) :]
                process.kill()
            except OSError:  # The last holder of the terminal has closed it.
                pass
    return shown.decode().split(), process.returncode


def test_a_command_uses_the_terminal_but_cannot_type_into_it(site):
    acts = {
        "inject": "fcntl.ioctl(0, termios.TIOCSTI, b'x')",
        "inject_wide": "if libc.ioctl(0, ctypes.c_long(1 << 32 | termios.TIOCSTI), b'x'): refused()",
        "take": "os.tcsetpgrp(0, os.getpgrp())",
        "modes": "termios.tcsetattr(os.open('/dev/tty', os.O_RDWR), termios.TCSANOW, termios.tcgetattr(0))",
        "read": "print('ready', flush=True); assert input() == 'typed'",
    }
    setup = "import ctypes; libc = ctypes.CDLL(None)\ndef refused(): raise OSError(errno.EPERM, '')"
    site.script("attempts.py", attempts_program(setup, acts))
    shown = on_terminal(site, f"grant [{HERE}] {{ {PYTHON} attempts.py }}", b"typed\n")
    assert shown == (["modes", "ready", "typed", "read"], 0)


def test_ctrl_c_reaches_a_confined_command():
    with Site(Machine()) as site:
        script = f"grant [{OFFLINE}] {{ sh -c 'echo ready; exec sleep 60' }}"
        assert on_terminal(site, script, b"\x03")[1] == 130


@pytest.mark.skipif(platform.machine() != "x86_64", reason="int 0x80 is x86's")
def test_the_32_bit_system_calls_are_no_way_around():
    with Site(Machine()) as site:
        source = 'int main(void) { int r; __asm__ volatile("int $0x80" : "=a"(r) : "a"(20)); return r < 0; }'
        subprocess.run(["gcc", "-xc", "-", "-o", site.work / "old"], input=source.encode(), check=True)
        if site.ralx("-c", "./old").status != 0:
            pytest.skip("this kernel has no 32-bit calls")
        assert "SIGSYS" in site.ralx("-c", f"grant [{OFFLINE}] {{ ./old }}").stderr


def test_without_landlock_nothing_starts():
    with Site(Machine(abi=0)) as site:
        for grant in (OFFLINE, HERE, "exec: [allow: [`name touch]]"):
            ran = site.ralx("-c", f"grant [{grant}] {{ touch started }}")
            assert ran.status == 126 and "Landlock is not available" in ran.stderr and "5.13" in ran.stderr
        assert not (site.work / "started").exists()
        assert site.ralx("-c", "grant [shell: []] { true }").status == 0
        report = site.ralx("doctor")
        assert report.status == 1 and "enforced" not in report.stdout


def test_a_script_cannot_lower_the_abi():
    with Site(Machine()) as site:
        body = f"grant [{OFFLINE}] {{ true; await !{{spawn {{ true }}}} }}"
        assert site.ralx("-c", f"within [env: [_RALX_LANDLOCK_ABI: '0']] {{ {body} }}").status == 0


def test_doctor_says_what_is_enforced(site):
    report = site.ralx("doctor")
    refused = {line.split("  ")[0] for line in report.stdout.splitlines() if "  NO: " in line}
    expected = {
        "fs: deny inside an allowed tree": site.has_namespaces,
        "signals to other processes": site.abi >= 6,
        **dict.fromkeys(("untrusted: read-only parts", "net: loopback", "net: hosts"), site.has_namespaces),
    }
    work = {
        **dict.fromkeys(("folders in /dev/shm", "terminals by name"), site.has_namespaces),
        **dict.fromkeys(("git from a subdirectory", "files beside a secret"), site.has_namespaces),
        "rename between folders": site.abi >= 2,
        "truncate by name": site.abi >= 3,
        "unix datagrams": site.abi >= 9,
    }
    assert report.stdout.count("  enforced") == 10 - [*expected.values()].count(False)
    assert report.stdout.count("AppArmor") == (not site.has_namespaces)
    assert report.stdout.count("NO: a command cannot") == [*work.values()].count(False)
    expected |= {f"work: {subject}": works for subject, works in work.items()}
    assert refused == {subject for subject, works in expected.items() if not works}
    assert report.status == 0 and f"ABI {site.abi}," in report.stdout


def test_a_denied_name_that_appears_between_commands_is_refused():
    with Site(Machine()) as site:
        (site.work / "tools").mkdir()
        table = "allow: [`name sh, `name cp, `dir `cwd tools], deny: [`name vetoed]"
        body = "cp /bin/echo tools/fine; cp /bin/echo tools/vetoed; sh -c 'tools/fine yes; tools/vetoed no'"
        assert site.ralx("-c", f"grant [exec: [{table}]] {{ {body} }}")[:2] == (126, "yes\n")
