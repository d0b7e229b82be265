"""The files and trees that a grant's `exec` lists let run. The forker or a confined worker works them out."""

import os
import re
import struct
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache

from ralx_workers.sandbox.judge import folded, judge_program
from ralx_workers.sandbox.paths import common, is_under
from ralx_workers.sandbox.policy import Grant
from ralx_workers.sandbox.trees import SETTLED_NS, may_change
from ralx_workers.system import closing_fd

_LOADERS = (
    *("/lib64/ld-linux-x86-64.so.2", "/lib/ld-linux-aarch64.so.1"),
    *("/lib/ld-musl-x86_64.so.1", "/lib/ld-musl-aarch64.so.1"),
)
_SHEBANG = re.compile(rb"#![ \t]*(/[^\s\0]+)")
_PT_INTERP, _HEAD = 3, 4096
_SEARCH_LASTS_S = 1


def runnable(
    grant: Grant, program: str | None, clock: Callable[[], float] = time.monotonic
) -> set[str] | None:
    """`program` is the one about to start. None if no layer restricts programs."""
    tables = [layer.exec for layer in grant if layer.exec is not None]
    if not tables:
        return None
    named = {file for table in tables for file in table.files} | ({program} if program else set())
    files = {os.path.realpath(file) for file in named if judge_program(grant, file) is None}
    files = {file for file in files if os.path.isfile(file)}
    found = files | {interpreter for file in files for interpreter in _interpreters(grant, file)}
    found |= {os.path.realpath(loader) for loader in _LOADERS if os.path.isfile(loader)}
    names = frozenset(folded(name) for table in tables for name in table.denied_names)
    holes = [folded(path) for table in tables for path in (*table.denied_files, *table.denied_dirs)]
    for tree in common([table.dirs for table in tables]):
        period = None if not names or may_change(grant, tree) else int(clock() / _SEARCH_LASTS_S)
        found.update(_cover(grant, tree, names, holes, period) if os.path.isdir(tree) else ())
    return found


def _cover(grant: Grant, tree: str, names: frozenset[str], holes: list[str], period: int | None) -> list[str]:
    """The tree itself if nothing in it is denied, and else all of its parts that are not."""
    key = folded(tree)
    holes = [hole for hole in holes if is_under(hole, key) or is_under(key, hole)]
    search = _may_hold.__wrapped__ if period is None else _may_hold
    if not holes and not (names and search(tree, names, grant, period)):
        return [tree]
    try:
        with os.scandir(tree) as listing:
            entries = [entry for entry in listing if not entry.is_symlink()]
    except OSError:
        return []
    is_in_hole = any(is_under(key, hole) for hole in holes)
    parts = []
    for entry in entries:
        if entry.is_dir():
            parts += _cover(grant, entry.path, names, holes, period)
            continue
        is_suspect = is_in_hole or folded(entry.name) in names or folded(entry.path) in holes
        if not is_suspect or judge_program(grant, entry.path) is None:
            parts.append(entry.path)
    return parts


@lru_cache(maxsize=1 << 12)
def _may_hold(tree: str, names: frozenset[str], *_occasion: Grant | int | None) -> bool:
    """Whether a file by one of these names may be in a tree. Only changed folders are read again.

    Where a grant cannot write, its commands share a cached answer for one period. That allows nothing new,
    because the command for which it was found could still be running under the same rules.
    """
    folders, settled = [tree], time.time_ns() - SETTLED_NS
    try:
        while folders:
            status = os.lstat(folder := folders.pop())
            survey = _survey if status.st_ctime_ns < settled else _survey.__wrapped__
            holds, below = survey(folder, names, status.st_ino, status.st_ctime_ns)
            if holds:
                return True
            folders += below
    except OSError:
        return True
    return False


@lru_cache(maxsize=1 << 16)
def _survey(folder: str, names: frozenset[str], *_version: int) -> tuple[bool, list[str]]:
    with os.scandir(folder) as listing:
        entries = [entry for entry in listing if not entry.is_symlink()]
    holds = any(folded(entry.name) in names for entry in entries if not entry.is_dir())
    return holds, [entry.path for entry in entries if entry.is_dir()]


def _interpreters(grant: Grant, file: str) -> Iterator[str]:
    """What the kernel runs in order to run a file. One that a layer denies outright stays denied."""
    seen = {file}
    while (named := _interpreter(file)) and os.path.isfile(file := os.path.realpath(named)):
        denials = (judge_program((layer,), named) for layer in grant)
        if file in seen or any(denial and denial.entry for denial in denials):
            return
        seen.add(file)
        yield file


def _interpreter(file: str) -> str | None:
    flags = os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY
    with suppress(OSError, struct.error, OverflowError), closing_fd(os.open(file, flags)) as fd:
        head = os.read(fd, _HEAD)
        if line := _SHEBANG.match(head):
            return os.fsdecode(line[1])
        if head.startswith(b"\x7fELF\x02\x01"):
            table, size, count = struct.unpack_from("<Q14xHH", head, 32)
            for index in range(count):
                kind, offset, length = struct.unpack_from("<I4xQ16xQ", head, table + index * size)
                if kind == _PT_INTERP:
                    return os.fsdecode(os.pread(fd, min(length, _HEAD), offset).partition(b"\0")[0])
    return None
