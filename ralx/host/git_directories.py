"""A project's Git directories, and the paths in them that make Git run code. Git itself is not run."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from ralx.runtime.grants.paths import pointed_to, settings, text_of, working_tree
from ralx_workers.sandbox.paths import is_under
from ralx_workers.system import paths_in

_MOST_FILES = 200
"""A bound on the included files that are read."""


class Repository(NamedTuple):
    tree: str
    own: str
    """The Git directory of this working tree."""
    common: str
    """The one that it shares with the other working trees. For the main one, it is `own`."""


def repository_of(cwd: str) -> Repository | None:
    """A confined command may have left a link or a one-way pointer, so neither counts."""
    if (tree := working_tree(cwd)) is None or os.path.islink(marker := os.path.join(tree, ".git")):
        return None
    if (own := marker if os.path.isdir(marker) else pointed_to(tree)) is None:
        return None
    common = os.path.realpath(os.path.join(own, text_of(f"{own}/commondir").rstrip("\r\n").replace("\0", "")))
    if common != own and os.path.dirname(own) != f"{common}/worktrees":
        return None
    is_git = os.path.isfile(f"{common}/HEAD") and os.path.isdir(f"{common}/objects")
    return Repository(tree, own, common) if is_git else None


def guarded(repository: Repository) -> list[str]:
    """What must stay as it is in Git directories that lie outside the project. See `_in_directory`."""
    _, own, common = repository
    others = [path for path in paths_in(f"{common}/worktrees") if path != own]
    return [*_in_directory(common), *_in_worktree(own, common), *others, f"{common}/modules/"]


def run_later(cwd: str, env: Mapping[str, str]) -> list[str]:
    """The same for Git directories wherever they lie, but so that work in a submodule is possible."""
    if (tree := working_tree(cwd)) is None:
        return []
    marker = os.path.join(tree, ".git")
    found = [] if os.path.isdir(marker) and not os.path.islink(marker) else [marker]
    real = os.path.realpath(marker)
    _, own, common = repository_of(cwd) or Repository(tree, real, real)
    if not os.path.isdir(own):
        return found
    found += _in_directory(common)
    for linked in paths_in(f"{common}/worktrees"):
        found += _in_worktree(linked, common) if linked == own else [linked]
        found += _present([text_of(f"{linked}/gitdir").rstrip("\r\n")])
    if not paths_in(f"{own}/modules"):
        found.append(f"{own}/modules/")
    for module in _modules(own):
        found += _in_directory(module)
        for place in settings(text_of(f"{module}/config"), "core", "worktree"):
            checkout = os.path.realpath(os.path.join(module, place))
            found += [*_present([f"{checkout}/.git"]), *_configured(checkout, [f"{module}/config"], env)]
    for place in settings(text_of(f"{tree}/.gitmodules"), "submodule", "path"):
        if os.path.isdir(embedded := os.path.join(tree, place, ".git")):
            found += _in_directory(embedded)
    return [*found, *named_by_settings(Repository(tree, own, common), env)]


def named_by_settings(repository: Repository, env: Mapping[str, str]) -> list[str]:
    """The user's own settings, the files that any settings include, and hooks that are kept elsewhere."""
    tree, own, common = repository
    home = env.get("HOME", "")
    users = [f"{home}/.gitconfig", f"{env.get('XDG_CONFIG_HOME') or f'{home}/.config'}/git/config"]
    users = _present([*users, env.get("GIT_CONFIG_GLOBAL", "")])
    files = [*users, "/etc/gitconfig", f"{common}/config", f"{own}/config.worktree"]
    return [*users, *_configured(tree, files, env), *filter(os.path.islink, paths_in(f"{common}/hooks"))]


def _in_directory(directory: str) -> list[str]:
    """Some may be missing: Git would obey them if they were made. Of those, a folder ends in a slash."""
    wanted = ["hooks/", "config", "commondir", *_worktree_settings(directory)]
    present = _present(f"{directory}/{name}" for name in ("info", "objects/info/alternates"))
    return [*(f"{directory}/{name}" for name in wanted), *present]


def _in_worktree(own: str, common: str) -> list[str]:
    if own == common:
        return []
    wanted = [f"{own}/{name}" for name in ("commondir", "gitdir", "modules/", *_worktree_settings(common))]
    return [*wanted, *_present(f"{own}/{name}" for name in ("info", "config.worktree"))]


def _worktree_settings(common: str) -> list[str]:
    is_read = settings(text_of(f"{common}/config"), "extensions", "worktreeconfig")
    return ["config.worktree"] if is_read or os.path.lexists(f"{common}/config.worktree") else []


def _modules(directory: str) -> Iterator[str]:
    """A submodule's name may have slashes, and it may have submodules."""
    waiting = paths_in(f"{directory}/modules")
    for path in waiting:
        if os.path.islink(path):
            continue
        if os.path.isfile(f"{path}/HEAD"):
            yield path
            path += "/modules"
        waiting += paths_in(path)


def _configured(tree: str, files: list[str], env: Mapping[str, str]) -> Iterator[str]:
    def place(base: str, text: str) -> str:
        return os.path.normpath(
            os.path.join(base, env.get("HOME", "") + text[1:] if text[:2] == "~/" else text)
        )

    for file in files:
        text = text_of(file)
        for folder in (place(tree, value) for value in settings(text, "core", "hookspath")):
            if is_under(tree, folder):  # The whole project must not become read-only.
                continue
            yield folder if os.path.lexists(folder) else f"{folder}/"
            yield from filter(os.path.islink, paths_in(folder))
        for included in (
            place(os.path.dirname(file), value) for value in settings(text, "include(if)?", "path")
        ):
            if included not in files and len(files) < _MOST_FILES:
                files.append(included)
                yield included


def _present(paths: Iterable[str]) -> list[str]:
    return [path for path in paths if os.path.isabs(path) and os.path.lexists(path)]
