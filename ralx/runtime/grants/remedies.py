"""How to allow what a layer refused: by a flag, by an entry of a `grant`, or by an argument of `ralx.Grant`.

A path or a host may come from a command's output, so each is escaped, and quoted for where it would be typed.
"""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from ralx.runtime.errors import Failure, MissingKey
from ralx.runtime.grants.paths import on_host_path
from ralx.syntax.quoting import argument, for_shell
from ralx_workers import one_line
from ralx_workers.sandbox.judge import Access, Denial
from ralx_workers.sandbox.policy import PYTHON_GRANT, Grant, Layer

if TYPE_CHECKING:
    from ralx_workers.sandbox.network.hosts import Target

_LONGEST_PATH, _MOST_FLAGS = 300, 5
_NO_FLAG = "only the person who starts ralx can change that, by choosing another profile"


def for_file(access: Access, denial: Denial, place: str, purpose: str = "to allow it") -> str:
    """`place` is what to add to the layer's list."""
    layer, _, entry, reason = denial
    if entry is None:
        return f"{purpose}, {_adding(layer, access, place)}"
    if reason == "secret":
        return f"{layer.origin} hides {shown(entry)}, which may hold credentials; {_NO_FLAG}"
    if reason == "process":
        return f"{layer.origin} hides what is inside a process, such as its variables; {_NO_FLAG}"
    if reason == "read-only":
        why = f"{layer.origin} keeps {shown(entry)} read-only, as it could run code later outside the sandbox"
        return f"{why}\n{purpose}, {_passing('--allow-write', [entry])}"
    return f"it is under {_place(entry)}, which is in `fs: [deny: […]]` in {layer.origin}"


def for_command(access: Access, denial: Denial, place: str) -> str:
    """The failure's own message names no path, so this does."""
    remedy = for_file(access, denial, place, f"to let it {access} {shown(denial.path)}")
    is_denied = denial.entry is not None and denial.reason == "listed"
    return f"it cannot {access} {shown(denial.path)}: {remedy}" if is_denied else remedy


def for_folder(layer: Layer, folder: str, path: str) -> str:
    return for_command("write", Denial(layer, path, None), folder)


def for_socket(layer: Layer, path: str) -> str:
    why = f"it ran under {layer.origin}, which keeps it from the unix socket {shown(path)}"
    if not layer.is_ready and layer.hosts is not None:
        return why
    return f"{why}\nto allow it, {_adding(layer, 'write', path)}"


def for_program(denial: Denial, name: str) -> str:
    """`name` is the program as it was called."""
    layer, real, entry, _ = denial
    if entry is not None:
        return f"it matches {_deny_entry(layer, entry)}, which is in `exec: [deny: […]]` in {layer.origin}"
    is_named = "/" not in name and on_host_path(name) == real
    target = f"`name {argument(name)}" if is_named else _place(real)
    return f"to allow it, add {target} to `exec: [allow: […]]` in {layer.origin}"


def for_hosts(layer: Layer, targets: "Sequence[Target]") -> str:
    """With no targets, the host is not known."""
    entries = [*dict.fromkeys(map(_entry, targets))][:_MOST_FLAGS]
    purpose = f"to let it reach {', '.join(entries) or 'a host'}"
    if layer.is_ready:
        return f"{purpose}, {_passing('--allow-host', entries or ['HOST'])}"
    if layer.origin.startswith(PYTHON_GRANT):
        how = "write `hosts=[{}]` in place of `offline=True`" if layer.offline else "add {} to `hosts=`"
        return f"{purpose}, {how.format(', '.join(map(repr, entries)) or '…')} in {layer.origin}"
    listed = ", ".join(map(argument, entries)) or "…"
    how = f"add {listed} to net: `hosts […]" if layer.hosts else f"write net: `hosts [{listed}]"
    return f"{purpose}, {how} in {layer.origin}"


def removed_variables(grant: Grant, env: Mapping[str, str]) -> set[str]:
    """The names that ralx was given, and that the grant has taken away."""
    return {name for layer in grant if layer.secrets for name in layer.secrets.removed_variables} - env.keys()


def explain_removal(failure: Failure, grant: Grant, env: Mapping[str, str]) -> None:
    """If a script looked up a variable that the grant took away, say so in the failure's hint."""
    if isinstance(failure, MissingKey) and failure.key in removed_variables(grant, env):
        failure.hint = for_variables(grant, [failure.key])


def for_variables(grant: Grant, names: Sequence[str]) -> str | None:
    for layer in grant:
        if layer.secrets and (gone := [name for name in names if name in layer.secrets.removed_variables]):
            listed = ", ".join(map(shown, gone[:_MOST_FLAGS]))
            allowing = _passing("--allow-env", gone[:_MOST_FLAGS])
            return f"{layer.origin} takes {listed} out of the environment\nto allow it, {allowing}"
    return None


def existing(path: str) -> str:
    """The path, or the nearest folder above it that exists. The kernel can be given no other."""
    while not os.path.exists(path) and path != (above := os.path.dirname(path)):
        path = above
    return path


def _adding(layer: Layer, access: Access, place: str) -> str:
    if layer.is_ready and access == "write":
        if (place := existing(place)) == "/":  # That would lift the whole profile.
            return "the person who starts ralx can make that place first, and name it with --allow-write"
        return _passing("--allow-write", [place])
    if layer.origin.startswith(PYTHON_GRANT):
        return f"add {place!r}, or a folder above it, to `{access}=` in {layer.origin}"
    return f"add {_place(place)} to `fs: [{access}: […]]` in {layer.origin}"


def _passing(flag: str, values: Sequence[str]) -> str:
    flags = " ".join(f"{flag} {for_shell(value)}" for value in values)
    return f"the person who starts ralx can pass {flags} (a script cannot)"


def _entry(target: "Target") -> str:
    """An address, or a name of this machine, is allowed for the one port."""
    from ralx_workers.sandbox.network.hosts import is_address, is_loopback

    is_usual = target.port in (80, 443) and not (is_address(target.host) or is_loopback(target.host))
    return target.host if is_usual else str(target)


def _deny_entry(layer: Layer, entry: str) -> str:
    assert layer.exec is not None
    for name in layer.exec.denied_names:
        if entry in (name, on_host_path(name)):
            return f"`name {argument(name)}"
    return ("`dir " if entry in layer.exec.denied_dirs else "") + _place(entry)


def _place(path: str) -> str:
    """The place is absolute, because the script may have changed directory since the grant began."""
    return f"`absolute {argument(path)}"


def shown(text: str) -> str:
    return one_line(text, _LONGEST_PATH)
