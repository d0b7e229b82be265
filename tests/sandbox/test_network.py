"""A session's private network, and real programs that reach the machine's loopback through its proxy."""

import json
import os
import shutil
import socket
import subprocess
import sys
import urllib.error
import urllib.request
import zipfile
from base64 import b64encode
from threading import Thread
from types import SimpleNamespace

import psutil
import pytest

import ralx
from ralx.runtime.process.confined_child import ConfinedCommand
from ralx_workers.sandbox.network import client, meeting
from ralx_workers.sandbox.network.variables import is_for_a_proxy
from ralx_workers.sandbox.policy import Layer, Unenforceable
from sandbox.machines import MACHINES, Site, _has_namespaces
from sandbox.servers import PYTHON, SERVE, serving_files, upstream_proxy
from sessions.conftest import jobs  # noqa: F401

pytestmark = pytest.mark.skipif(
    not (_has_namespaces(False) and shutil.which("curl")), reason="needs user namespaces and curl"
)

FETCH = f"""
let get = {{ |url| try {{ curl -qfs $url }} {{ |e| echo $e[status] }} }}
let serve = {{ |port|
    let answers = {{ grant [net: `loopback] {{ curl -qso /dev/null "127.0.0.1:$port" }} }}
    spawn [service: true, ready: $answers] {{ grant [net: `loopback] {{ {PYTHON} serve.py $port }} }}
}}
"""
"""`get` prints the page, or curl's status: 7 if nothing listens, and 22 for a refusal."""


@pytest.fixture
def port(tmp_path, monkeypatch):
    """Of a server on the machine's loopback, which has the working directory and answers `outside`."""
    for name in [*filter(is_for_a_proxy, os.environ)]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "index.html").write_text("outside\n")
    (tmp_path / "serve.py").write_text(SERVE)
    with serving_files(tmp_path) as port:
        yield port


def words(session, code):
    ran = session.run(code)
    assert ran.status == 0, ran
    return ran.stdout.decode().split()


def gateways():
    return [child for child in psutil.Process().children() if "network.gateway" in " ".join(child.cmdline())]


def fetcher():
    def fetch(url):
        try:
            with urllib.request.urlopen(url) as answer:
                return answer.read().decode().strip()
        except urllib.error.URLError as error:
            return str(error.reason)

    return fetch


def test_a_session_reaches_its_own_servers_and_nobody_elses(port):
    here, there = "http://127.0.0.1:80/", f"http://127.0.0.1:{port}/"
    with ralx.Session() as one:
        words(one, f"{FETCH}\nawait-ready !{{serve 80}}")
        both = f"grant [net: `loopback] {{ get {here}; get {there} }}"
        nested = f"!{{await !{{spawn {{ await !{{spawn {{ {both} }}}} }}}}}}[value][stdout]"
        assert words(one, both) == ["inside", "7"]
        assert one.run(nested).value == b"inside\n7\n"
        assert words(one, f"grant [net: `offline] {{ {both} }}") == ["7", "7"]
        fetch = fetcher()
        assert one.spawn(fetch, here, capabilities="loopback").result() == "inside"
        inner = one.spawn(
            lambda: ralx.spawn(lambda: [fetch(here), fetch(there)], capabilities="loopback").result()
        )
        assert inner.result() == ["inside", "[Errno 111] Connection refused"]
        (own,) = gateways()
        with ralx.Session() as two:
            assert words(two, FETCH + both) == ["7", "7"]
        assert gateways() == [own]
    assert gateways() == []


