"""Combining a grant's layers into the file trees that the kernel is given, as they are when a command starts.

The process that asks for a confined command runs this, and so does a confined worker.
"""

import os
import stat
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from ralx_workers.sandbox.judge import denied_paths, readable, writable
from ralx_workers.sandbox.paths import ancestors, common, inside, is_under, outermost, outside, within
from ralx_workers.sandbox.policy import Grant

SHARED_MEMORY, TERMINALS = "/dev/shm", "/dev/pts"
CONSOLE = r"/dev/(tty\d+|vcs.*)"
"""The pattern of the machine's own screens and keyboards."""
SETTLED_NS = 2_000_000_000
"""A folder that changed more recently could change again and keep its timestamp."""


class Mounts(NamedTuple):
    """What takes a mount namespace. Landlock cannot make an exception inside a tree."""

    masked: tuple[str, ...] = ()
    read_only: tuple[str, ...] = ()
    pinned: tuple[str, ...] = ()
    """The ancestors of those that could be renamed, outermost first."""
    private: tuple[str, ...] = ()
    """Folders of which commands get their own."""
    shows_shared_memory: bool = False
    """Whether the user's files in /dev/shm are readable, and so show in the private one."""
    needed_for: str = ""
    """What cannot be enforced without these. If it is empty, commands can start without them."""


class Trees(NamedTuple):
    is_limited: bool
    """Whether any layer has `fs`. If none has, the root is read and written."""
    read: list[str]
    write: list[str]
    denied: list[str]
    secrets: list[str]
    """Those that exist and would be readable."""
    git: list[str]
    """These are writable too, but only under `mounts`."""
    has_tools: bool
    hides_terminals: bool
    mounts: Mounts = Mounts()


def fold(grant: Grant) -> Trees:
    limits = [layer for layer in grant if layer.fs is not None]
    denied = outermost(path for layer in grant if layer.fs for path in denied_paths(layer.fs))
    read, write, git = (outside(trees, denied) for trees in _allowed(grant))
    git, guarded = _guardable(grant, git)
    private = outside(_private(_with_tools(grant)), denied)
    if not (has_tools := bool(limits) and all(layer.tools is not None for layer in limits)):
        write = outside(write, private)
        private = within(private, write)
    secrets = outside(_secrets(grant), denied)
    files = Trees(bool(limits), read, write, denied, secrets, git, has_tools, hides_terminals(grant))
    return files._replace(mounts=_mounts(grant, files, guarded, private))


def _guardable(grant: Grant, git: list[str]) -> tuple[list[str], list[str]]:
    """The Git directories that are written, and their read-only parts. If a part is missing, none is."""
    guarded = [path for layer in grant if layer.tools for path in layer.tools.guarded]
    # An inner layer may name a single hook, or a single socket, and must not gain it by that.
    git = outside(git, guarded)
    guarded = within(guarded, git)
    return (git, guarded) if all(map(os.path.lexists, guarded)) else ([], [])


def _mounts(grant: Grant, files: Trees, guarded: list[str], private: list[str]) -> Mounts:
    write = files.write + files.git
    needed_masks = [*filter(_may_exist, within(files.denied, files.read + write))]
    needed_read_only = _read_only((path for layer in grant for path in layer.read_only), write)
    # Nothing can be removed beside a secret that Landlock hides, so in a writable tree a mount is better.
    secrets = within(files.secrets, write)
    links = [*filter(os.path.islink, secrets)]
    masked = outermost(outside({*needed_masks, *secrets} - {*links}, private))
    guarded = outside(_read_only(guarded, files.git), files.write)
    read_only = outside(outermost(needed_read_only + guarded + links), masked)
    above = {ancestor for path in masked + read_only for ancestor in ancestors(path)} - {"/"}
    needs = [f"a `deny` inside an allowed tree ({path})" for path in needed_masks]
    needs += [f"keeping {path} read-only" for path in needed_read_only]
    return Mounts(
        masked=tuple(masked),
        read_only=tuple(read_only),
        pinned=tuple(sorted(path for path in above if inside(os.path.dirname(path), write))),
        private=tuple(private),
        shows_shared_memory=SHARED_MEMORY in private and inside(SHARED_MEMORY, files.read),
        needed_for=needs[0] if needs else "",
    )


