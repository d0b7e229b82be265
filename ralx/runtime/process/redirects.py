"""Binding a computation's streams to files and here-strings, with `>` replacing a file only on success."""

import os
import select
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple, TypeAlias

from ralx.runtime import audit
from ralx.runtime.calls import EvalThread, apply
from ralx.runtime.context import Context
from ralx.runtime.errors import Failure
from ralx.runtime.files import permits, readable, writable
from ralx.runtime.paths import resolve
from ralx.runtime.process.replacement import Replacement, temporary_name
from ralx.runtime.process.streams import FileSink, Sink, StagePipe
from ralx.runtime.values import Value, Variant, describe, option
from ralx.runtime.values.text import leaf_text, to_bytes
from ralx_workers import Cancellation, Cancelled, Cause, Refused, one_line, system

Target: TypeAlias = tuple[str, Value] | None
"""An operator as written, and the value after it."""

_LONGEST_NAME = 200
_UNTOLD = (OSError, Cancelled, Failure, Refused)
"""What may stop us telling of a lost write. It must not replace the failure that caused the loss."""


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
            try:
                source = files.enter_context((_here_string if stdin[0] == "<<" else _reading)(cx, stdin[1]))
            except Failure:
                report_unopened(cx, redirects)
                raise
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
    data = to_bytes(text[2:] if text.startswith("\r\n") else text.removeprefix("\n"))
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
    return resolve(cx, leaf_text(target))


@contextmanager
def _reading(cx: Context, target: Value) -> Iterator[int | None]:
    path, start = _path(cx, target), audit.now()
    with ExitStack() as stack:
        fd = cx.stdin
        if system.descriptor_named(path) != 0:
            with _or_cannot("read", target), readable(cx, path) as held:
                if os.path.isdir(held):
                    raise Failure(f"cannot read {leaf_text(target)}: it is a directory")
                fd = _open(held, os.O_RDONLY, cx.scope)
            stack.callback(os.close, fd)
        audit.observe(cx, start, "read", path=path)
        cx.port.surface(Variant("read", {"path": path}), io=True)
        yield fd


@contextmanager
def _writing(cx: Context, operator: str, target: Value) -> Iterator[Sink]:
    path, start = _path(cx, target), audit.now()
    mode = "write" if operator == ">" else "append" if operator.endswith(">>") else "stream"
    descriptor = system.descriptor_named(path)  # 1 and 2 are the computation's streams, not the process's.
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
                held = stack.enter_context(writable(cx, path))
                replacement = _replacement(cx, path, held) if mode == "write" and descriptor is None else None
                fd = replacement.fd if replacement else _open(held, _flags(mode, held != path), cx.scope)
            stack.callback(os.close, fd)
            if replacement is None:
                outcome = "committed"
                yield FileSink(fd)
                return
            try:
                outcome = "aborted"
                yield FileSink(fd)
                outcome = "failed"
                with _or_cannot("write", target):
                    replacement.commit()
            except BaseException:
                _report_loss(cx, target, replacement)
                raise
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
        raise Failure(f"cannot {verb} {leaf_text(target)}: {error.strerror}") from None


def _flags(mode: str, is_held: bool) -> int:
    return (
        os.O_WRONLY | os.O_CREAT | (os.O_APPEND if mode == "append" else os.O_TRUNC) | os.O_NOFOLLOW * is_held
    )


def _replacement(cx: Context, path: str, held: str) -> Replacement | None:
    """What a `>` writes to, unless it must stream. `held` is `path` as `writable` gave it."""
    file = held if held != path else os.path.realpath(path)
    directory = os.path.dirname(file)
    real = os.readlink(directory) if held != path else directory
    if path.endswith("/") or "/../" in f"{path}/" or f"{real}/".startswith(("/proc/", "/sys/")):
        return None
    with suppress(FileNotFoundError):
        if not (
            stat.S_ISREG(os.stat(held).st_mode) and os.access(file, os.W_OK) and os.access(directory, os.W_OK)
        ):
            return None
    return Replacement(file) if permits(cx, "write", os.path.join(real, temporary_name())) else None


def _report_loss(cx: Context, target: Value, replacement: Replacement) -> None:
    with suppress(*_UNTOLD):
        if loss := replacement.loss():
            _tell(cx, target, f"{loss}: `>` writes only on success; `>~` keeps the output either way")


def report_unopened(cx: Context, redirects: Redirects | None) -> None:
    """Call this after a failure that leaves the target of a `>` unopened, and so stale."""
    if redirects and redirects.stdout and redirects.stdout[0] == ">":
        with suppress(*_UNTOLD):
            path = _path(cx, target := redirects.stdout[1])
            is_known = system.descriptor_named(path) is None and permits(cx, "write", os.path.realpath(path))
            if is_known and os.path.isfile(path) and os.path.getsize(path):
                _tell(cx, target, "keeps its old content: nothing ran, so even `>~` would not write it")


def _tell(cx: Context, target: Value, news: str) -> None:
    """Without this line, a script that recovers from the failure would read the old file unawares."""
    cx.remark(f"ralx: {one_line(leaf_text(target), _LONGEST_NAME)} {news}", cx.stderr)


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