def test_lists_admit_the_machines_ports_beside_the_sessions_and_intersect(port, tmp_path):
    with ralx.Session() as session, serving_files(tmp_path) as other:
        words(session, f"{FETCH}\nawait-ready !{{serve 80}}")
        each = f"get 127.0.0.1:{port}; get localhost:{other}; get 127.0.0.1:{other}; get localhost:80"
        first, second = f"'127.0.0.1:{port}'", f"'LocalHost:{other}'"

        def under(*nets):
            return words(
                session, "".join(f"grant [net: {net}] {{ " for net in nets) + each + " }" * len(nets)
            )

        assert under(f"`hosts [{first}, {second}]") == ["outside", "outside", "22", "inside"]
        assert under("`hosts ['127.0.0.1']") == ["outside", "22", "outside", "inside"]
        assert under(f"`hosts [{first}]", f"`hosts [{first}, {second}]") == ["outside", "22", "22", "inside"]
        assert under("`loopback", f"`hosts [{first}]") == ["22", "22", "22", "inside"]
        assert under("`hosts ['a.test']") == under("`hosts []") == ["7", "7", "7", "inside"]
        assert under(f"`hosts [{first}]", "`offline") == ["7"] * 4
        direct = f"grant [net: `hosts [{first}]] {{ curl -qs --noproxy '*' 127.0.0.1:{port} }}"
        assert session.run(direct).status == 7


def test_refusals_belong_to_their_command_and_a_daemon_keeps_its_way_out(port, tmp_path):
    cx = SimpleNamespace(
        grant=(Layer(hosts=(f"127.0.0.1:{port}",)),),
        port=SimpleNamespace(network=str(tmp_path)),
        stdin=None,
        cwd=str(tmp_path),
    )
    (output, into), (go, release) = os.pipe(), os.pipe()

    def sh(code):
        command = ConfinedCommand(cx, "/bin/sh", ["sh", "-c", code], {"PATH": os.defpath}, into, go, None)
        command.wait()
        return command

    with ralx.Session(), open(output) as lines:  # Its end closes the forker.
        first = sh(f"curl -qfs a.test https://b.test:8443; (read _ <&2; curl -qs 127.0.0.1:{port}) &")
        second = sh("curl -qfs a.test:81 a.test:81")
        assert (first.refused_hosts(), second.refused_hosts()) == (
            ["a.test:80", "b.test:8443"],
            ["a.test:81"],
        )
        for fd in (into, go, release):
            os.close(fd)
        assert lines.read() == "outside\n"
        client.close(cx.port.network)
        assert first.refused_hosts() == []


