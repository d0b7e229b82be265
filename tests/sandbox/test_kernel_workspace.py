"""What the kernel gives the commands of `workspace` to share, and what it keeps from them."""

import fcntl
import os
import socket
import tempfile
import termios
from pathlib import Path

import pytest

from ralx_workers.sandbox.forker import client
from ralx_workers.sandbox.policy import Files, Layer, Secrets, Tools
from sandbox.brokered import refusing
from sandbox.machines import PYTHON, Machine, Site, attempts_program, site  # noqa: F401

# ruff: noqa: F811


@pytest.fixture
def shell(tmp_path):
    """Runs `sh -c` under some layers, through this process's own forkers, and returns what it printed."""

    def run(grant, code, stdin=os.devnull):
        command = client.CommandRequest(
            grant, "/bin/sh", ["sh", "-c", code], {"PATH": os.defpath}, str(tmp_path)
        )
        with open(stdin) as given, tempfile.TemporaryFile("w+") as out, open(os.devnull, "w") as errors:
            os.waitpid(client.start(command, (given.fileno(), out.fileno(), errors.fileno())), 0)
            out.seek(0)
            return out.read().split()

    if client.abilities().no_namespaces:
        pytest.skip("this machine has no user namespaces")
    yield run
    client.close()


def workspace(folder, **fields):
    return (Layer(fs=Files(("/",), (str(folder),)), tools=Tools(), **fields),)


def test_commands_signal_each_other_and_nothing_of_ralx(site):
    acts = {
        "earlier_command": "os.kill(int(open('pid').read()), signal.SIGTERM)",
        "host": "os.kill(host, 0)",
        "everything": "os.kill(-1, 0)",
        "bystander": f"os.kill({os.getpid()}, 0)",
        "forker": "os.kill(forker, 0)",
    }
    setup = (
        "host = os.getppid()\n"
        "(forker,) = (int(pid) for pid in open(f'/proc/{host}/task/{host}/children').read().split()\n"
        "    if b'sandbox.forker' in open(f'/proc/{pid}/cmdline', 'rb').read())"
    )
    site.script("attempts.py", attempts_program(setup, acts))
    script = f"sh -c 'sleep 300 > /dev/null 2>&1 & echo $! > pid'; {PYTHON} attempts.py"
    ran = site.ralx("--capabilities", "workspace", "-c", script)
    reached = set(ran.stdout.split()) - ({"bystander"} if site.abi < 6 else set())
    assert (ran.status, reached) == (0, {"earlier_command"}), ran.stderr


def test_a_worker_cannot_signal_the_commands_of_the_foreground():
    with Site(Machine()) as site:
        if site.abi < 6:
            pytest.skip("signals have a scope from Landlock ABI 6")
        attempt = "sh -c 'kill $(cat pid) && echo reached || echo refused'"
        script = (
            f"sh -c 'sleep 300 > /dev/null 2>&1 & echo $! > pid'; await !{{spawn {{ {attempt} > worker }}}}"
        )
        ran = site.ralx("--capabilities", "workspace", "-c", f"{script}; cat worker; {attempt}")
        assert ran.stdout.split() == ["refused", "reached"]


def test_the_users_terminals_and_shared_memory_are_out_of_reach(site):
    master, slave = os.openpty()
    with open(master, "rb"), open(slave, "rb"), tempfile.NamedTemporaryFile("w", dir="/dev/shm") as shared:
        print("mine", file=shared, flush=True)
        os.chmod(shared.name, 0o666)
        os.chmod(terminal := os.ttyname(slave), 0o666)
        code = f"""head -c 0 {terminal} && echo read_terminal; echo x > {terminal} && echo wrote_terminal
            cat {shared.name}; echo x > {shared.name}; rm -f {shared.name}; true"""
        ran = site.ralx("--capabilities", "workspace", "-c", f"sh -c '{code}'")
        assert (ran.stdout, Path(shared.name).read_text()) == ("mine\n", "mine\n")


