"""The directory tree as a glob sees it: all of it, or under a grant only what may be read."""

import os
from contextlib import suppress

from ralx.runtime.context import Context
from ralx.runtime.files import file_access, unfollowed
from ralx.runtime.polling import polled
from ralx_workers import system

_NOT_THERE = (NotADirectoryError, FileNotFoundError, PermissionError)


class Tree:
    def names(self, directory: str) -> list[str]:
        with suppress(*_NOT_THERE):
            return os.listdir(directory)
        return []

    def has(self, path: str) -> bool:
        return os.path.lexists(path)

    def is_dir(self, path: str) -> bool:
        return os.path.isdir(path)

    def shows(self, path: str) -> bool:
        return True


class GrantedTree(Tree):
    """A glob may pass through an unreadable directory to a granted place, but sees no other name in it."""

    def __init__(self, cx: Context) -> None:
        self._access = file_access(cx)
        self._scope = cx.scope

    def names(self, directory: str) -> list[str]:
        with suppress(OSError), system.held_file(real := os.path.realpath(directory)) as held:
            names = polled(os.listdir(held), self._scope)
            return [name for name in names if self._access.leads_on(os.path.join(real, name))]
        return []

    def has(self, path: str) -> bool:
        with suppress(OSError):
            real = unfollowed(path)
            with system.held_name(real) as held:
                return (self._access.leads_on(real) and os.path.lexists(held)) or self.is_dir(path)
        return False

    def is_dir(self, path: str) -> bool:
        with suppress(OSError), system.held_file(real := os.path.realpath(path)) as held:
            return self._access.leads_on(real) and os.path.isdir(held)
        return False

    def shows(self, path: str) -> bool:
        return not self._access.judge("read", unfollowed(path))
