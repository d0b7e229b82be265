"""The doctor's trial of ordinary work: a fresh `ralx` does each kind under `workspace`, in a scratch home."""

import os
import socket
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

from ralx.cli.doctor_trial import run_ralx
from ralx_workers.sandbox.network.variables import is_for_a_proxy

HOSTS = "hosts"

# The key of an act is the topic of the shortfall that would explain its failure.
_ACTS = {
    "shared memory": "import _multiprocessing as m; m.SemLock(1, 1, 1, f'/{name}', True)",
    "shared folder": "os.mkdir(f'/dev/shm/{name}'); os.rmdir(f'/dev/shm/{name}')",
    "terminal": "os.openpty()",
    "terminal by name": "os.open(os.ttyname(os.openpty()[1]), os.O_WRONLY | os.O_NOCTTY)",
    "job control": "os.login_tty(os.openpty()[1]); os.tcsetpgrp(0, os.getpid())",
    "cache": "open(os.environ.get('XDG_CACHE_HOME', os.environ['HOME']) + '/file', 'x')",
    "git": "open('../.git/index.lock', 'x')",
    "earlier command": "os.kill(int(open('pid').read()), signal.SIGKILL)",
    "signal a group": "os.setpgid(0, 0); os.kill(0, signal.SIGCONT)",
    "unix server": "(s := socket.socket(1)).bind('s'); s.listen(); socket.socket(1).connect('s')",
    "datagram": "socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)",
    "rename": "os.makedirs('a/b'); os.rename('a/b', 'b')",
    "truncate": "os.truncate('pid', 0)",
}
_AS_ROOT = {"chown": "open('theirs/new', 'x'); os.chown('theirs/new', 1, 1); os.chmod('theirs/new', 0o600)"}

_SCRIPT = """
let [leave, acts, ask, port] = !{args}
let run = { |code| ../../python -I -S -c $code }
run $leave
run $acts
if !{equal $port ''} { return () } else { grant [net: `hosts ["127.0.0.1:$port"]] { run $ask } }
"""

_LEAVE_A_PROCESS = """
import os, time
if pid := os.fork():
    open("pid", "x").write(str(pid))
else:
    os.closerange(0, 3)
    time.sleep(20)
"""

# Each prints a line: its key, a tab, and what went wrong if anything did.
_TRY_EACH = """
import _signal as signal, _socket as socket, os
name = "ralx-doctor-" + os.urandom(8).hex()
for key, act in {acts!r}.items():
    if os.fork() == 0:
        report, problem = os.dup(1), ""
        try:
            exec(act)
        except Exception as error:
            problem = error
        os.write(report, f"{{key}}\\t{{problem}}\\n".encode())
        os._exit(0)
    os.wait()
"""

_ASK_THE_PROXY = """
import _socket, binascii, os
login, _, address = os.environ["http_proxy"].removeprefix("http://").rpartition("@")
def connects(port):
    proxy = _socket.socket()
    proxy.connect(("127.0.0.1", int(address.rpartition(":")[2])))
    key = binascii.b2a_base64(login.encode(), newline=False)
    proxy.sendall(b"CONNECT 127.0.0.1:%d HTTP/1.1\\r\\n" % port)
    proxy.sendall(b"Proxy-Authorization: Basic %s\\r\\n\\r\\n" % key)
    return b" 200" in proxy.recv(12)
listed, other = {ports!r}
problem = "an unlisted host was reached" if connects(other) else ""
print("hosts", problem if connects(listed) else "a listed host was not reached", sep="\\t")
"""


def try_work(*, has_network: bool, patience: float = 20.0) -> dict[str, str]:
    """What went wrong with each kind of work that was tried, or an empty text."""
    with tempfile.TemporaryDirectory(prefix="ralx-doctor-") as folder, ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(2 * has_network)
        ]
        ports = [server.getsockname()[1] for server in servers]
        acts = _ACTS | (_AS_ROOT if _prepare(Path(folder)) else {})
        env = {
            name: value
            for name, value in os.environ.items()
            if not (name.startswith(("XDG_", "GIT_")) or is_for_a_proxy(name))
        }
        programs = _LEAVE_A_PROCESS, _TRY_EACH.format(acts=acts), _ASK_THE_PROXY.format(ports=ports)
        lines, why = run_ralx(
            ["--capabilities", "workspace", "-c", _SCRIPT, *programs, str(ports[0]) if ports else ""],
            folder,
            patience,
            cwd=f"{folder}/project/part",
            env=env | {"HOME": f"{folder}/home", "TMPDIR": f"{folder}/tmp"},
        )
    found = {key: problem for key, _, problem in (line.partition("\t") for line in lines)}
    return {key: found.get(key, why) for key in (*acts, *[HOSTS] * has_network)}


def _prepare(folder: Path) -> bool:
    """Whether a folder could be given to another user."""
    for name in ("home", "tmp", "project/part/theirs"):
        (folder / name).mkdir(parents=True)
    git = folder / "project/.git"
    for name in ("hooks", "objects", "refs"):
        (git / name).mkdir(parents=True)
    (git / "HEAD").write_text("ref: refs/heads/main\n")
    (git / "config").touch()
    with suppress(OSError):
        os.chown(folder / "project/part/theirs", 1000, 1000)
        return os.geteuid() == 0
    return False
