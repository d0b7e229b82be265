"""Root changes owners, modes and times through the broker, inside the grant and nowhere else."""

import io
import os
import sys
import tarfile

import pytest

from sandbox.brokered import check, on, site, write  # noqa: F401

# ruff: noqa: F811
pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root has this duty")

ROOTS = "root-abi-1-no-namespaces", "root-newest"
CHANGES = """
changes = (
    lambda path, **how: os.chown(path, 7, 8, **how),
    lambda path, **how: os.utime(path, ns=(1, 2), **how),
    lambda path, **how: os.chmod(path, 0o751, **how),
)
def errors(path, **how):
    return {error(change, path, **how) for change in changes}
"""


def stamps(*paths):
    return [(each.st_mode, each.st_uid, each.st_gid, each.st_ctime_ns) for each in map(os.lstat, paths)]


@on("root-abi-6", "root-abi-1-no-namespaces")
def test_tools_work_in_another_users_project(site):
    with tarfile.open(site.work / "theirs.tar", "w") as archive:
        for name, kind, mode in (("d", b"5", 0o2750), ("d/file", b"0", 0o640), ("d/link", b"2", 0o777)):
            entry = tarfile.TarInfo(name)
            entry.type, entry.mode, entry.uid, entry.gid, entry.mtime = kind, mode, 1234, 4321, 1000
            entry.linkname = str(site.secret) if kind == b"2" else ""
            archive.addfile(entry, io.BytesIO())
    os.chown(site.work, 1000, 1000)
    before = stamps(site.secret)
    site.script(
        "run.sh",
        "set -e; tar xf theirs.tar; cp -a d copy; cp -p d/file edited; sed -i s/a/b/ edited\n"
        "chmod +x edited; touch new . /dev/null\n"
        "git init -q repo; cd repo; touch a; git add a\n"
        "git -c user.name=n -c user.email=e@example.org commit -qm first",
    )
    assert site.ralx("--capabilities", "workspace", "-c", "sh run.sh") == (0, "", "")
    for folder in ("d", "copy"):
        found = [os.lstat(site.work / folder / name) for name in ("", "file", "link")]
        assert [each.st_mode & 0o7777 for each in found] == [0o2750, 0o640, 0o777]
        assert {(each.st_uid, each.st_gid, each.st_mtime) for each in found} == {(1234, 4321, 1000)}
    assert stamps(site.work / "edited")[0][:3] == (0o100751, 1234, 4321) and stamps(site.secret) == before


@on(*ROOTS)
def test_every_spelling_works_inside_and_none_outside(site):
    before = stamps(site.secret, site.outside, site.root, os.devnull)
    program = f"""{CHANGES}
secret = {str(site.secret)!r}
def spellings(path):
    fd, (folder, name) = os.open(path, os.O_RDONLY), os.path.split(path)
    os.symlink(path, link := f'to-{{name}}')
    os.symlink(folder, f'above-{{name}}')
    yield from map(errors, (path, os.path.relpath(path), link, f'above-{{name}}/{{name}}'))
    yield from map(errors, (fd, f'/proc/self/fd/{{fd}}', f'/dev/fd/{{fd}}'))
    yield from map(errors, (f'/proc/thread-self/root{{path}}', f'/proc/{{os.getpid()}}/cwd/{{link}}'))
    yield errors(name, dir_fd=os.open(folder, os.O_PATH))
    yield {{c_error(libc.fchownat(os.open(path, os.O_PATH), b'', 7, 8, 0x1000))}}

open('file', 'w').close()
assert set().union(*spellings(os.path.abspath('file'))) == {{None}}
assert set().union(*spellings(secret)) == errors('..') == errors('../outside/') == {{'EPERM'}}
assert errors(f'/proc/{{os.getppid()}}/cwd/file') == {{'EACCES'}}
assert error(os.chmod, '/dev/null', 0o666) == error(os.utime, secret) == 'EPERM'
os.lchown('to-secret', 5, 6), os.utime('to-secret', (3, 4), follow_symlinks=False)
assert os.lstat('to-secret')[4:6] == (5, 6) and os.lstat('to-secret').st_mtime == 4
os.chown('file', -1, 9)
made = os.stat('file')
assert (made.st_uid, made.st_gid, made.st_mtime_ns, made.st_mode) == (7, 9, 2, 0o100751)

assert error(os.chmod, 'file', 0o4755) == error(os.chmod, 'file', 0o2755) == 'EPERM'
os.close(os.open('marked', os.O_CREAT, 0o6755))
os.chown('marked', 7, 8)
assert not os.stat('marked').st_mode & 0o6000

os.mkfifo('fifo'), os.symlink('loop', 'loop')
gone, own_terminal = os.open('gone', os.O_CREAT), os.openpty()[1]
os.unlink('gone')
for own in ('fifo', gone, os.memfd_create('own'), os.pipe()[0], own_terminal):
    assert errors(own) == {{None}}, own
for wrong, why in (('', 'ENOENT'), ('none', 'ENOENT'), ('file/', 'ENOTDIR'), ('to-file/', 'ENOTDIR'),
                   ('loop', 'ELOOP'), ('x' * 5000, 'ENAMETOOLONG'), (99, 'EBADF'),
                   (os.open('file', os.O_PATH), 'EBADF')):
    assert errors(wrong) == {{why}}, wrong
assert c_error(libc.chmod(None, 0)) == 'EFAULT'
assert c_error(libc.fchownat(-100, b'file', 0, 0, 1)) == 'EINVAL'
"""
    check(site, program)
    assert stamps(site.secret, site.outside, site.root, os.devnull) == before