def hides_terminals(grant: Grant) -> bool:
    """Whether the user's other terminals cannot be read, even where all files can."""
    return TERMINALS in _private(_with_tools(grant))


def _with_tools(grant: Grant) -> Grant:
    """These layers alone decide what is private, so that no further layer can bring it back into view."""
    return tuple(layer for layer in grant if layer.fs and layer.tools)


@lru_cache(maxsize=16)
def _allowed(grant: Grant) -> tuple[list[str], list[str], list[str]]:
    """What is read, what is written, and the Git directories that are written besides."""
    if not (limits := [layer for layer in grant if layer.fs is not None]):
        return ["/"], ["/"], []
    write = common([writable(layer) for layer in limits])
    with_git = common([(*writable(layer), *(layer.tools.git if layer.tools else ())) for layer in limits])
    read = common([readable(layer) for layer in limits])
    return read, write, outside(with_git, write)


@lru_cache(maxsize=16)
def _private(grant: Grant) -> list[str]:
    """A grant that names a place in one of these folders means the user's own.

    The answer is kept, or a tmux that one command had started would be hidden from the next.
    """
    if not grant:
        return []
    _, write, _ = _allowed(grant)
    named = [path for layer in grant if layer.fs for paths in layer.fs for path in paths]
    tmux = os.path.realpath(f"{os.environ.get('TMUX_TMPDIR') or '/tmp'}/tmux-{os.getuid()}")
    folders = outside((SHARED_MEMORY, TERMINALS), write) + within([tmux], write)
    return [
        folder
        for folder in folders
        if os.path.isdir(folder) and _is_real(folder) and not any(is_under(path, folder) for path in named)
    ]


def may_change(grant: Grant, tree: str) -> bool:
    """Whether the grant lets anything in a tree be written."""
    _, write, git = _allowed(grant)
    return any(is_under(tree, path) or is_under(path, tree) for path in write + git)


def _secrets(grant: Grant) -> list[str]:
    """A link counts as well as its target, which would be forgotten if the link were removed."""
    found: list[str] = []
    is_real: dict[str, bool] = {}  # Most share a few folders.
    for path in dict.fromkeys(path for layer in grant if layer.secrets for path in layer.secrets.paths):
        try:
            mode = os.lstat(path).st_mode
        except PermissionError:
            # The owner of an unsearchable folder can change its mode.
            closed = next(filter(os.path.exists, ancestors(path)))
            found += [os.path.realpath(closed)] if os.stat(closed).st_uid == os.geteuid() else []
        except OSError:
            pass
        else:
            if (folder := path.rpartition("/")[0] or "/") not in is_real:
                is_real[folder] = _is_real(folder)
            found += [path] if is_real[folder] and not stat.S_ISLNK(mode) else _link_and_target(path)
    # A history that is switched off is often a link to /dev/null.
    return outermost(path for path in found if path != os.devnull)


def _read_only(paths: Iterable[str], write: list[str]) -> list[str]:
    """The parts of some paths that would be writable."""
    found = [real for path in paths for real in _link_and_target(path)]
    return common([found, write]) if found else []


def _link_and_target(path: str) -> list[str]:
    if _is_real(path):
        return [path]
    folder, name = os.path.split(path)
    return [*filter(os.path.lexists, (os.path.join(os.path.realpath(folder), name), os.path.realpath(path)))]


def _may_exist(path: str) -> bool:
    """A link does not count. A path in an unsearchable folder does, since its owner can change the mode."""
    try:
        os.lstat(path)
    except OSError as error:
        return isinstance(error, PermissionError)
    return _is_real(path)


def _is_real(path: str) -> bool:
    """Whether no part of a path is a link. The kernel answers in a fifth of the time of `realpath`."""
    try:
        fd = os.open(path, os.O_PATH)
    except OSError as error:
        return isinstance(error, PermissionError) and os.path.realpath(path) == path
    try:
        return os.readlink(f"/proc/self/fd/{fd}") == path
    except OSError:
        return os.path.realpath(path) == path and not os.path.islink(path)
    finally:
        os.close(fd)
