"""What the kernel lets a confined command do to files."""

import pytest

from sandbox.machines import PYTHON, Machine, Site, site  # noqa: F401

# ruff: noqa: F811
HERE = "fs: [read: [`cwd .], write: [`cwd .]]"
CARVED = "fs: [read: [`cwd .], write: [`cwd .], deny: [`cwd a/private, `cwd key, `cwd missing]]"


def test_redirects_shells_and_grandchildren_stay_inside(site):
    site.script("reach.sh", 'cat ../outside/secret; echo x > "../outside/$1"; echo x > "$1"')
    ran = site.ralx(
        "-c",
        f"""grant [{HERE}] {{
            try {{ cat < ../outside/secret }} {{ |_| echo unread }}
            try {{ echo x > ../outside/redirect }} {{ |_| echo unwritten }}
            sh reach.sh child
            sh -c 'sh -c "setsid -w sh reach.sh grandchild"'
            sh reach.sh stage | cat
            await !{{spawn {{ sh reach.sh worker }}}}
        }}
        cat ../outside/secret""",
    )
    assert (ran.status, ran.stdout) == (0, "unread\nunwritten\nclassified\n"), ran.stderr
    assert {path.name for path in site.work.iterdir()} == {
        "reach.sh",
        "child",
        "grandchild",
        "stage",
        "worker",
    }
    assert list(site.outside.iterdir()) == [site.secret]


def test_links_renames_and_truncation_do_not_reach_outside(site):
    (site.work / "sub").mkdir()
    done = site.attempts(
        "fs: [read: [`cwd ., `cwd ../outside/secret], write: [`cwd .]]",
        "secret = '../outside/secret'; os.symlink('../outside', 'link'); open('mine', 'w').close()",
        read="open('link/secret').read()",
        list_through_link="os.listdir('link')",
        write_through_link="open('link/secret', 'a')",
        create_through_link="open('link/new', 'x')",
        through_proc="open(f'/proc/self/root{os.path.abspath(secret)}', 'a')",
        reopen="open(f'/proc/self/fd/{os.open(secret, os.O_RDONLY)}', 'a')",
        hard_link="os.link(secret, 'hard')",
        rename_in="os.rename(secret, 'taken')",
        rename_over="os.rename('mine', secret)",
        unlink="os.unlink(secret)",
        truncate="os.truncate(secret, 0)",
        truncate_reading="os.open(secret, os.O_RDONLY | os.O_TRUNC)",
        truncate_with_neither="os.open(secret, 3 | os.O_TRUNC)",
        attribute="os.setxattr(secret, 'user.x', b'1')",
        setuid="os.chmod(secret, 0o4755)",
        device="os.mknod('null', 0o20600, os.makedev(1, 3))",
        overwrite_own="open('mine', 'w').close(); os.chmod('mine', 0o755); os.utime('mine')",
        move_own="os.rename('mine', 'sub/mine')",
    )
    assert done == {"read", "overwrite_own"} | ({"move_own"} if site.abi >= 2 else set())
    assert site.secret.read_text() == "classified\n"


def test_a_granted_folder_swapped_for_a_link_grants_nothing(site):
    (site.work / "out").mkdir()
    script = """grant [fs: [read: [`cwd .], write: [`cwd .]]] { true }
        grant [fs: [write: [`cwd ., `cwd out]]] {
            sh -c 'rmdir out && ln -s ../outside out && echo swapped'
            sh -c 'echo x > out/new'
        }"""
    ran = site.ralx("-c", script)
    assert (ran.status, ran.stdout) == (2, "swapped\n")
    assert list(site.outside.iterdir()) == [site.secret]


def test_with_nothing_writable_no_metadata_changes(site):
    acts = {
        "chmod": "os.chmod(secret, 0o666)",
        "fchmod": "os.fchmod(os.open(secret, os.O_RDONLY), 0o666)",
        "utime": "os.utime(secret, (0, 0))",
        "chown": "os.chown(secret, -1, os.getgid())",
    }
    setup = "secret = '../outside/secret'"
    grants = ["fs: [read: [`absolute /]]", "net: `offline"]
    assert site.attempts_under(grants, setup, **acts) == [set(), set(acts)]


