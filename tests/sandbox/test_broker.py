"""The broker's terminals, shared memory and signals, and its own life."""

import os
import resource
import subprocess
import tempfile
from pathlib import Path

from sandbox.brokered import OLD, check, on, site, write  # noqa: F401
from sandbox.machines import NOBODY
from sandbox.test_kernel_escapes import on_terminal

# ruff: noqa: F811
NO_NAMESPACES = "root-abi-1-no-namespaces", "user-newest-no-namespaces"


def give_away(path):
    if os.geteuid() == 0:
        os.chown(path, NOBODY, NOBODY)


@on(*NO_NAMESPACES)
def test_a_command_gets_its_own_terminals_and_not_the_users(site):
    master, slave = os.openpty()
    with open(master, "rb", 0), open(slave, "rb", 0):
        give_away(users := os.ttyname(slave))
        program = f"""
master, slave = os.openpty()
assert os.get_blocking(slave)
os.write(slave, b'out')
assert os.read(master, 9) == b'out'
by_name = os.open(os.ttyname(slave), os.O_RDWR | os.O_NOCTTY)
assert os.path.sameopenfile(slave, by_name) and not os.get_inheritable(by_name)
for flags in (os.O_RDWR | os.O_NOCTTY, os.O_RDWR, os.O_WRONLY, os.O_RDONLY):
    assert error(os.open, {users!r}, flags) == 'EACCES'
locked = os.open('/dev/ptmx', os.O_RDWR)
assert [error(fcntl.ioctl, fd, 0x5441, os.O_RDWR) for fd in (locked, 0, 99)] in (
    ['EIO', 'ENOTTY', 'EBADF'], ['EIO', 'EACCES', 'EBADF']
)
"""
        check(site, program)


@on(OLD, "root-newest")
def test_a_shell_inside_script_has_job_control_but_ralxs_terminal_is_not_taken(site):
    leads = "echo $(($$ == $(ps -o pgid= -p $$)))"
    site.script("jobs.sh", f"sh -c 'ps -o stat= -p $$ | grep -o +; {leads}'; true\n")
    take = write(site, "take.py", "os.setpgid(0, 0); print(error(os.tcsetpgrp, 0, os.getpgrp()))")
    site.script("run.sh", f"SHELL=/bin/sh script -qec 'bash --norc -i jobs.sh' /dev/null < /dev/null; {take}")
    shown = on_terminal(site, "sh run.sh", b"", "--capabilities", "workspace")
    assert shown == (["+", "1", "EPERM"], 0)


@on(*NO_NAMESPACES)
def test_shared_memory_is_the_commands_own(site):
    with tempfile.NamedTemporaryFile(dir="/dev/shm") as file:
        (users := Path(file.name)).write_text("the user's")
        give_away(users)
        program = f"""
users, own = {file.name!r}, {file.name + "-own"!r}
create, existing = os.O_RDWR | os.O_CREAT | os.O_EXCL, os.O_RDWR | os.O_NOFOLLOW
assert error(os.open, users, existing | os.O_CREAT | os.O_TRUNC) == error(os.unlink, users) == 'EACCES'
assert error(os.open, own, existing) == 'ENOENT'
os.umask(0o027)
os.write(first := os.open(own, create, 0o666), b'own')
assert os.fstat(first).st_mode & 0o777 == 0o640 and not os.path.exists(own)
assert error(os.open, own, create) == error(os.link, own, users) == 'EEXIST'
assert error(os.link, own, 'here') == 'EXDEV' and error(os.link, users, own + '2')
os.link(own, own + '2')
os.unlink(own)
assert error(os.unlink, own) and os.read(os.open(own + '2', existing), 9) == b'own'
assert c_error(libc.unlink(None)) == c_error(libc.open(ctypes.c_long(-8), create)) == 'EFAULT'
os.close(os.open('plain', create))
os.unlink('plain')
assert error(os.open, '../outside/new', create) == error(os.unlink, '../outside/secret') == 'EACCES'

count = 0
while not (why := error(lambda: os.close(os.open(f'{{own}}-{{count}}', create)))):
    count += 1
assert why == 'ENOSPC' and 100 < count < 128
os.unlink(own + '-0')
os.open(own, create)
"""
        check(site, program, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256)))
        assert users.read_text() == "the user's" and [*users.parent.glob(f"{users.name}*")] == [users]


@on(OLD)
def test_multiprocessing_with_every_start_method(site):
    program = """
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.shared_memory import SharedMemory

def work(lock, value, queue, name):
    with lock:
        value.value += 1
    memory = SharedMemory(name)
    memory.buf[0] += 1
    queue.put('done')

if __name__ == '__main__':
    memory = SharedMemory(create=True, size=1)
    for method in ('fork', 'spawn', 'forkserver'):
        context = multiprocessing.get_context(method)
        lock, value, queue = context.Lock(), context.Value('i', 1), context.Queue()
        (process := context.Process(target=work, args=(lock, value, queue, memory.name))).start()
        assert queue.get(timeout=20) == 'done' and value.value == 2
        process.join()
    with context.Pool(1) as pool, ProcessPoolExecutor(1, context) as executor, context.Manager() as shared:
        assert pool.map(abs, [-1]) == [executor.submit(abs, -1).result()] == shared.list([1])[:]
    assert memory.buf[0] == 3
    memory.unlink()
"""
    check(site, program)


