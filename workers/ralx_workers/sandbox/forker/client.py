"""Starting confined commands through forkers. The host or worker that runs the command runs this.

The forkers are global, as a process's children are. There is one for each recent `BaseRules`.
"""

import marshal
import os
import pickle
import socket
from _thread import allocate_lock
from collections.abc import Sequence
from contextlib import suppress
from functools import cache

from ralx_workers.sandbox import trees
from ralx_workers.sandbox.forker.request import SIZE_OR_PID
from ralx_workers.sandbox.forker.request import CommandRequest as CommandRequest
from ralx_workers.sandbox.linux.base_rules import Abilities, BaseRules, base_rules_of
from ralx_workers.sandbox.policy import Files, Layer, Tools, Unenforceable
from ralx_workers.sandbox.side_process import SideProcess
from ralx_workers.system import closing_fd, receive

_MOST_FORKERS = 8

_lock = allocate_lock()
_forkers: dict[tuple[BaseRules, tuple[int, ...]], SideProcess] = {}
"""By their rules and the inodes of their network. The one that was used last is last."""


def start(command: CommandRequest, streams: Sequence[int], network: Sequence[int] = ()) -> int:
    """The pid of a new child of this process. If it raises `OSError` or `Unenforceable`, nothing ran.

    A grant with `hosts` needs `network`, the descriptors of the session's namespaces.
    """
    files = trees.fold(command.grant)
    base_rules, request = base_rules_of(command.grant, files), pickle.dumps((command, files))
    key = base_rules, tuple(os.fstat(fd).st_ino for fd in network)

    def ask(*, anew: bool) -> bytes:
        reader, writer = os.pipe()
        with open(reader, "rb", buffering=0) as pipe:
            with closing_fd(writer), _lock, suppress(ProcessLookupError, ConnectionError):
                if anew and key in _forkers:
                    _forkers.pop(key).end()
                _forkers[key] = _forkers.pop(key) if key in _forkers else _new_forker(base_rules, network)[0]
                if len(_forkers) > _MOST_FORKERS:
                    _forkers.pop(next(iter(_forkers))).end()
                _send(_forkers[key], request, [writer, *streams])
            return pipe.readall()

    # No report means that nothing ran. A forker that was killed while idle may have taken the request.
    if not (report := ask(anew=False) or ask(anew=True)):
        raise Unenforceable("the process that starts confined commands ended unexpectedly")
    pid: int = SIZE_OR_PID.unpack_from(report)[0]
    if len(report) == SIZE_OR_PID.size:
        return pid
    if pid:
        os.waitpid(pid, 0)
    match marshal.loads(report[SIZE_OR_PID.size :]):
        case (number, filename):
            raise OSError(number, os.strerror(number), filename)
        case why:
            raise Unenforceable(why)


def _new_forker(base_rules: BaseRules, network: Sequence[int]) -> tuple[SideProcess, Abilities]:
    forker = SideProcess("ralx_workers.sandbox.forker.main")
    try:
        _send(forker, pickle.dumps((base_rules, _terminal())), network)
        answer, for_broker = receive(forker.socket, 1 << 16)
        if not answer:
            raise ConnectionResetError
        if isinstance(outcome := pickle.loads(answer), str):
            raise Unenforceable(outcome)
        abilities, pid = outcome
        if abilities.duties:
            from ralx_workers.sandbox.broker import loop

            loop.start(base_rules, abilities, pid, for_broker)
    except BaseException:
        forker.end()
        raise
    return forker, abilities


def _send(forker: SideProcess, request: bytes, fds: Sequence[int]) -> None:
    forker.resume()
    socket.send_fds(forker.socket, [SIZE_OR_PID.pack(len(request))], fds)
    forker.socket.sendall(request)


@cache
def abilities() -> Abilities:
    """What commands get on this machine under `workspace`. It may raise `OSError` or `Unenforceable`."""
    grant = (Layer(fs=Files(read=("/",)), tools=Tools()),)
    with _lock:
        forker, found = _new_forker(base_rules_of(grant, trees.fold(grant)), ())
        forker.end()
    return found


def _terminal() -> str | None:
    for fd in range(3):
        with suppress(OSError):
            return os.ttyname(fd)
    return None


def close() -> None:
    """End the forkers. Running commands do not need them, and the next command starts another."""
    with _lock:
        while _forkers:
            _forkers.popitem()[1].end()


def _disown() -> None:
    """A fork must neither keep its parent's forkers alive nor ask them for children."""
    global _lock
    _lock = allocate_lock()
    while _forkers:
        _forkers.popitem()[1].disown()


os.register_at_fork(after_in_child=_disown)
