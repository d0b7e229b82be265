"""Keeping the end of what a confined command prints, without changing what becomes of its output.

The process that runs the command runs this. A terminal, a device and the pipe to the next stage are not seen.
"""

import os
import stat
from contextlib import suppress
from functools import cache
from select import PIPE_BUF

from ralx.runtime.context import Context
from ralx.runtime.process import orphans
from ralx.runtime.process.child import Child
from ralx.runtime.process.confined_child import ConfinedCommand
from ralx.runtime.process.processes import run_process
from ralx.runtime.process.streams import CHUNK, PrefixSink, Relay, Sink, StagePipe, pending, ready
from ralx_workers import Cancellation, Cancelled, HeadTail, system

_KEPT, _BULK = 2**15, 2**20


def run_watched(
    cx: Context, path: str, argv: list[str], out: Sink, err: Sink, refused_hosts: list[str]
) -> tuple[int, str | None]:
    """As `run_process`, with a hint if the command failed and its grant is likely to be the cause."""
    watch, started = _Watch(out, err), list[object]()
    try:
        code = run_process(cx, path, argv, watch.out, watch.err, started.append)
    finally:
        for command in started:
            assert isinstance(command, ConfinedCommand)
            refused_hosts += command.refused_hosts()
    if code == 0:
        return code, None
    from ralx.runtime.grants import causes

    return code, causes.hint(cx, argv, code, watch.output(), watch.sees_errors, refused_hosts)


class _Watch:
    """The command is given `out` and `err` in place of the sinks that it was meant to have."""

    def __init__(self, out: Sink, err: Sink) -> None:
        self._tails: list[HeadTail] = []
        self._files: list[tuple[int, int]] = []
        """Each regular file's descriptor, and its size before the command."""
        of_out, of_err = _status(out), _status(err)
        self.err = self._watching(err, of_err)
        self.sees_errors = bool(self._tails or self._files)
        if out is err or (of_out and of_err and os.path.samestat(of_out, of_err)):
            # Two pipes to one destination would change the order.
            self.out = out if self.err is err else self.err
        else:
            self.out = self._watching(out, of_out)

    def _watching(self, sink: Sink, status: os.stat_result | None) -> Sink:
        if sink.fd is None:
            self._tails.append(copy := PrefixSink(0, sink, tail=_KEPT))
            return copy
        if status is None:
            return sink
        if stat.S_ISREG(status.st_mode):
            self._files.append((sink.fd, status.st_size))
        is_pipe = stat.S_ISFIFO(status.st_mode)
        if (is_pipe or stat.S_ISSOCK(status.st_mode)) and _cat() and not ready(broken=[sink.fd], timeout=0):
            self._tails.append(tail := HeadTail(0, _KEPT))
            return _Relayed(sink, sink.fd, tail, is_pipe)
        return sink

    def output(self) -> list[bytes]:
        """The end of each stream that was seen. Call it while the sinks are still open."""
        found = [bytes(tail.tail) for tail in self._tails]
        for fd, start in self._files:
            # The descriptor itself is open only for writing.
            with suppress(OSError), open(system.descriptor_path(fd), "rb", buffering=0) as file:
                found.append(os.pread(file.fileno(), _KEPT, max(start, os.fstat(fd).st_size - _KEPT)))
        return found


def _status(sink: Sink) -> os.stat_result | None:
    try:
        return None if sink.fd is None or isinstance(sink, StagePipe) else os.fstat(sink.fd)
    except OSError:
        return None


class _Relayed(Relay):
    def __init__(self, onward: Sink, destination: int, tail: HeadTail, is_pipe: bool) -> None:
        self._onward, self._tail, self._is_pipe = onward, tail, is_pipe
        self.destination = destination
        self._has_ended = False

    def copy_from(self, pipe: int, count: int, scope: Cancellation) -> int:
        if self._has_ended:
            return 0
        try:
            if self._is_pipe and (count := pending(pipe)) > _KEPT + CHUNK:
                return self._pass_pages(pipe, count - _KEPT, scope, keep=False)  # They cannot be the tail.
            if self._is_pipe and count > PIPE_BUF:
                data = os.read(pipe, self._pass_pages(pipe, count, scope, keep=True))
            else:
                self._onward.write(data := os.read(pipe, count), scope)
        except (OSError, Cancelled):
            scope.check()
            self.cut(pipe)
            return 0
        if self._is_pipe and self._tail.total < _BULK <= self._tail.total + len(data):
            with suppress(OSError):  # A fast writer can then stay so far ahead that nothing need be read.
                system.widen_pipe(pipe, _BULK)
        self._tail.add(data)
        self._has_ended = not data
        return len(data)

    def _pass_pages(self, pipe: int, count: int, scope: Cancellation, *, keep: bool) -> int:
        """Whole pages go, so that a line that was written at once is not split by another writer's."""
        while True:
            if self.destination not in ready(scope.fileno(), writable=self.destination):
                scope.check()
            elif passed := system.pass_between_pipes(pipe, self.destination, count, keep=keep):
                return passed

    def cut(self, pipe: int) -> None:
        with open(os.devnull, "rb", buffering=0) as nothing:
            os.dup2(nothing.fileno(), pipe, inheritable=False)
        self._has_ended = True

    def finish(self, pipe: int, scope: Cancellation) -> None:
        """Pass on the rest, and let what the command left running go on writing."""
        if self._has_ended:
            return
        has_writers = not ready(broken=[pipe], timeout=0)
        left = pending(pipe)
        while left > 0 and (taken := self.copy_from(pipe, left, scope)):
            left -= taken
        if has_writers and not self._has_ended:
            self._hand_to_cat(pipe)
        self._has_ended = True

    def _hand_to_cat(self, pipe: int) -> None:
        """What the command left running may outlive ralx. `cat` is left in the same way, and ends with it."""
        argv = ["sh", "-c", '{ "$0" <&3 3<&- & } 3<&0 2>/dev/null', str(_cat())]
        with suppress(OSError), orphans.Launch():
            Child("/bin/sh", argv, "/", {}, (pipe, self.destination, self.destination), (), 0).wait()


@cache
def _cat() -> str | None:
    """Only the system's own, since it runs outside the grant."""
    return next((path for path in ("/bin/cat", "/usr/bin/cat") if os.access(path, os.X_OK)), None)
