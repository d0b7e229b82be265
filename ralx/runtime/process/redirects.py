"""Binding a computation's streams to files and here-strings, with `>` replacing a file only on success."""

import errno
import os
import select
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from typing import NamedTuple, TypeAlias

from ralx.runtime import audit
from ralx.runtime.calls import EvalThread, apply
from ralx.runtime.context import Context
from ralx.runtime.errors import Failure
from ralx.runtime.files import permits, readable, writable
from ralx.runtime.process.streams import FileSink, Sink, StagePipe
from ralx.runtime.values import Value, Variant, describe, option
from ralx.runtime.values.text import to_text
from ralx_workers import Cancellation, Cancelled, Cause

Target: TypeAlias = tuple[str, Value] | None
"""An operator as written, and the value after it."""

_STREAMS = {"/dev/stdin": 0, "/dev/stdout": 1, "/dev/stderr": 2}


class Redirects(NamedTuple):
    stdin: Target = None
    stdout: Target = None
    stderr: Target = None
    merge: bool = False


def redirect(cx: Context, depth: int, body: Value, redirects: Redirects) -> Value:
    cx.scope.check()
    with bound(cx, redirects):
        return apply(cx, depth, body)


@contextmanager
def bound(cx: Context, redirects: Redirects) -> Iterator[None]:
    """Open the targets as `cx`'s streams. Leaving without an error commits an atomic write."""
    stdin, stdout, stderr, merge = redirects
    outer = cx.stdin, cx.stdout, cx.stderr
    with ExitStack() as files:
        source = cx.stdin
        if stdin is not None:
            source = files.enter_context((_here_string if stdin[0] == "<<" else _reading)(cx, stdin[1]))
        out = files.enter_context(_writing(cx, *stdout)) if stdout else cx.stdout
        err = files.enter_context(_writing(cx, *stderr)) if stderr else out if merge else cx.stderr
        cx.stdin, cx.stdout, cx.stderr = source, out, err
        try:
            yield
        finally:
            cx.stdin, cx.stdout, cx.stderr = outer


@contextmanager
def _here_string(cx: Context, text: Value) -> Iterator[int | None]:
    """This is a pipe, as programs such as `wc` print differently for a file. A thread feeds long text."""
    if not isinstance(text, str):
        raise Failure(f"`<<` needs text, and this is {describe(text)}")
    data = (text[2:] if text.startswith("\r\n") else text.removeprefix("\n")).encode()
    with ExitStack() as stack:
        # The feed has its own scope. If the reader's stopped it, that would look like the end of the text.
        scope = stack.enter_context(Cancellation())
        pipe = StagePipe()
        stack.callback(pipe.close)

        def feed() -> None:
            try:
                with suppress(Cancelled):
                    pipe.write(data, scope)
            finally:
                pipe.end_writer()

        if len(data) <= select.PIPE_BUF:
            feed()
        else:
            stack.callback(EvalThread(feed, scope).result)
            stack.callback(scope.cancel, Cause.READER_GONE)
        yield pipe.reader


def _path(cx: Context, target: Value) -> str:
    if not isinstance(target, (str, int, float)):
        raise Failure(f"a redirect needs a path, and this is {describe(target)}")
    if target == "":
        raise Failure("a redirect needs a path, and this is an empty string")
    return cx.resolve(to_text(target))


def _descriptor(path: str) -> int | None:
    """The descriptor that a path names. 0 to 2 are the computation's streams, not the process's."""
    directory, name = os.path.split(path)
    if directory in ("/dev/fd", "/proc/self/fd") and name.isascii() and name.isdecimal() and len(name) < 10:
        return int(name)
    return _STREAMS.get(path)


def _refuse_private(descriptor: int | None) -> None:
    """A script may name a descriptor that ralx was given, but none that ralx opened for itself."""
    if descriptor is not None and descriptor > 2 and not os.get_inheritable(descriptor):
        raise OSError(errno.EBADF, os.strerror(errno.EBADF))


def _is_given(cx: Context, descriptor: int | None) -> bool:
    """Whether this is an inherited descriptor, which may have no path, and no grant restricts files."""
    return descriptor is not None and all(layer.fs is None for layer in cx.grant)


@contextmanager
def _reading(cx: Context, target: Value) -> Iterator[int | None]:
    path, start = _path(cx, target), audit.now()
    with ExitStack() as stack:
        fd = cx.stdin
        if (descriptor := _descriptor(path)) != 0:
            with _or_cannot("read", target):
                _refuse_private(descriptor)
                with nullcontext(path) if _is_given(cx, descriptor) else readable(cx, path) as held:
                    if os.path.isdir(held):
                        raise Failure(f"cannot read {to_text(target)}: it is a directory")
                    fd = _open(held, os.O_RDONLY, cx.scope)
            stack.callback(os.close, fd)
        audit.observe(cx, start, "read", path=path)
        cx.port.surface(Variant("read", {"path": path}), io=True)
        yield fd


