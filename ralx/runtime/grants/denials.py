"""What a grant refused, as the audit trail records it and as a person is told."""

import os
import shlex
from collections.abc import Sequence

from ralx.runtime import audit
from ralx.runtime.context import Context
from ralx.runtime.errors import Failure, not_runnable
from ralx.runtime.grants.paths import on_host_path
from ralx.runtime.values.text import first_few
from ralx.syntax.quoting import argument
from ralx_workers.sandbox.policy import PYTHON_GRANT, Access, Denial, Grant, Layer, judge_program

_PLACES_SHOWN = 4


def of_file(cx: Context, access: Access, denial: Denial) -> Failure:
    layer, path, entry, _ = denial
    audit.check(cx, "fs", "denied", op=access, path=path)
    if layer.origin.startswith(PYTHON_GRANT):
        hint = f"to allow it, add {path!r}, or a folder above it, to `{access}=` in {layer.origin}"
    elif entry is None:
        hint = f"to allow it, add {_place(path)} to `fs: [{access}: […]]` in {layer.origin}"
    else:
        hint = f"it is under {_place(entry)}, which is in `fs: [deny: […]]` in {layer.origin}"
    return Failure(f"cannot {access} {path}: denied by {layer.origin}", hint=hint)


def check_program(cx: Context, path: str, argv: list[str]) -> Failure | None:
    """The failure to report if the grant does not allow this command."""
    if (denial := judge_program(cx.grant, path)) is None:
        return None
    (layer, real, entry, _), name = denial, argv[0]
    audit.check(cx, "exec", "denied", name=name, resolved=real, args=shlex.join(argv[1:]))
    if entry is None:
        is_named = "/" not in name and on_host_path(name) == real
        target = f"`name {argument(name)}" if is_named else _place(real)
        hint = f"to allow it, add {target} to `exec: [allow: […]]` in {layer.origin}"
    else:
        hint = f"it matches {_deny_entry(layer, entry)}, which is in `exec: [deny: […]]` in {layer.origin}"
    return not_runnable(f"cannot run {name} ({real}): denied by {layer.origin}", hint)


def check_chdir(cx: Context) -> None:
    for layer in cx.grant:
        if "chdir" not in layer.shell:
            raise Failure(
                f"cd: denied by {layer.origin}",
                hint=f"to allow it, add `chdir to `shell: […]` in {layer.origin}; or use `within [dir: …]`",
            )


def in_force(grant: Grant) -> str | None:
    """A hint for a command that failed. The kernel does not say what it refused, if anything."""
    lines = [f"it ran under {layer.origin}: {summary(layer)}" for layer in grant if layer.confines]
    return "\n".join(lines) or None


def summary(layer: Layer) -> str:
    clauses = []
    if (files := layer.fs) is not None:
        if "/" not in files.read:
            clauses.append(f"reads only {_listed((*files.read, 'system files'))}")
        if "/" not in files.write:
            places = [
                path if os.path.exists(path) else f"{path} (which must exist first)" for path in files.write
            ]
            clauses.append(f"writes only {_listed(places)}" if places else "no writes")
        if files.deny:
            clauses.append(f"nothing in {_listed(files.deny)}")
    if (programs := layer.exec) is not None:
        clauses.append(f"runs only {_listed((*programs.files, *programs.dirs))}")
        if denied := (*programs.denied_names, *programs.denied_files, *programs.denied_dirs):
            clauses.append(f"never runs {_listed(denied)}")
    if layer.offline:
        clauses.append("no network (net: `offline)")
    return "; ".join(clauses) or "any file"


def _listed(paths: Sequence[str]) -> str:
    return first_few(paths, _PLACES_SHOWN)


def _deny_entry(layer: Layer, entry: str) -> str:
    assert layer.exec is not None
    for name in layer.exec.denied_names:
        if entry in (name, on_host_path(name)):
            return f"`name {argument(name)}"
    return ("`dir " if entry in layer.exec.denied_dirs else "") + _place(entry)


def _place(path: str) -> str:
    """The place is absolute, because the script may have changed directory since the grant began."""
    return f"`absolute {argument(path)}"
