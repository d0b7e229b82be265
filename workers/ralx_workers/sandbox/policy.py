"""A grant as data. Any process uses this, so it loads nothing that judges or enforces one.

Every path is absolute, and its links were resolved when the grant was made.
"""

from typing import NamedTuple, TypeAlias

SHELL_VERBS = frozenset({"chdir", "detach"})
EDITOR_VERBS = frozenset({"read", "write", "tui"})
PYTHON_GRANT = "the ralx.Grant"
"""How the `origin` of a layer begins if it was written in Python, so that a hint can be in Python too."""


class Unenforceable(Exception):
    """This machine cannot enforce a grant. The text says what is missing and how to get it."""


class Files(NamedTuple):
    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()
    """Each path as written and as resolved, so that a link made there later is denied with its target."""


class Programs(NamedTuple):
    files: tuple[str, ...] = ()
    dirs: tuple[str, ...] = ()
    denied_files: tuple[str, ...] = ()
    denied_dirs: tuple[str, ...] = ()
    denied_names: tuple[str, ...] = ()


class Secrets(NamedTuple):
    paths: tuple[str, ...] = ()
    """Files and folders that cannot be read. Unlike a `deny`, hiding them needs no namespace."""
    allowed_variables: tuple[str, ...] = ()
    """These stay in the environment, whatever they look like."""
    removed_variables: tuple[str, ...] = ()
    """For messages: the names that it took from the environment of the person who started ralx."""


class Tools(NamedTuple):
    """What ordinary programs need beyond a layer's `write` list. Only commands and callables get it.

    They also get shared memory and pseudo-terminals of their own, and root may work on other users' files.
    """

    cache: str | None = None
    """A folder that is writable in place of the user's caches."""
    git: tuple[str, ...] = ()
    """Git directories that are writable, if all of `guarded` exist and can be mounted read-only."""
    guarded: tuple[str, ...] = ()


class Layer(NamedTuple):
    """One `grant` or profile. What it leaves at the default, it does not restrict."""

    exec: Programs | None = None
    fs: Files | None = None
    offline: bool = False
    shell: frozenset[str] = SHELL_VERBS
    editor: frozenset[str] = EDITOR_VERBS
    origin: str = ""
    """For messages: `the grant at build.ral:3`, or `the profile workspace`."""
    hosts: tuple[str, ...] | None = None
    """Unless it is None, commands reach only each other and these hosts."""
    read_only: tuple[str, ...] = ()
    """Exceptions to what can be written. Like a `deny`, they need a namespace to hold a command."""
    secrets: Secrets | None = None
    sockets: tuple[str, ...] = ()
    """With `hosts` or `secrets`, other programs' unix sockets are reached only under these paths."""
    tools: Tools | None = None
    is_ready: bool = False
    """It is a ready profile, which the `--allow-…` flags widen."""
    placeholders: tuple[str, ...] = ()
    """Read-only or guarded paths that are made while commands run, if missing. A folder's ends in a slash."""

    @property
    def confines(self) -> bool:
        """Whether the kernel has anything to enforce."""
        limits = self.exec, self.fs, self.hosts, self.secrets
        return self.offline or bool(self.read_only) or any(limit is not None for limit in limits)

    @property
    def guards_sockets(self) -> bool:
        """Whether `sockets` applies."""
        return self.hosts is not None or self.secrets is not None

    @property
    def restricts(self) -> bool:
        return self.confines or self.shell != SHELL_VERBS or self.editor != EDITOR_VERBS


Grant: TypeAlias = tuple[Layer, ...]
"""Outermost first. Something is allowed only if every layer allows it, so adding a layer can only narrow."""