@on("user-abi-4")
def test_a_command_signals_its_own_group_unless_ralx_is_in_it(site):
    program = """
ralxs = os.getpgrp()
assert error(os.kill, 0, signal.SIGURG) == 'EPERM'
os.setpgid(0, 0)
assert error(os.setpgid, 0, ralxs) == 'EPERM'
child = subprocess.Popen(['sleep', '60'])
signal.signal(signal.SIGTERM, signal.SIG_IGN)
os.kill(0, signal.SIGTERM)
assert child.wait() == -signal.SIGTERM
"""
    check(site, program)


@on(OLD)
def test_without_a_listener_the_calls_are_refused(site):
    taken = (
        "from ralx_workers.sandbox.linux import seccomp; "
        "listener = seccomp.install_with_listener(seccomp.assemble([])); "
        "from ralx_workers.sandbox.forker import client; lacking = dict(client.abilities().lacking); "
        "assert 'another sandbox' in lacking['terminals'] and not client.abilities().duties; "
        "from ralx.cli.main import main; main()"
    )
    program = """
assert error(os.openpty) == error(socket.socket, socket.AF_UNIX) == 'EACCES'
assert error(os.open, f'/dev/shm/ralx-{os.getpid()}', os.O_RDWR | os.O_CREAT | os.O_EXCL) == 'EACCES'
os.setpgid(0, 0)
assert error(os.kill, 0, 0) == 'EPERM'
os.unlink('check.py')
"""
    check(site, program, main=taken)


@on(OLD)
def test_the_broker_outlives_its_forker_and_then_leaves_nothing(site):
    """Callers are killed in the middle of their calls, and the owner forks meanwhile."""
    command = """
name, flags = f'/dev/shm/ralx-{os.getpid()}', os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW
(server := socket.socket(socket.AF_UNIX)).bind('full')
server.listen(0)
socket.socket(socket.AF_UNIX).connect('full')
for turn in range(10):
    reader, writer = os.pipe()
    if not (pid := os.fork()):
        os.write(writer, b'.')
        while turn % 2:
            os.close(os.open(name, flags))
            [*map(os.close, os.openpty())]
        socket.socket(socket.AF_UNIX).connect('full')
    os.read(reader, 1)
    os.close(os.open(name, flags))
    os.kill(pid, signal.SIGKILL)
    assert os.waitpid(pid, 0)[1] == signal.SIGKILL
assert c_error(libc.syscall({'x86_64': 317, 'aarch64': 277}[os.uname().machine], 1, 8, None)) == 'EBUSY'
os.write(1, b'ready')
sys.stdin.read()
os.unlink(name)
"""
    owner = f"""
import os, threading, warnings
from ralx_workers.sandbox.forker import client
from ralx_workers.sandbox.policy import Files, Layer, Tools
from ralx_workers.system import open_files

before, here, argv = sorted(open_files()), os.getcwd(), {write(site, "command.py", command).split()!r}
grant = (Layer(fs=Files(read=('/',), write=(here,)), tools=Tools()),)
(stdin, go), (ready, stdout) = os.pipe(), os.pipe()
pid = client.start(client.CommandRequest(grant, argv[0], argv, {{}}, here), (stdin, stdout, 2))
os.close(stdin), os.close(stdout)
assert os.read(ready, 5) == b'ready'
client.close()
(broker,) = (thread for thread in threading.enumerate() if thread.name == 'ralx-broker')
os.close(ready)
warnings.simplefilter('ignore', DeprecationWarning)
if not (fork := os.fork()):
    os.close(go)
    os._exit(sorted(open_files()) != before)
assert os.waitpid(fork, 0)[1] == 0
os.close(go)
assert os.waitpid(pid, 0)[1] == 0
broker.join()
assert sorted(open_files()) == before
print('checked')
"""
    ran = site.ralx(main=f"exec({owner!r})")
    assert ran == (0, "checked\n", "")


@on(OLD)
def test_a_command_that_outlives_ralx_is_still_answered(site):
    """It makes calls all the while, so ralx may exit in the middle of one."""
    program = """
import select
if not os.fork():
    os.setsid()
    while not select.select([0], [], [], 0)[0]:
        os.close(os.open('lock', os.O_RDWR | os.O_CREAT | os.O_EXCL))
        os.unlink('lock')
    print(error(os.unlink, 'late.py'), error(os.unlink, '../outside/secret'), error(os.openpty))
"""
    argv = "--capabilities", "workspace", "-c", write(site, "late.py", program)
    with site.start(*argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as ralx:
        assert ralx.wait() == 0
        assert ralx.communicate()[0] == b"None EACCES None\n"
