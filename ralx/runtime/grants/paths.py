"""The places that a grant names. Each becomes an absolute path when the grant starts, and stays fixed."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Final

from ralx.runtime import environment
from ralx.runtime.errors import Failure
from ralx.syntax.quoting import argument
from ralx_workers.sandbox.paths import is_under

ANCHORS: Final = (
    *("absolute", "cwd", "home", "tempdir", "gitdir"),
    *("xdg-config", "xdg-data", "xdg-cache", "xdg-state", "xdg-bin"),
)
SELECTORS: Final = ("path", "system")

_SYSTEM: Final = (
    *("/bin", "/sbin", "/usr/bin", "/usr/sbin", "/usr/local/bin", "/usr/local/sbin"),
    # Where compilers and git keep the programs that they start.
    *("/usr/lib", "/usr/libexec"),
)
_ON_WINDOWS: Final = r"[A-Za-z]:[\\/]|\\\\[^\\/]+[\\/][^\\/]"
_LONGEST_GIT_FILE: Final = 2**16


def freeze(anchor: str, text: str, cwd: str, env: Mapping[str, str]) -> str | None:
    """A place's absolute path, with no link or `..` followed. It is None if only Windows has such a path."""
    written = f"`{anchor} {argument(text)}"
    head, _, rest = text.partition("/")
    if "\0" in text:
        raise Failure(f"the path after `{anchor} contains a NUL character")
    if head.startswith(("~", "xdg:")) and not (anchor == "cwd" and os.path.lexists(f"{cwd}/{head}")):
        meant = "home" if head.startswith("~") else f"xdg-{head[4:]}"
        raise Failure(
            f"{written}: a grant does not expand '{head}'",
            hint=f"write `{meant if meant in ANCHORS else 'xdg-config'} {argument(rest or '.')}",
        )
    if anchor == "absolute":
        if re.match(_ON_WINDOWS, text):
            return None
        if not text.startswith("/") or re.fullmatch(r"//+[^/]*/*", text):
            raise Failure(
                f"{written} is not an absolute path",
                hint="start it with one slash, or use `cwd for a path from the working directory",
            )
        return text
    if not text or re.match(r"[\\/]|[A-Za-z]:", text):
        raise Failure(
            f"{written} is not a relative path",
            hint=f"`{anchor} . is the directory itself, and `absolute takes a path from the root",
        )
    path = f"{_base(anchor, cwd, env)}/{text}"
    if anchor.startswith("xdg-"):
        home = os.path.realpath(_base("home", cwd, env))
        if not is_under(real := os.path.realpath(path), home):
            raise Failure(
                f"{written} is {real}, which is outside the home directory {home}",
                hint=f"if that is meant, write `absolute {argument(real)}",
            )
    return path


def selected(selector: str) -> list[str]:
    """The directories of a selector. Only the host's own PATH counts, never one that a script has set."""
    if selector == "system":
        return [directory for directory in _SYSTEM if os.path.isdir(directory)]
    if not (directories := _host_path()):
        raise Failure("`dir `path names nothing: PATH has no absolute directory")
    return directories


def on_host_path(name: str) -> str | None:
    """The real file that the host's PATH finds for a command."""
    candidates = (f"{directory}/{name}" for directory in _host_path())
    found = next((file for file in candidates if os.path.isfile(file) and os.access(file, os.X_OK)), None)
    return found and os.path.realpath(found)


def _host_path() -> list[str]:
    return [part for part in environment.seed(os.environ)["PATH"].split(":") if part.startswith("/")]


def _base(anchor: str, cwd: str, env: Mapping[str, str]) -> str:
    match anchor:
        case "cwd":
            return cwd
        case "gitdir":
            return _git_directory(cwd)
        case "home":
            base = environment.home(env)
        case "tempdir":
            base = env.get("TMPDIR") or "/tmp"
        case _:
            base = environment.expand(anchor.replace("-", ":"), env)
    if not base.startswith("/"):
        variable = "TMPDIR" if anchor == "tempdir" else "HOME"
        raise Failure(
            f"`{anchor} needs {variable} to be an absolute path, and it is {argument(env[variable])}"
        )
    return base


def _git_directory(cwd: str) -> str:
    if (tree := working_tree(cwd)) is None:
        return cwd
    if os.path.isdir(marker := os.path.join(tree, ".git")):
        return marker
    if target := pointed_to(tree):
        return target
    raise Failure(
        f"`gitdir: {marker} does not lead to a Git directory that names this working tree",
        hint="run `git worktree repair`, set core.worktree, or name the directory with `absolute",
    )


def working_tree(cwd: str) -> str | None:
    """The real path of the nearest directory, from this one up, that has a `.git`."""
    tree = os.path.realpath(cwd)
    while not os.path.exists(os.path.join(tree, ".git")):
        if tree == "/":
            return None
        tree = os.path.dirname(tree)
    return tree


def pointed_to(tree: str) -> str | None:
    """Where a `.git` file leads. It lies in what is being confined, so its target must point back."""
    marker = os.path.join(tree, ".git")
    if pointer := re.match(r"gitdir: ([^\0\r\n]+)", text_of(marker)):
        target = os.path.realpath(os.path.join(tree, pointer[1]))
        linked = re.findall(r"\A[^\0\r\n]+", text_of(f"{target}/gitdir"))
        separate = settings(text_of(f"{target}/config"), "core", "worktree", in_subsections=False)
        for claims, expected in ((linked, marker), (separate[-1:], tree)):
            if any(os.path.realpath(os.path.join(target, claim)) == expected for claim in claims):
                return target
    return None


def settings(text: str, section: str, key: str, *, in_subsections: bool = True) -> list[str]:
    """Every value of a key, whatever condition its section has. Matching across blank lines is slow."""
    name = section + (r'([ \t]+"[^\n]*?")?' if in_subsections else "")
    sections = re.finditer(rf"(?ims)^[ \t]*\[{name}\](?P<body>.*?)(?=^[ \t]*\[|\Z)", text)
    line = rf'(?im)^[ \t]*{key}[ \t]*=[ \t]*((?:"[^"\0\n]*"|[^"#;\0\n])+)'
    values = (value for found in sections for value in re.findall(line, found["body"]))
    return [*filter(None, (value.strip().replace('"', "") for value in values))]


def text_of(path: str) -> str:
    """The start of one of Git's small files, or nothing."""
    if os.path.isfile(path):
        with suppress(OSError), open(path, "rb") as file:
            return os.fsdecode(file.read(_LONGEST_GIT_FILE))
    return ""
