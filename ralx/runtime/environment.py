"""The environment that a session starts with, and the expansion of `~` and `xdg:` in a path."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING

from ralx.runtime.errors import Failure

if TYPE_CHECKING:
    from ralx_workers.sandbox.policy import Grant

_DEFAULTS = {
    "PATH": "/usr/local/bin:/usr/bin:/bin",
    "SHELL": "ralx",
    "TERM": "xterm-256color",
    "LANG": "C.UTF-8",
}

_XDG = {
    "config": ("XDG_CONFIG_HOME", ".config"),
    "data": ("XDG_DATA_HOME", ".local/share"),
    "cache": ("XDG_CACHE_HOME", ".cache"),
    "state": ("XDG_STATE_HOME", ".local/state"),
    "bin": ("XDG_BIN_HOME", ".local/bin"),
}


def seed(inherited: Mapping[str, str]) -> dict[str, str]:
    """A session's environment. The working directory is shell state, so `PWD` is left out."""
    level = inherited.get("SHLVL", "")
    system = os.uname()
    env = {
        **_DEFAULTS,
        **inherited,
        "SHLVL": str(int(level) + 1 if level.isdecimal() and len(level) < 10 else 1),
        "OS_NAME": system.sysname.lower(),
        "OS_ARCH": system.machine,
        "OS_FAMILY": "unix",
    }
    return {name: value for name, value in env.items() if name not in ("PWD", "OLDPWD")}


def under(grant: "Grant", inherited: Mapping[str, str]) -> Mapping[str, str]:
    """What a session or a job with this grant may inherit."""
    if all(layer.secrets is None for layer in grant):
        return inherited
    from ralx_workers.sandbox.secret_variables import without_secrets

    return without_secrets(grant, inherited)


class Exact(dict[str, str]):
    """An environment that commands get as it is, without the `PWD` that ral would add."""


def for_command(env: Mapping[str, str], cwd: str) -> dict[str, str]:
    if isinstance(env, Exact):
        return {**env}
    given = {**env, "PWD": cwd}
    if given.get("SHELL") == _DEFAULTS["SHELL"]:
        del given["SHELL"]  # `script` and its like would try to run it, with code for /bin/sh.
    return given


def is_text(text: str) -> bool:
    """Whether a string from the OS was valid UTF-8. Python holds any other bytes as surrogates."""
    return text.isascii() or not any("\ud800" <= char <= "\udfff" for char in text)


def lookup(env: Mapping[str, str], name: str) -> str | None:
    """A variable as ral sees it: one that is not text reaches commands, but is unset here."""
    value = env.get(name)
    return value if value is not None and is_text(value) else None


def home(env: Mapping[str, str]) -> str:
    if not (path := lookup(env, "HOME")):
        raise Failure(
            "HOME is not set, so there is no home directory", hint="set HOME, or write the path out"
        )
    return path


def refuse_nul(path: str) -> None:
    if "\0" in path:
        raise Failure(f"a path cannot contain a NUL character: {path!r}")


def has_prefix(path: str) -> bool:
    """Whether `expand` would replace the first component."""
    head = path.partition("/")[0]
    return head == "~" or (head.startswith("xdg:") and head[4:] in _XDG)


def expand(path: str, env: Mapping[str, str]) -> str:
    """Replace a leading `~` or `xdg:NAME` component."""
    refuse_nul(path)
    if not has_prefix(path):
        return path
    head, slash, rest = path.partition("/")
    if head == "~":
        return home(env) + slash + rest
    variable, default = _XDG[head[4:]]
    base = lookup(env, variable) or ""
    return (base if base.startswith("/") else f"{home(env)}/{default}") + slash + rest