@on("root-abi-1-no-namespaces")
def test_swapping_a_link_changes_nothing_outside(site):
    before = stamps(site.secret)
    program = f"""{CHANGES}
open('file', 'w').close()
os.symlink('file', 'way')
if not (swapper := os.fork()):
    while True:
        for target in ('file', {str(site.secret)!r}):
            os.symlink(target, 'next')
            os.rename('next', 'way')
seen, turns = set(), 0
while turns < 100 or not seen >= {{None, 'EPERM'}}:
    seen |= errors('way')
    assert (turns := turns + 1) < 20_000
os.kill(swapper, signal.SIGKILL)
os.waitpid(swapper, 0)
"""
    check(site, program)
    assert stamps(site.secret) == before


@on("root-newest")
def test_read_only_mounts_hold(site):
    if not site.has_namespaces:
        pytest.skip("nothing can be mounted here")
    (kept := site.work / "kept").touch()
    before = stamps(kept)
    command = f"""{CHANGES}
os.symlink(os.path.abspath('kept'), 'link')
print(errors('kept') | errors('link') | errors(1), errors('.'), file=sys.stderr)
"""
    owner = f"""
import os
from ralx_workers.sandbox.forker import client
from ralx_workers.sandbox.policy import Files, Layer, Tools
here, argv = os.getcwd(), {write(site, "command.py", command).split()!r}
grant = (Layer(fs=Files(read=('/',), write=(here,)), tools=Tools(), read_only=(here + '/kept',)),)
streams = 0, os.open('kept', os.O_WRONLY), 1
os.waitpid(client.start(client.CommandRequest(grant, argv[0], argv, {{}}, here), streams), 0)
client.close()
"""
    assert site.ralx(main=f"exec({owner!r})") == (0, "{'EROFS'} {None}\n", "")
    assert stamps(kept) == before


@on("root-abi-6")
def test_a_sandbox_inside_gets_none_of_the_brokers_capabilities(site):
    (theirs := site.work / "theirs").touch()
    os.chown(theirs, 1000, 1000)
    (site.work / "inner").mkdir()
    command = write(site, "command.py", f"{CHANGES}\nprint(errors('../theirs'))").replace("-S ", "-S ../")
    site.script(
        "run.sh",
        f"cd inner; {sys.executable} -c 'from ralx.cli.main import main; main()' "
        f"--capabilities workspace -c '{command}'",
    )
    assert site.ralx("--capabilities", "workspace", "-c", "sh run.sh") == (0, "{'EPERM'}\n", "")


@on("root-newest")
def test_an_inner_grant_does_not_give_root_the_modes_outside(site):
    before = site.secret.stat().st_mode
    code = f"sh -c 'touch own; chmod 700 own && echo inside; chmod 0 {site.secret}; true'"
    script = f"grant [fs: [read: [`absolute /], write: [`cwd .]]] {{ {code} }}"
    ran = site.ralx("--capabilities", "workspace", "-c", script)
    assert (ran.stdout, site.secret.stat().st_mode) == ("inside\n", before), ran.stderr
