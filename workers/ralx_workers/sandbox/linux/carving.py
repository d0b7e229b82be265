"""Hiding files with no namespace: a Landlock layer that allows everything beside them. The forker runs this.

The folders above a hidden path get no rights, which would reach it too. So nothing directly in them can be
removed or renamed, and what is made there can be read only by the next command.
"""

import os
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, lru_cache

from ralx_workers.sandbox.linux import landlock
from ralx_workers.sandbox.paths import ancestors, inside
from ralx_workers.sandbox.trees import CONSOLE, SETTLED_NS
from ralx_workers.system import paths_in

_RIGHTS = landlock.READ_FILE | landlock.REMOVE | landlock.REFER

_last: tuple[object, landlock.Ruleset] | None = None


def ruleset(hidden: Sequence[str], known: Sequence[str]) -> landlock.Ruleset:
    """It stays open, to be used until a folder changes. `known` are found even in an unlistable one."""
    global _last
    folders = _folders_above(tuple(hidden))
    changes, settled = [*map(_last_change, folders)], time.time_ns() - SETTLED_NS
    occasion = (hidden, known, changes) if max(changes) < settled else None
    if _last is None or occasion is None or _last[0] != occasion:
        if _last is not None:
            os.close(_last[1].fd)
            _last = None
        _last = occasion, _beside(hidden, folders, known)
    return _last[1]


def forget() -> None:
    """The ruleset was closed with every other descriptor, and this process may be confined again."""
    global _last
    _last = None


@cache
def consoles() -> list[str]:
    """The machine's own screens and keyboards, where this user can read them."""
    return [path for path in paths_in("/dev") if re.fullmatch(CONSOLE, path) and os.access(path, os.R_OK)]


@lru_cache(maxsize=1)
def _folders_above(hidden: tuple[str, ...]) -> list[str]:
    return sorted({folder for path in hidden for folder in ancestors(path)})


def _last_change(folder: str) -> int:
    try:
        return os.stat(folder).st_ctime_ns
    except OSError:
        return 0


def _beside(hidden: Sequence[str], folders: Sequence[str], known: Sequence[str]) -> landlock.Ruleset:
    # A rule belongs to a file and not to its name, so a hard link beside a hidden file must not get one.
    files = set()
    for path in hidden:
        with suppress(OSError):
            files.add(_identity(os.lstat(path)))
    left_out, rules = {*hidden, *folders}, landlock.Ruleset(_RIGHTS)
    try:
        for entry in (entry for folder in folders for entry in _listing(folder)):
            if entry.path in left_out or entry.is_symlink():
                continue
            with suppress(FileNotFoundError, PermissionError):
                if entry.is_dir() or _identity(entry.stat()) not in files:
                    rules.allow(entry.path, _RIGHTS)
        for path in known:
            with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                is_link = _identity(os.lstat(path)) in files
                if not (path in left_out or is_link or inside(path, hidden)):
                    rules.allow(path, _RIGHTS)
    except BaseException:
        os.close(rules.fd)
        raise
    return rules


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_ino, status.st_dev


def _listing(folder: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return list(entries)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return []
