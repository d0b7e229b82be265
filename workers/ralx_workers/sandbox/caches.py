"""Folders that tools use in place of the user's: a project's own cache, and at times a temporary one.

The host names the folder. The process that starts a command or becomes a callable's makes it, unconfined.
"""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache

from ralx_workers.sandbox.judge import writable
from ralx_workers.sandbox.paths import ancestors, inside, is_under, within
from ralx_workers.sandbox.policy import Grant
from ralx_workers.sandbox.trees import Trees

_PLACES = {
    "XDG_CACHE_HOME": ("", "~/.cache"),
    "UV_CACHE_DIR": ("uv", "xdg/uv"),
    "UV_TOOL_DIR": ("uv-tools", "~/.local/share/uv/tools"),
    "PIP_CACHE_DIR": ("pip", "xdg/pip"),
    "npm_config_cache": ("npm", "~/.npm"),
    "NPM_CONFIG_CACHE": ("npm", None),
    "YARN_CACHE_FOLDER": ("yarn", None),
    "YARN_GLOBAL_FOLDER": ("yarn-berry", "~/.yarn/berry"),
    "PNPM_HOME": ("pnpm-home", "~/.local/share/pnpm"),
    "BUN_INSTALL_CACHE_DIR": ("bun", "~/.bun/install/cache"),
    "DENO_DIR": ("deno", None),
    "GOCACHE": ("go-build", "xdg/go-build"),
    "GOPATH": ("go", "~/go"),
    "GOMODCACHE": ("go/pkg/mod", None),
    "CCACHE_DIR": ("ccache", "xdg/ccache"),
    "CCACHE_TEMPDIR": ("ccache/tmp", "xdg/ccache/tmp"),
    "SCCACHE_DIR": ("sccache", None),
    "CARGO_HOME": ("cargo", "~/.cargo"),
    "GRADLE_USER_HOME": ("gradle", "~/.gradle"),
    "POETRY_CACHE_DIR": ("pypoetry", None),
    "PRE_COMMIT_HOME": ("pre-commit", None),
    "MYPY_CACHE_DIR": ("mypy", None),
    "RUFF_CACHE_DIR": ("ruff", None),
}
"""Each one's place in the project's cache, and its usual place. With none, it changes only if it is set."""

_DOWNLOADS = {"CARGO_HOME": "cargo/registry", "GOPATH": "go/pkg/mod", "GOMODCACHE": "go/pkg/mod"}
"""These tools can build from what the user has downloaded. With no network, that beats an empty folder."""

_LINKED = {
    "XDG_CACHE_HOME": "ms-playwright Cypress huggingface torch whisper pypoetry/virtualenvs node/corepack",
    "CARGO_HOME": "config config.toml credentials credentials.toml",
    "GRADLE_USER_HOME": "gradle.properties init.gradle init.d",
    "POETRY_CACHE_DIR": "virtualenvs",
}
"""Tools only read these, and could not make them again. The project's cache has links to the user's."""

_READ = ("HOME", "MAVEN_OPTS", *_PLACES)


def folder_for(project: str, env: Mapping[str, str]) -> str | None:
    """Links are followed only above ralx's own folder, so that none can choose what is granted."""
    from hashlib import blake2b

    base = env.get("XDG_CACHE_HOME", "")
    if not os.path.isabs(base):
        if not (os.path.isabs(home := env.get("HOME", "")) and os.path.isdir(home)):
            return None
        base = f"{home}/.cache"
    name = "".join(char for char in os.path.basename(project) if char.isascii() and char.isalnum())[:24]
    digest = blake2b(os.fsencode(project), digest_size=12).hexdigest()
    folder = os.path.join(os.path.realpath(base), f"ralx/projects/{name}-{digest}")
    return folder if os.path.realpath(folder) == folder else None


def make(grant: Grant) -> str | None:
    """The cache that the whole grant lets be written, if there is one and it exists by now."""
    for cache in (layer.tools.cache for layer in grant if layer.tools and layer.tools.cache):
        if _may_write(grant, cache):
            if os.path.isdir(cache):
                return cache
            _changes.cache_clear()
            return cache if _make(cache) else None
    return None