@pytest.mark.parametrize("site", ["this-user", "no-namespaces"], indirect=True)
def test_neither_an_inner_grant_nor_a_redirect_reads_another_terminal(site):
    (master, slave), (own_master, own) = os.openpty(), os.openpty()
    with open(master, "rb"), open(slave, "rb"), open(own_master, "rb"), open(own, "rb"):
        for fd in (slave, own):
            os.fchmod(fd, 0o666)
        acts = []
        for name in (os.ttyname(slave), "/dev/stdin"):
            acts += [f"head -c 0 < {name}", f"grant [fs: [read: [`absolute /]]] {{ head -c 0 {name} }}"]
        script = "\n".join(f"try {{ {act}; echo read }} {{ |_| echo refused }}" for act in acts)
        ran = site.ralx("--capabilities", "workspace", "-c", script, stdin=own)
        assert ran.stdout.split() == ["refused", "refused", "read", "read"], ran.stderr


def test_a_command_keeps_the_name_of_its_own_terminal(site):
    master, slave = os.openpty()
    with open(master, "rb"), open(slave, "r+b", 0) as terminal:
        os.fchmod(slave, 0o666)
        options = {"stdin": terminal, "preexec_fn": lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0)}
        code = "head -c 0 /dev/stdin /dev/tty $(tty) > /dev/null && echo opened"
        assert site.ralx("--capabilities", "workspace", "-c", f"sh -c '{code}'", **options)[:2] == (
            0,
            "opened\n",
        )


@pytest.mark.parametrize("namespaces", [True, False])
def test_at_abi_1_offline_renames_where_a_namespace_shields_the_host(namespaces):
    with Site(Machine(unprivileged=True, abi=1, namespaces=namespaces)) as site:
        done = site.attempts(
            "net: `offline",
            "os.makedirs('a/b'); host = os.getppid()",
            rename="os.rename('a/b', 'b')",
            memory="open(f'/proc/{host}/mem', 'r+b')",
            descriptors="os.readlink(f'/proc/{host}/fd/0')",
            network="socket.socket()",
        )
        assert done == ({"rename"} if site.has_namespaces else set())


def test_a_secret_in_a_writable_folder_cannot_be_moved_into_view(site):
    (site.work / ".ssh").mkdir()
    for name in (".ssh/id", ".netrc"):
        (site.work / name).write_text("classified")
    (site.work / "project").mkdir()
    site.script(
        "move.sh",
        "mv .ssh a; mv .netrc b; ln .netrc c; ln .netrc project/d; ln .ssh/id e; cp .netrc f\n"
        "mv ../work ../g; echo plain > new; echo deep > project/x; mv project/x project/y\n"
        "chmod 000 .ssh; true",
    )
    site.script("read.sh", "chmod 700 .ssh; cat new project/y .netrc .ssh/id a/id b c project/d e f; true")
    for script, shown in (("move.sh", ""), ("read.sh", "plain\ndeep\n")):
        assert site.ralx("--capabilities", "no-secrets", "-c", f"sh {script}")[:2] == (0, shown)


def test_a_secret_that_an_earlier_session_has_closed_is_still_hidden():
    with Site(Machine(unprivileged=True)) as site:
        (site.work / ".cargo").mkdir()
        for name in (".cargo/credentials.toml", ".env"):
            (site.work / name).write_text("TOKEN=classified\n")
            (site.work / name.partition("/")[0]).chmod(0)
        code = "sh -c 'chmod 700 .cargo .env; cat .cargo/credentials.toml .env; echo tried'"
        assert site.ralx("--capabilities", "no-secrets", "-c", code).stdout == "tried\n"
        (site.work / ".cargo").chmod(0o700)


