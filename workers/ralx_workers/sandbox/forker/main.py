"""The forker: a long-lived process that starts confined commands. Its owner has threads, so cannot fork.

Each command is made a child of the owner, so it is waited for, stopped and reaped like any other.
A forker applies one `BaseRules` to itself, and its commands inherit them. It ends when its socket closes, or
when one of its mounts has gone; the owner then starts another.
"""

import gc
import marshal
import os
import pickle
import signal
import socket
from contextlib import closing, suppress
from typing import Any, NoReturn

from ralx_workers.sandbox import caches
from ralx_workers.sandbox.broker import duties
from ralx_workers.sandbox.forker.request import SIZE_OR_PID, CommandRequest
from ralx_workers.sandbox.linux import landlock, mounts, syscalls
from ralx_workers.sandbox.linux.base_rules import Abilities
from ralx_workers.sandbox.linux.confinement import Confinement, or_unenforceable
from ralx_workers.sandbox.linux.enforce import apply_base_rules
from ralx_workers.sandbox.policy import Unenforceable
from ralx_workers.sandbox.side_process import only_owner
from ralx_workers.sandbox.trees import Trees
from ralx_workers.system import receive, unblock_signals

_CLONE_PARENT = 0x8000


def main() -> NoReturn:
    """It starts with every signal blocked, so that the terminal's signals to its group do not end it."""
    owner = only_owner()
    _restore_signals()
    (base_rules, terminal), network = _receive(owner)
    try:
        if has_own_group := landlock.abi() >= landlock.SCOPE_ABI:
            os.setpgid(0, 0)  # Or a command that signalled its own group would reach the forker.
        with or_unenforceable():
            abilities = apply_base_rules(base_rules, network, terminal, is_forker=True)
            abilities, for_broker = duties.install_filter(base_rules, abilities)
    except Unenforceable as refusal:
        owner.sendall(pickle.dumps(str(refusal)))
        os._exit(0)
    socket.send_fds(owner, [pickle.dumps((abilities, os.getpid()))], for_broker)
    for fd in (*network, *for_broker):
        os.close(fd)
    gc.freeze()
    while True:
        (command, files), fds = _receive(owner)
        if abilities.has_mounts and not mounts.are_in_place(base_rules.mounts):
            os._exit(0)
        if command.group is None and has_own_group:
            command = command._replace(group=os.getpgid(os.getppid()))
        if files.secrets and not abilities.has_mounts:
            command.env.update(caches.clear_of_secrets(files, command.env))
        _start(command, files, abilities, *fds)
        for fd in reversed(fds):  # The report last: once it ends, only the command holds its streams.
            os.close(fd)


def _receive(owner: socket.socket) -> tuple[Any, list[int]]:
    header, fds = receive(owner, SIZE_OR_PID.size)
    if not header:
        os._exit(0)
    (size,) = SIZE_OR_PID.unpack(header)
    body = b""
    while len(body) < size and (part := owner.recv(size - len(body))):
        body += part
    return pickle.loads(body), fds


def _restore_signals() -> None:
    """Commands must not inherit ignored signals: Python's, and two of glibc's that `posix_spawn` ignores."""
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    with suppress(Unenforceable):  # The owner is told of this refusal later.
        for reserved in (32, 33):
            syscalls.call("rt_sigaction", reserved, bytes(32), None, 8)


def _start(command: CommandRequest, files: Trees, abilities: Abilities, report: int, *streams: int) -> None:
    try:
        with closing(Confinement(command.grant, files, abilities, command.path, streams)) as confinement:
            if syscalls.call("clone", _CLONE_PARENT | signal.SIGCHLD, 0, 0, 0, 0) == 0:
                _become(command, confinement, report, streams)
    except (Unenforceable, OSError) as error:
        _tell(report, error, SIZE_OR_PID.pack(0))


def _become(
    command: CommandRequest, confinement: Confinement, report: int, streams: tuple[int, ...]
) -> NoReturn:
    """Write this pid to `report`, then the reason if the program does not start. `execve` closes `report`."""
    try:
        os.write(report, SIZE_OR_PID.pack(os.getpid()))
        if command.group is not None:
            os.setpgid(0, command.group)
        for target, fd in enumerate(streams):
            os.dup2(fd, target)
        os.chdir(command.cwd)
        confinement.enter([report])
        unblock_signals()
        os.execve(command.path, command.argv, command.env)
    except BaseException as error:
        _tell(report, error)
    finally:
        os._exit(126)


def _tell(report: int, error: BaseException, pid: bytes = b"") -> None:
    why = (error.errno, error.filename) if isinstance(error, OSError) else str(error)
    with suppress(OSError):
        os.write(report, pid + marshal.dumps(why))