def variables(grant: Grant, env: Mapping[str, str]) -> dict[str, str]:
    """What to set so that tools use the grant's cache."""
    if (cache := make(grant)) is None:
        return {}
    changes = _changes(grant, cache, tuple(map(env.get, _READ)))
    if not any(layer.offline or layer.hosts == () for layer in grant):
        return changes
    empty = [name for name, place in _DOWNLOADS.items() if not os.access(f"{cache}/{place}", os.F_OK)]
    return {name: value for name, value in changes.items() if name not in empty}


def clear_of_secrets(files: Trees, env: Mapping[str, str]) -> dict[str, str]:
    """With no namespace, a new file in a folder above a secret cannot be read back, so TMPDIR is moved."""
    usual = env.get("TMPDIR") or "/tmp"
    if os.path.isabs(usual) and inside(real := os.path.realpath(usual), files.write):
        own = os.path.join(real, f"ralx-tmp-{os.geteuid()}")
        if within(files.secrets, [real]) and not inside(own, files.denied) and _make(own):
            return {"TMPDIR": own}
    return {}


@lru_cache(maxsize=16)
def _changes(grant: Grant, cache: str, values: tuple[str | None, ...]) -> dict[str, str]:
    env = {name: value for name, value in zip(_READ, values, strict=True) if value}
    home = env.get("HOME", "/nonexistent")
    bases = {"~": home, "xdg": env.get("XDG_CACHE_HOME", f"{home}/.cache")}
    if not _make(cache):
        return {}
    changes = {}
    for name, (place, usual) in _PLACES.items():
        base, _, rest = (usual or "").partition("/")
        real = env.get(name) or env.get(name.upper()) or (usual and f"{bases[base]}/{rest}")
        # A relative path is in the project, or is a word such as GOCACHE's `off`.
        if real and os.path.isabs(real) and real != os.devnull and not _is_usable(grant, real):
            changes[name] = os.path.join(cache, place).rstrip("/")
            for linked in (*_LINKED.get(name, "").split(), *_writable_in(grant, os.path.realpath(real))):
                _link(f"{real}/{linked}", f"{changes[name]}/{linked}")
    options, repository = env.get("MAVEN_OPTS", ""), f"{home}/.m2/repository"
    # Maven splits its options at spaces. From 3.9 it also reads the repositories in the tail.
    if not ("maven.repo.local" in options or " " in cache + home or _is_usable(grant, repository)):
        added = f"-Dmaven.repo.local={cache}/maven -Dmaven.repo.local.tail={repository}"
        changes["MAVEN_OPTS"] = f"{options} {added}".lstrip()
    return changes


def _is_usable(grant: Grant, path: str) -> bool:
    """Without namespaces, a folder that a command makes beside a secret cannot be read by that command."""
    real = os.path.realpath(path)
    if not os.path.exists(real):
        parent = next(filter(os.path.exists, ancestors(real)))
        if any(is_under(path, parent) for layer in grant if layer.secrets for path in layer.secrets.paths):
            return False
    return _may_write(grant, real)


def _may_write(grant: Grant, real: str) -> bool:
    return all(
        inside(real, writable(layer)) and not inside(real, layer.fs.deny) for layer in grant if layer.fs
    )


def _writable_in(grant: Grant, folder: str) -> list[str]:
    """The parts of one of the user's caches that the grant names, so that tools still find them."""
    named = {
        path for layer in grant if layer.fs for path in layer.fs.write if os.path.dirname(path) == folder
    }
    return [os.path.basename(path) for path in named if _may_write(grant, path)]


def _link(target: str, path: str) -> None:
    if os.path.exists(target) and not os.path.lexists(path):
        with suppress(OSError), _made(os.path.dirname(path)) as folder:
            os.symlink(target, os.path.basename(path), dir_fd=folder)


def _make(folder: str) -> bool:
    """Whether it exists by now, and is the user's own."""
    with suppress(OSError), _made(folder):
        return True
    return False


@contextmanager
def _made(folder: str) -> Iterator[int]:
    """Make a private folder, and lend its descriptor. A command may have left a link, so none is followed."""
    with ExitStack() as stack:
        stack.callback(os.close, fd := os.open("/", os.O_PATH))
        for name in filter(None, folder.split("/")):
            with suppress(OSError):  # If it is not there, opening it fails.
                os.mkdir(name, 0o700, dir_fd=fd)
            fd = os.open(name, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=fd)
            stack.callback(os.close, fd)
        if os.fstat(fd).st_uid != os.geteuid():
            raise PermissionError(f"{folder} belongs to another user")
        yield fd