@contextmanager
def _writing(cx: Context, operator: str, target: Value) -> Iterator[Sink]:
    path, start = _path(cx, target), audit.now()
    mode = "write" if operator == ">" else "append" if operator.endswith(">>") else "stream"
    descriptor = _descriptor(path)
    has_images = cx.trail is not None and descriptor is None
    before = _image(cx, path) if has_images else None
    outcome = "failed"
    try:
        if descriptor in (1, 2):
            outcome = "committed"
            yield cx.stdout if descriptor == 1 else cx.stderr
            return
        with ExitStack() as stack:
            with _or_cannot("write", target):
                _refuse_private(descriptor)
                held = path if _is_given(cx, descriptor) else stack.enter_context(writable(cx, path))
                file = _OutputFile(cx, path, held, mode)
            stack.callback(file.close)
            outcome = "aborted" if file.is_atomic else "committed"
            yield FileSink(file.fd)
            outcome = "failed"
            with _or_cannot("write", target):
                file.commit()
            outcome = "committed"
    finally:
        if cx.trail is not None:
            old, new = (before, _image(cx, path)) if has_images and outcome == "committed" else (None, None)
            images = {"old_bytes": option(old), "new_bytes": option(new)}
            audit.observe(
                cx, start, "write", path=path, mode=Variant(mode), outcome=Variant(outcome), **images
            )
        cx.port.surface(Variant("write", {"path": path, "mode": mode, "outcome": outcome}), io=True)


@contextmanager
def _or_cannot(verb: str, target: Value) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Failure(f"cannot {verb} {to_text(target)}: {error.strerror}") from None


class _OutputFile:
    """A redirect's open target. An atomic one is a temporary file beside it, until `commit`."""

    def __init__(self, cx: Context, path: str, held: str, mode: str) -> None:
        """`held` is `path` as `writable` gave it."""
        self._temporary: str | None = None
        is_held = held != path
        self._path = held if is_held else os.path.realpath(path)
        directory, name = os.path.dirname(self._path), f".ralx-{os.urandom(8).hex()}.tmp"
        real = os.readlink(directory) if is_held else directory
        self.is_atomic = (
            mode == "write"
            and _descriptor(path) is None
            and not f"{real}/".startswith(("/proc/", "/sys/"))
            and permits(cx, "write", os.path.join(real, name))
            and self._can_replace(held)
        )
        if not self.is_atomic:
            keep = os.O_APPEND if mode == "append" else os.O_TRUNC
            self.fd = _open(held, os.O_WRONLY | os.O_CREAT | keep | (os.O_NOFOLLOW * is_held), cx.scope)
            return
        self._temporary = os.path.join(directory, name)
        self.fd = os.open(self._temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
        with suppress(FileNotFoundError, PermissionError):
            if not stat.S_ISREG((old := os.lstat(self._path)).st_mode):
                return
            os.fchmod(self.fd, stat.S_IMODE(old.st_mode))
            os.fchown(self.fd, old.st_uid, old.st_gid)
            os.fchmod(self.fd, stat.S_IMODE(old.st_mode))  # A change of owner clears set-id bits.

    def _can_replace(self, path: str) -> bool:
        try:
            is_regular = stat.S_ISREG(os.stat(path).st_mode)
        except FileNotFoundError:
            return True
        return (
            is_regular and os.access(self._path, os.W_OK) and os.access(os.path.dirname(self._path), os.W_OK)
        )

    def commit(self) -> None:
        if self._temporary is not None:
            os.fsync(self.fd)
            os.rename(self._temporary, self._path)
            self._temporary = None

    def close(self) -> None:
        os.close(self.fd)
        if self._temporary is not None:
            with suppress(FileNotFoundError):
                os.unlink(self._temporary)


def _open(path: str, flags: int, scope: Cancellation) -> int:
    """Opening a named pipe blocks until its other end is opened, so a cancellation opens that end."""
    other_ends = []

    def release(_: Cause) -> None:
        with suppress(OSError):
            if stat.S_ISFIFO(os.stat(path).st_mode):
                other_ends.append(os.open(path, os.O_RDWR | flags & os.O_NOFOLLOW))

    scope.subscribe(release)
    try:
        return os.open(path, flags | os.O_NOCTTY, 0o666)
    finally:
        scope.unsubscribe(release)
        for fd in other_ends:
            os.close(fd)


def _image(cx: Context, path: str) -> bytes | None:
    """A file's whole content for the audit trail, if small, regular and readable. A missing one is empty."""
    try:
        if not permits(cx, "read", real := os.path.realpath(path)):
            return None
        with readable(cx, real if cx.grant else path) as held:
            status = os.stat(held)
            if not stat.S_ISREG(status.st_mode) or status.st_size > audit.IMAGE_KEPT:
                return None
            with open(held, "rb") as file:
                return file.read()
    except FileNotFoundError:
        return b""
    except (OSError, Failure):
        return None