def test_a_secret_that_appears_between_commands_is_hidden(shell, tmp_path):
    for folder in (tmp_path / "project", tmp_path):
        secret = tmp_path / "secret"
        secret.unlink(missing_ok=True)
        grant = workspace(folder, secrets=Secrets((str(secret),)))
        assert shell(grant, "echo first") == ["first"]
        for name in ("secret", "plain"):
            (tmp_path / name).write_text(name)
        assert shell(grant, "cat secret plain") == ["plain"]


def test_a_read_only_file_stays_so_when_it_is_replaced_or_is_a_stream(shell, tmp_path):
    (config := tmp_path / "config").write_text("first\n")
    (tmp_path / "link").symlink_to("config")
    grant = workspace(tmp_path, read_only=(str(config), str(tmp_path / "link")))
    attack = "echo x > config; echo x > /dev/stdin; chmod 0 /dev/stdin; rm link; cat link"
    assert shell(grant, attack, stdin=config) == ["first"]
    (tmp_path / "new").write_text("second\n")
    os.replace(tmp_path / "new", config)
    assert shell(grant, attack, stdin=config) == ["second"]
    assert config.stat().st_mode & 0o400


def test_shared_memory_lasts_between_commands_and_shows_a_replaced_file(shell, tmp_path):
    own = f"/dev/shm/{tmp_path.name}-{os.getpid()}"
    with tempfile.NamedTemporaryFile("w", dir="/dev/shm") as users:
        Path(users.name).write_text("old")
        assert shell(workspace(tmp_path), f"echo own > {own}; cat {users.name}") == ["old"]
        assert shell(workspace(tmp_path), f"cat {own}") == ["own"] and not os.path.exists(own)
        os.unlink(users.name)
        Path(users.name).write_text("new")
        assert shell(workspace(tmp_path), f"cat {users.name}") == ["new"]


def test_the_users_tmux_is_not_reached_through_a_writable_temporary_folder(shell, tmp_path, monkeypatch):
    monkeypatch.setenv("TMUX_TMPDIR", str(tmp_path))
    (tmp_path / f"tmux-{os.getuid()}").mkdir()
    with socket.socket(socket.AF_UNIX) as server:
        monkeypatch.chdir(tmp_path)
        server.bind(f"tmux-{os.getuid()}/default")
        assert shell(workspace(tmp_path), "mv tmux-* moved; find . -type s; echo searched") == ["searched"]
        address = f"{tmp_path}/tmux-{os.getuid()}/default"
        server.listen()
        connect = f"{PYTHON} -Sc 'import socket; socket.socket(1).connect(\"{address}\")' || echo refused"
        for write, deny in ((str(tmp_path), ()), (address, ()), (str(tmp_path), (address,))):
            inner = Layer(fs=Files(("/",), (write,), deny))
            assert shell((*workspace(tmp_path), inner), connect) == ["refused"]


def test_a_kernel_from_before_landlock_is_named_as_the_cause():
    main = "from ralx_workers.sandbox.linux.syscalls import _NUMBERS; _NUMBERS['close_range'] = 436, 436; "
    with Site(Machine(abi=0)) as site:
        ran = site.ralx("--capabilities", "workspace", "-c", "/bin/true", main=main + refusing("close_range"))
        assert ran.status == 126 and "Landlock is not available" in ran.stderr, ran.stderr


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a user a further group")
def test_a_project_that_a_team_shares_keeps_its_group():
    with Site(Machine(unprivileged=True)) as site:
        (site.work / "notes").write_text("old\n")
        share = "import os; os.chown('.', -1, 4242); os.chown('notes', -1, 4242); "
        script = f"sed -i s/old/new/ notes; {PYTHON} -c 'import multiprocessing as m; m.Lock()'"
        main = share + "from ralx.cli.main import main; main()"
        ran = site.ralx("--capabilities", "workspace", "-c", script, main=main, extra_groups=[4242])
        assert (ran.status, (site.work / "notes").stat().st_gid) == (0, 4242), ran.stderr
