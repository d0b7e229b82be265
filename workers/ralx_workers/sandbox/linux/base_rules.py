"""The rules that many commands share. A forker applies them once for them all, or a worker to itself.

Installing a filter costs about as much as running a program, so no command installs its own.
"""

import os
from typing import Literal, NamedTuple, TypeAlias

from ralx_workers.sandbox.paths import common
from ralx_workers.sandbox.policy import Grant
from ralx_workers.sandbox.trees import Mounts, Trees

Duty: TypeAlias = Literal["terminals", "job_control", "shared_memory", "sockets", "group_signals", "metadata"]
"""Something that a broker does for commands."""


class BaseRules(NamedTuple):
    offline: bool = False
    files: bool = False
    """Whether files are restricted at all."""
    writes: bool = True
    """Whether any folder is left writable."""
    mounts: Mounts = Mounts()
    tools: bool = False
    """Whether every layer that restricts files makes room for ordinary programs."""
    guards_metadata: bool = False
    """Whether any does. Root then changes modes, owners and times only where it can write."""
    writable: tuple[str, ...] = ()
    """With `guards_metadata` or `sockets`, the trees that can be written."""
    git: tuple[str, ...] = ()
    """These are writable too, if `mounts` could be made."""
    sockets: tuple[str, ...] | None = None
    """Unless it is None, other programs' unix sockets are reached only under these paths."""
    network: bool = False
    """Whether commands are kept to the session's private network."""


class Abilities(NamedTuple):
    """How a process came to be set up, which depends on the machine."""

    no_namespaces: str | None
    """Why it is in no namespace of its own. If this is None, the mounts were made."""
    private: tuple[str, ...] = ()
    """The folders that its commands have to themselves."""
    duties: tuple[Duty, ...] = ()
    """What its broker does."""
    lacking: tuple[tuple[Duty, str], ...] = ()
    """The duties that its commands need and this machine has no means for, each with the reason."""
    guarded: tuple[int, ...] = ()
    """The processes and groups that its filter keeps signals from, as `kill` names them."""

    @property
    def has_mounts(self) -> bool:
        return self.no_namespaces is None


def base_rules_of(grant: Grant, files: Trees) -> BaseRules:
    offline = any(layer.offline for layer in grant)
    lists = [layer.sockets for layer in grant if layer.guards_sockets]
    any_tools = any(layer.fs and layer.tools for layer in grant)
    return BaseRules(
        offline=offline,
        files=files.is_limited,
        writes=files.has_tools or any(map(os.path.isdir, files.write)),
        mounts=files.mounts,
        tools=files.has_tools,
        guards_metadata=any_tools,
        writable=tuple(files.write) if any_tools or lists else (),
        git=tuple(files.git),
        sockets=tuple(common([*lists, files.write])) if lists else None,
        network=not offline and any(layer.hosts is not None for layer in grant),
    )