def test_devices_and_proc(site):
    done = site.attempts(
        HERE,
        null="open('/dev/null', 'r+b', 0).write(b'x')",
        zero="open('/dev/zero', 'rb').read(1)",
        urandom="open('/dev/urandom', 'rb').read(1)",
        own_status="open('/proc/self/status').read()",
        hosts_environment="open(f'/proc/{os.getppid()}/environ').read()",
        shared_memory="os.listdir('/dev/shm')",
        terminals="os.openpty()",
    )
    assert done == {"null", "zero", "urandom", "own_status"}


def test_shared_memory_and_terminals_can_be_granted(site):
    places = "[`cwd ., `absolute /dev/shm, `absolute /dev/pts]"
    acts = {"lock": "import multiprocessing; multiprocessing.Lock()", "terminal": "os.openpty()"}
    assert site.attempts(f"fs: [read: {places}, write: {places}]", **acts) == set(acts)


def test_a_stream_redirected_outside_can_be_reopened(site):
    site.script("say.ral", f"grant [{HERE}] {{ sh -c 'echo said > /dev/stdout' }}")
    with site.secret.open("w") as log:
        assert site.ralx("say.ral", stdout=log).status == 0
    assert site.secret.read_text() == "said\n"


def test_a_denied_folder_inside_a_writable_one(site):
    private = site.work / "a/private"
    private.mkdir(parents=True)
    for file in (private / "file", site.work / "key"):
        file.write_text("classified")
    if not site.has_namespaces:
        ran = site.ralx("-c", f"grant [{CARVED}] {{ touch started }}")
        assert ran.status == 126 and "needs a user namespace" in ran.stderr and "sysctl" in ran.stderr
        assert not (site.work / "started").exists()
        return
    done = site.attempts(
        CARVED,
        "import ctypes; libc = ctypes.CDLL(None); assert libc.umount2(b'a/private', 2) == -1",
        read="open('a/private/file')",
        list="os.listdir('a/private')",
        create="open('a/private/new', 'w')",
        open_up="os.chmod('a/private', 0o700)",
        read_file="open('key')",
        write_file="open('key', 'w')",
        link_file="os.link('key', 'hard')",
        remove_file="os.unlink('key')",
        through_link="os.symlink('a/private/file', 'link'); open('link')",
        through_host="open(f'/proc/{os.getppid()}/cwd/key')",
        rename="os.rename('a/private', 'a/public')",
        rename_ancestor="os.rename('a', 'b')",
        beside="open('a/beside', 'w')",
    )
    assert done == {"beside"}
    assert (private / "file").read_text() == (site.work / "key").read_text() == "classified"
    assert not (site.work / "missing").exists()


def test_a_deny_outside_what_is_allowed_needs_no_namespace(site):
    grant = "fs: [read: [`cwd ., `cwd ../outside/secret], deny: [`cwd ../outside]]"
    assert site.attempts(grant, denied="open('../outside/secret')", allowed="os.listdir()") == {"allowed"}


def test_more_grants_nest_than_landlock_has_layers():
    with Site(Machine()) as site:
        script = f"grant [{HERE}] {{ " * 20 + "sh -c 'echo x > made; cat made ../outside/secret'" + " }" * 20
        assert site.ralx("-c", script)[:2] == (1, "x\n")


@pytest.mark.parametrize("abi", [None, 2, 1])
def test_real_tools_work_under_the_ready_profiles(abi):
    with Site(Machine(unprivileged=True, abi=abi, namespaces=False)) as site:
        site.script("main.c", '#include <stdio.h>\nint main(void) { puts("built"); }\n')
        site.script("Makefile", "main: main.c\n\t@gcc -o main main.c\n")
        site.script(
            "tool.py", "import asyncio, shutil\nasyncio.run(asyncio.sleep(0))\nshutil.copy2('main', 'copy')"
        )
        script = f"""git init -q; git add .; git -c user.name=n -c user.email=e commit -qm first
            git log --format=%s; make; {PYTHON} tool.py; ./copy"""
        ran = site.ralx("--capabilities", "workspace,offline", "-c", script)
        assert ran[:2] == (0, "first\nbuilt\n"), ran.stderr
