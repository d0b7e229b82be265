"""Running one external program: start it, copy its output, stop its tree if cancelled, and reap it."""

import errno
import os
import signal
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from ralx.runtime.context import Context
from ralx.runtime.environment import for_command
from ralx.runtime.errors import Failure, not_runnable
from ralx.runtime.process import orphans
from ralx.runtime.process.child import Child
from ralx.runtime.process.resuming import Resumer
from ralx.runtime.process.streams import CHUNK, CaptureSink, Relay, Sink, StagePipe, ready
from ralx_workers import Cancellation, Cancelled, Cause, shortage, system
from ralx_workers.system import Unsupported, open_process, require_pidfd

if TYPE_CHECKING:
    from ralx.runtime.terminal.foreground import Foreground

COMMAND_GRACE = 0.5
"""Seconds between asking a cancelled command to stop and killing it."""

_BRIEF = 0.05
_LOADER_VARIABLES = ("LD_", "DYLD_", "GCONV_PATH")


def run_process(
    cx: Context,
    path: str,
    argv: list[str],
    out: Sink,
    err: Sink,
    started: Callable[[Child], None] | None = None,
) -> int:
    """Run a program to its end. The result is its exit status, or minus the signal that killed it."""
    pumps: dict[int, Sink] = {}
    try:
        process = _launch(cx, path, argv, out, err, pumps)
        try:
            if started is not None:
                started(process.child)
            to_stage = out if isinstance(out, StagePipe) else err if isinstance(err, StagePipe) else None
            process.follow(pumps, to_stage, cx.scope)
            if cx.terminal is not None:
                process.reap()  # Take the terminal back, so that Ctrl-C can end a wait for leftovers.
            for fd, sink in pumps.items():
                sink.finish(fd, cx.scope)
        except BaseException:
            process.tear_down(cx.scope.cause)
            for fd, sink in pumps.items():
                if isinstance(sink, Relay):
                    with suppress(Cancelled):  # Its last words go only as far as there is room.
                        sink.finish(fd, cx.scope)
            raise
        finally:
            code = process.reap()
    finally:
        for pipe in pumps:
            os.close(pipe)
    if to_stage is not None and process.was_cut and code == -signal.SIGKILL:
        raise to_stage.cut(cx.scope)
    if code < 0:
        cx.scope.check()  # The terminal signals the command and ralx at once.
    return code


def _launch(
    cx: Context, path: str, argv: list[str], out: Sink, err: Sink, pumps: dict[int, Sink]
) -> "_Process":
    ends: dict[Sink, int] = {}
    try:
        require_pidfd()
        for sink in (out, err):
            if sink.fd is None and sink not in ends:
                pipe, ends[sink] = os.pipe()
                pumps[pipe] = sink
        stdout = ends[out] if out.fd is None else out.fd
        stderr = ends[err] if err.fd is None else err.fd
        with orphans.Launch() as launch:
            if cx.terminal is None:
                child = _start(cx, path, argv, stdout, stderr, None)
            else:
                start = partial(_start, cx, path, argv, stdout, stderr)
                is_part = cx.is_stage or isinstance(cx.stdout, CaptureSink)
                child = cx.terminal.launch(start, path, stops_at_any_key=is_part)
            launch.started(child.pid)
    except Unsupported as lack:
        raise not_runnable(f"{argv[0]}: {lack.strerror}", None) from None
    except OSError as error:
        raise _launch_failure(argv[0], cx.cwd, error) from None
    finally:
        for end in ends.values():
            os.close(end)
    return _Process(child, cx.terminal)


