"""Advice for a command that was not found. It is worked out only when the failure reaches a person."""

import os
from collections.abc import Iterable
from contextlib import suppress

from ralx.syntax.source import Location

_HABITS = {
    "export": "set variables for a block with `within [env: [NAME: value]] { … }`",
    "unset": "bindings and the environment are scoped: end the block, or the `within`, that set it",
    "source": "load a file with `let module = use 'file.ral'`",
    ".": "load a file with `let module = use 'file.ral'`",
    "local": "bind a name with `let name = value`",
    "function": "define one with `let name = { |args| … }`",
    "def": "define one with `let name = { |args| … }`",
    "while": "ral loops by recursion, or with `for $list { |item| … }`",
    "read": "read standard input with `from-line`, or the terminal with `ask`",
    "set": "a failing command always stops a ral script, so there are no shell options to set",
    "trap": "run a cleanup with `guard { … } { … }`",
    "wait": "wait for a worker with `await $handle`",
    "jobs": "at the prompt, /jobs lists the workers",
    "fg": "there is no job control: `await $handle` waits for a worker, and at the prompt /tab follows one",
    "bg": "there is no job control: start background work with `spawn { … }`",
    "history": "at the prompt, Ctrl-R searches the history, and `ralx log` replays the session",
    "command": "`which NAME` finds a program, and `^NAME` runs one that a binding hides",
    "type": "`which NAME` finds a program, and `explain NAME` describes a builtin",
    "pushd": "visit a directory with `within [dir: PATH] { … }`",
    "popd": "visit a directory with `within [dir: PATH] { … }`, which returns by itself",
    "exec": "run the command as it is; redirect a group of them with `!{ … } > file`",
    "eval": "text is never run as ral; for bash's text, write `bash -c $text`",
    "ulimit": "set a limit for one command with `prlimit`, or write `bash -c 'ulimit …; cmd'`",
    "umask": "write `bash -c 'umask …; cmd'`, or `chmod` the file afterwards",
    "shopt": "there are no shell options to set; `glob` knows `**`",
    "declare": "bind a name with `let name = value`",
    "deactivate": "nothing was activated: a `within [env: …]` ends with its block",
    "print": "write a line with `echo`",
}


def missing_command(name: str, known: Iterable[str], path: str, place: Location | None = None) -> str | None:
    from difflib import get_close_matches

    written = (place.text or "")[place.col - 1 :][: place.width] if place else ""
    if written.startswith(name) and (hint := _respelled(name, written)):
        return hint
    if name in _HABITS:
        return _HABITS[name]
    variable, equals, _ = name.partition("=")
    if equals and variable.isidentifier():
        return (
            f"write `let {variable} = …`, or for a command to see it, `within [env: [{variable}: …]] {{ … }}`"
        )
    if "/" in name:
        return None
    names = {other for other in known if not other.startswith("_")}
    for directory in path.split(":"):
        with suppress(OSError):
            names.update(os.listdir(directory))
    names.discard(name)
    # A swap of two letters is the most common typing mistake, and scores badly in a short name.
    nearest = sorted(other for other in names if len(other) == len(name) > 2 and _is_swap(name, other))
    nearest = nearest or get_close_matches(name[:80], names, n=1, cutoff=0.75)
    return f"did you mean `{nearest[0]}`?" if nearest else None


def _respelled(name: str, command: str) -> str | None:
    """Advice in the command's own words."""
    from ralx.syntax import respelling

    words = command.split()[1:]
    operands = [word for word in words if word[0] != "-" and ">" not in word and word != "/dev/null"]
    if name in ("source", ".") and operands:
        return respelling.sourcing(operands[0])
    if operands and (name in ("type", "hash") or (name == "command" and words[0] in ("-v", "-V"))):
        which = f"which {' '.join(operands)}"
        return f"write `{which}`; to test for it, `if !{{succeeds {{ {which} > /dev/null }}}} {{ … }}`"
    if name == "command" and operands:
        return f"write `^{command.removeprefix(name).strip()}`"
    if name == "export":
        return respelling.assignments(command.removeprefix(name).strip(), is_exported=True)
    return respelling.assignments(command)


def _is_swap(name: str, other: str) -> bool:
    return any(name[:at] + name[at + 1] + name[at] + name[at + 2 :] == other for at in range(len(name) - 1))