def test_git_pip_uv_and_npm_find_the_proxy(port, tmp_path, monkeypatch):
    url = f"http://127.0.0.1:{port}"
    git = "git -c user.name=a -c user.email=a@a.test -C repo"
    made = f"git init -q repo && {git} commit -q --allow-empty -m first && {git} update-server-info"
    subprocess.run(made, shell=True, check=True)
    (tmp_path / "simple/tiny").mkdir(parents=True)
    with zipfile.ZipFile(tmp_path / "simple/tiny/tiny-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n")
        wheel.writestr("tiny-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("tiny-1.0.dist-info/RECORD", "")
    described = {
        "name": "tiny",
        "dist-tags": {"latest": "1.0.0"},
        "versions": {"1.0.0": {"version": "1.0.0"}},
    }
    (tmp_path / "tiny").write_text(json.dumps(described))
    (tmp_path / "needs.txt").write_text("tiny\n")
    bin = os.path.dirname(sys.executable)
    uses = {
        "git": (f"ls-remote {url}/repo/.git", "HEAD"),
        f"{bin}/pip": (f"--isolated --disable-pip-version-check download -i {url}/simple tiny", "Saved"),
        f"{bin}/uv": (
            f"--no-config pip compile --python {sys.executable} --default-index {url}/simple needs.txt",
            "tiny==1.0",
        ),
        "npm": (f"view tiny version --no-update-notifier --registry {url}", "1.0.0"),
    }
    for name in [name for name in os.environ if name.lower().startswith(("uv_", "pip_", "npm_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    with ralx.Session() as session:
        for tool, (arguments, expected) in uses.items():
            if shutil.which(tool):
                ran = session.run(f"grant [net: `hosts ['127.0.0.1:{port}']] {{ {tool} {arguments} }}")
                assert expected in ran.stdout.decode(), ran


def test_the_upstream_proxy_is_ralxs_own_and_its_password_stays_out(port, monkeypatch):
    with upstream_proxy(heard := []) as upstream:
        for name in ("http_proxy", "HTTPS_PROXY", "PIP_PROXY"):
            monkeypatch.setenv(name, f"http://me:hunter2@127.0.0.1:{upstream}")
        with ralx.Session() as session:
            code = "grant [net: `hosts [a.test]] { curl -qs a.test; curl -qsp a.test; printenv }"
            said = words(session, f"within [env: [http_proxy: '127.0.0.1:{port}']] {{ {code} }}")
            assert said[:2] == ["upstream"] * 2 and "hunter2" not in str(said)
            left = words(session, "grant [net: `loopback] { printenv }")
            assert [word for word in left if is_for_a_proxy(word.partition("=")[0])] == []
    assert [b64encode(b"me:hunter2").decode() in head for head in heard] == [True, True]


def test_a_named_sessions_jobs_and_front_ends_share_a_network(port, jobs, monkeypatch):  # noqa: F811
    jobs.start("--capabilities", "loopback", "--service", "--", *PYTHON.split(), "serve.py", "80")
    with upstream_proxy([]) as upstream:
        monkeypatch.setenv("http_proxy", f"127.0.0.1:{upstream}")  # The server has started without it.
        with ralx.Session(name="default") as session:
            wait = "sh -c 'until curl -qs 127.0.0.1:80; do sleep 0.02; done'"
            assert session.run(f"grant [net: `loopback] {{ {wait} }}", timeout=15).stdout == b"inside\n"
            job = "spawn { grant [net: `hosts [a.test]] { curl -qs 127.0.0.1:80 a.test } }"
            assert session.run(f"!{{await !{{{job}}}}}[stdout]").value == b"inside\nupstream\n"


def test_a_callable_uses_the_proxy_and_what_it_spawns_only_narrows(port, tmp_path, monkeypatch):
    monkeypatch.setenv("https_proxy", "http://me:hunter2@127.0.0.1:1")
    (tmp_path / "both.ral").write_text(f"return [net: `hosts ['127.0.0.1:{port}', 'localhost:{port}']]")
    (tmp_path / "one.ral").write_text(f"return [net: `hosts ['localhost:{port}', '127.0.0.2:{port}']]")
    fetch, urls = fetcher(), [f"http://{host}:{port}/" for host in ("127.0.0.1", "localhost", "127.0.0.2")]

    def look():
        with open("/proc/self/environ") as initial:
            assert "hunter2" not in initial.read() + str(os.environ)
        return [*map(fetch, urls)]

    def with_a_child():
        return look(), ralx.spawn(look, capabilities="one.ral").result()

    no = [f"ralx: 127.0.0.{last}:{port} is not among the allowed hosts" for last in (1, 2)]
    with ralx.Executor(1, capabilities="both.ral") as executor:
        assert executor.submit(with_a_child).result() == [
            ["outside", "outside", no[1]],
            [no[0], "outside", no[1]],
        ]
    with ralx.Session() as session, pytest.raises(ralx.WorkerError, match="outermost spawn's capabilities"):
        session.spawn(
            lambda: ralx.spawn(int, capabilities="loopback").result(), capabilities="read-only"
        ).result()


def test_a_gateway_that_is_killed_or_stopped_loses_no_network(port):
    body = f"readlink /proc/self/ns/net; curl -qs 127.0.0.1:{port}"
    where = f"grant [net: `hosts ['127.0.0.1:{port}']] {{ {body} }}"
    with ralx.Session() as session:
        before = words(session, where)
        assert before[0] != os.readlink("/proc/self/ns/net") and before[1] == "outside"
        for harm in (psutil.Process.suspend, psutil.Process.kill):
            harm(*gateways())
            assert words(session, where) == before
        assert session.run(f"!{{await !{{spawn {{ {where} }}}}}}[stdout]").value.decode().split() == before


def test_the_network_outlasts_its_maker_and_ends_with_its_last_holder(tmp_path):
    name, grant = str(tmp_path), (Layer(hosts=()),)
    holders, seen = [client.Gateway(name) for _ in range(4)], []

    def enter(holder):
        seen.append(os.fstat(holder.route(grant).namespaces[1]).st_ino)

    racing = [Thread(target=enter, args=(holder,)) for holder in holders[:3]]
    for step in (Thread.start, Thread.join):
        for thread in racing:
            step(thread)
    for leaving, coming in ((holders[:2], holders[3]), (holders[2:3], holders[0])):
        for holder in leaving:
            holder.close()
        enter(coming)
    assert len(seen) == 5 and len({*seen}) == 1
    for holder in holders:
        holder.close()
    with socket.socket(socket.AF_UNIX) as silent:
        silent.bind(meeting.address_of(name))
        silent.listen()
        with pytest.raises(Unenforceable, match="does not answer"):
            meeting.enter(name, [], patience=0.02)


def test_a_confined_process_is_neither_given_a_network_nor_trusted_for_one(tmp_path):
    name, grant = str(tmp_path), (Layer(hosts=()),)
    holder = client.Gateway(name)
    boot = (
        "import sys; from ralx_workers.system import call_libc; call_libc('prctl', 38, 1, 0, 0, 0)\n"
        "from ralx_workers.sandbox.network import meeting\n"
        "print(meeting._ask(meeting.address_of(sys.argv[1]), 15)[1])\n"
        "try: meeting.enter(sys.argv[1], [])\n"
        "except Exception as error: print(error)"
    )
    try:
        holder.route(grant)
        said = subprocess.run([sys.executable, "-c", boot, name], capture_output=True, text=True).stdout
    finally:
        holder.close()
    assert said.startswith("[]\n") and "which is confined differently (no_new_privs)" in said


def test_a_shortage_of_descriptors_never_leaves_commands_on_the_machines_network(tmp_path):
    """Three are enough to start a gateway, and leave room for only the first of its two namespaces."""
    owner = """
import os, resource, sys
from contextlib import suppress
from ralx_workers.sandbox.forker import client as forkers
from ralx_workers.sandbox.network import client
from ralx_workers.sandbox.policy import Layer, Unenforceable

grant, taken = (Layer(hosts=()),), []
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
with suppress(OSError):
    while True:
        taken.append(os.dup(1))
for _ in range(3):
    os.close(taken.pop())
try:
    client.route(sys.argv[1], grant)
except Unenforceable as error:
    print(error, file=sys.stderr)
[*map(os.close, taken)]
command = forkers.CommandRequest(grant, '/bin/readlink', ['readlink', '/proc/self/ns/net'], {}, '/')
os.waitpid(forkers.start(command, (0, 1, 2), client.route(sys.argv[1], grant).namespaces), 0)
forkers.close(), client.close(sys.argv[1])
"""
    ran = subprocess.run([sys.executable, "-c", owner, tmp_path], capture_output=True, text=True)
    assert ran.stdout.startswith("net:") and ran.stdout.strip() != os.readlink("/proc/self/ns/net"), ran
    assert "could not be set up: Too many open files" in ran.stderr


@pytest.mark.parametrize("machine", ["unprivileged", "abi-1", "no-namespaces"])
def test_elsewhere_it_holds_or_the_command_does_not_start(machine, port):
    with Site(MACHINES[machine]) as site:
        fetch = f"curl -qs 127.0.0.1:{port}"
        code = (
            f"grant [net: `hosts ['127.0.0.1:{port}']] {{ {fetch}; grant [net: `loopback] {{ {fetch} -f }} }}"
        )
        ran = site.ralx("-c", code)
        if site.has_namespaces:
            assert (ran.status, ran.stdout) == (22, "outside\n"), ran.stderr
        else:
            assert (ran.status, ran.stdout) == (126, "")
            assert "apparmor_restrict_unprivileged_userns" in ran.stderr and "Docker" in ran.stderr


def test_no_socket_is_made_of_a_family_that_leaves_the_namespace():
    """A family that this kernel lacks would fail the program with another error."""
    with Site(MACHINES["abi-5"]) as site:
        acts = {
            name: f"socket.socket({family})" for name, family in (("ip", 2), ("bluetooth", 31), ("vsock", 40))
        }
        assert site.attempts("net: `loopback", interfaces="socket.if_nameindex()", **acts) == {
            "ip",
            "interfaces",
        }
