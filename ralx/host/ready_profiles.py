"""The ready profiles, as the person who starts ralx has widened them. The host makes their layers."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import ralx
import ralx_workers
from ralx.host import git_directories
from ralx.runtime import environment
from ralx.runtime.files import unfollowed
from ralx.runtime.grants.paths import freeze
from ralx_workers.sandbox import caches
from ralx_workers.sandbox.judge import FileRules
from ralx_workers.sandbox.paths import inside, is_under, outermost
from ralx_workers.sandbox.policy import Files, Grant, Layer, Secrets, Tools

READY = ("read-only", "workspace", "offline", "no-secrets", "loopback", "untrusted")

_OWN_FILES = ("xdg:config/ral", "xdg:state/ralx", "~/.ralrc", "~/.ral_profile")


class Allowances(NamedTuple):
    """What the `--allow-…` flags add."""

    write: tuple[str, ...] = ()
    """Real paths."""
    hosts: tuple[str, ...] = ()
    variables: tuple[str, ...] = ()


def layer(name: str, cwd: str, allowed: Allowances, profile_files: Sequence[str] = ()) -> Layer:
    """Raises `Failure`."""
    made, cwd = Layer(origin=f"the profile {name}", is_ready=True), os.path.realpath(cwd)
    if name == "read-only":
        made = made._replace(fs=Files(("/",), allowed.write))
    if name in ("workspace", "untrusted"):
        made = _as_workspace(made, cwd, allowed.write, profile_files if name == "untrusted" else None)
    if name in ("no-secrets", "untrusted"):
        from ralx_workers.sandbox import secret_files, secret_variables

        secrets = Secrets(secret_files.listed(os.environ, cwd), allowed.variables)
        removed = secret_variables.hidden((made._replace(secrets=secrets),), os.environ)
        made = made._replace(secrets=secrets._replace(removed_variables=tuple(sorted(removed))))
    if name == "offline" and not allowed.hosts:
        return made._replace(offline=True)
    if name in ("offline", "loopback", "untrusted"):
        made = made._replace(hosts=allowed.hosts)
    return made._replace(sockets=(*allowed.write, *_agent_sockets(allowed.variables)))


def without_effect(grant: Grant, allowed: Allowances) -> Iterator[str]:
    """A sentence for each allowance that does not do what it says."""
    ready = [layer for layer in grant if layer.is_ready]
    sockets = _agent_sockets(allowed.variables)
    for flag, values, what, is_widened in (
        ("write", allowed.write, "files", any(layer.fs or layer.guards_sockets for layer in ready)),
        ("host", allowed.hosts, "the network", any(layer.hosts is not None for layer in ready)),
        ("env", allowed.variables, "variables", any(layer.secrets or sockets for layer in ready)),
    ):
        if values and not is_widened:
            yield f"--allow-{flag} has no effect, since no ready profile in force restricts {what}"
    rules = FileRules(tuple(ready))
    for path in allowed.write:
        if (denial := rules.judge("write", path)) and denial.reason == "secret":
            yield f"--allow-write does not open {path!r}, which {denial.layer.origin} hides"
        elif denial:
            yield f"{path!r} stays read-only, as a part of {denial.entry!r}: give that to --allow-write"


def _as_workspace(
    made: Layer, cwd: str, added: tuple[str, ...], profile_files: Sequence[str] | None
) -> Layer:
    """With `profile_files`, what would run later is read-only."""
    own = cwd, os.path.realpath(freeze("tempdir", ".", cwd, os.environ) or cwd)
    writable = tuple(dict.fromkeys((*own, *added)))
    git, guarded = _git_outside(cwd, own)
    kept: list[str] = []
    if profile_files is not None:
        kept = [*git_directories.run_later(cwd, os.environ), *_of_ralx(), *profile_files]
    # Naming the project, or a parent of it or of a Git directory, does not open its hooks.
    names = {os.path.realpath(path) for path in (*kept, *guarded)}
    lifted = [
        path for path in added if (path in names or _is_in_git_directory(path)) and not is_under(cwd, path)
    ]
    read_only = _protected(kept, writable, lifted, own)
    guarded = _protected(guarded, git, lifted, own)
    return made._replace(
        fs=Files(("/",), writable),
        tools=Tools(caches.folder_for(cwd, os.environ), git, _plain(guarded)),
        read_only=_plain(read_only),
        placeholders=tuple(
            path
            for path in dict.fromkeys((*guarded, *read_only))
            if path.endswith("/") or _may_be_missing(path)
        ),
    )


def _git_outside(cwd: str, own: Sequence[str]) -> tuple[tuple[str, ...], list[str]]:
    """The Git directories that a workspace would lack, and what to guard in them."""
    if (repository := git_directories.repository_of(cwd)) is None:
        return (), []
    # Every project lies in a repository of dotfiles, whose next checkout would write anywhere in the home.
    home = os.path.realpath(os.environ.get("HOME") or os.path.expanduser("~"))
    if is_under(home, repository.tree) or inside(repository.common, own):
        return (), []
    guarded = [
        *git_directories.guarded(repository),
        *git_directories.named_by_settings(repository, os.environ),
    ]
    return tuple(dict.fromkeys((repository.own, repository.common))), guarded


def _protected(
    paths: Iterable[str], writable: Sequence[str], lifted: Sequence[str], own: Sequence[str]
) -> list[str]:
    """Those of the paths that could be written: each with its links resolved, and the link that it may be."""
    found = []
    for path in paths:
        plain = path.rstrip("/")
        real = os.path.realpath(plain)
        if inside(real, lifted) or any(is_under(tree, real) for tree in own):
            continue
        if os.path.islink(plain):
            found.append(unfollowed(plain))
        is_folder = path != plain
        while _may_be_missing(os.path.dirname(real)):
            real, is_folder = os.path.dirname(real), True
        found.append(real + "/" * is_folder)
    return [path for path in found if inside(path, writable)]


def _plain(paths: Iterable[str]) -> tuple[str, ...]:
    return tuple(outermost(path.rstrip("/") for path in paths))


def _may_be_missing(path: str) -> bool:
    """One that is there may be another run's placeholder."""
    from ralx_workers.sandbox import placeholders

    return not os.path.lexists(path) or placeholders.is_placeholder(path)


def _is_in_git_directory(path: str) -> bool:
    return ".git" in path.split("/") or os.path.isfile(f"{path}/HEAD")


def _of_ralx() -> list[str]:
    """What a later ralx would load: its packages, its settings, and its interpreter's files."""
    import site
    import sysconfig

    packages = [*ralx.__path__, *ralx_workers.__path__]
    # Python looks for other modules in the folders that hold the packages.
    found = [*packages, *map(os.path.dirname, packages), sys.prefix, sys.base_prefix, sys.executable]
    # A prefix that holds the project is left writable, so its parts are named too.
    found += [
        f"{sys.prefix}/pyvenv.cfg",
        *map(sysconfig.get_path, ("scripts", "stdlib")),
        *site.getsitepackages(),
    ]
    if site.ENABLE_USER_SITE:
        found.append(site.getusersitepackages())
    if sys.argv and os.path.basename(sys.argv[0]) == "ralx":
        found.append(os.path.abspath(sys.argv[0]))
    if os.path.isabs(os.environ.get("HOME", "")):
        found += [environment.expand(path, os.environ) for path in _OWN_FILES]
    return [path for path in found if os.path.exists(path)]


def _agent_sockets(variables: Sequence[str]) -> list[str]:
    if not variables:
        return []
    from ralx_workers.sandbox.secret_variables import socket_in

    return [path for name in variables if (path := socket_in(name, os.environ.get(name, "")))]