def _start(cx: Context, path: str, argv: list[str], stdout: int, stderr: int, group: int | None) -> Child:
    if orphans.are_statuses_lost():
        # A failure would look like a success.
        message = f"{argv[0]}: its exit status would be lost, because the host program ignores SIGCHLD"
        raise not_runnable(message, "run it inside a `spawn`")
    env = for_command(cx.env, cx.cwd)
    if cx.stdout.is_log:  # Not for a filter or a file, where it would only cost time.
        env.setdefault("PYTHONUNBUFFERED", "1")
    if cx.grant and any(layer.restricts for layer in cx.grant):
        env = {name: value for name, value in env.items() if not name.startswith(_LOADER_VARIABLES)}
    if cx.grant and any(layer.confines for layer in cx.grant):
        from ralx.runtime.process import confined_child

        return confined_child.ConfinedCommand(cx, path, argv, env, stdout, stderr, group)
    return Child(path, argv, cx.cwd, env, (cx.stdin, stdout, stderr), cx.inherited, group)


def _launch_failure(name: str, cwd: str, error: OSError) -> Failure:
    why, hint = shortage(error) or str(error.strerror).lower(), None
    if error.filename == cwd:
        why = f"cannot enter the working directory {cwd}: {why}"
    elif error.filename == os.devnull:
        why = f"{os.devnull}: {why}"
    elif error.errno == errno.ENOEXEC:
        hint = "a script needs a first line such as `#!/bin/sh`"
    elif error.errno == errno.ENOENT:
        why, hint = (
            "its interpreter was not found",
            "check its `#!` line, and that its lines do not end in CRLF",
        )
    return not_runnable(f"{name}: {why}", hint)


class _Process:
    def __init__(self, child: Child, terminal: "Foreground | None") -> None:
        self.child = child
        self._terminal = terminal
        self._code: int | None = None
        self._resumer: Resumer | None = None
        self.was_cut = False

    def follow(self, pumps: dict[int, Sink], to_stage: StagePipe | None, scope: Cancellation) -> None:
        """Wait for the exit, copying output. Kill the program if it writes to a stage that has ended."""
        exit_fd = open_process(self.child.pid)
        try:
            watched = {exit_fd, scope.fileno(), *pumps, *([to_stage.reader_ended.fd] if to_stage else [])}
            relays = {sink.destination: (fd, sink) for fd, sink in pumps.items() if isinstance(sink, Relay)}
            while exit_fd not in (
                woken := ready(*watched, broken=relays, timeout=None if self._resumer else _BRIEF)
            ):
                scope.check()
                if not woken:
                    self._resumer = Resumer(self.child.pid, scope)
                    watched.update(self._resumer.descriptors)
                for fd in woken:
                    if fd in pumps:
                        if not pumps[fd].copy_from(fd, CHUNK, scope):
                            watched.remove(fd)
                    elif fd in relays:
                        pipe, relay = relays.pop(fd)
                        relay.cut(pipe)
                    elif to_stage is not None and fd == to_stage.reader_ended.fd:
                        watched ^= {to_stage.reader_ended.fd, to_stage.reader}
                    elif to_stage is not None and fd == to_stage.reader:
                        watched.remove(fd)
                        self.was_cut = True
                        os.kill(self.child.pid, signal.SIGKILL)
                    elif self._resumer is not None and fd in self._resumer.descriptors:
                        self._resumer.look()
        finally:
            os.close(exit_fd)

    def tear_down(self, cause: Cause | None) -> None:
        """End the program and all below it. A cancelled one is asked first, and given a moment."""
        if self._code is None:
            ask = signal.SIGINT if cause is Cause.INTERRUPTED else signal.SIGTERM
            is_asked = cause not in (None, Cause.READER_GONE)
            if is_asked and self._resumer is not None:  # A stopped program could not clean up.
                self._resumer.leave_to_a_thread()
            system.stop_tree(self.child.pid, ask if is_asked else None, COMMAND_GRACE)

    def reap(self) -> int:
        if self._code is not None:
            return self._code
        if self._resumer is not None:
            self._resumer.finish()
        code = self._code = self.child.wait()
        orphans.reaped(self.child.pid)
        if self._terminal is not None:
            self._terminal.ended(self.child.pid, -code if code < 0 and not self.was_cut else None)
        return code
