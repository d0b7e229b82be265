"""What a grant allows. ralx's own checks and the kernel's rules both come from here, in any process."""

import os
import re
import unicodedata
from collections.abc import Iterable
from functools import cache
from typing import Literal, NamedTuple, TypeAlias

from ralx_workers.sandbox.paths import is_under
from ralx_workers.sandbox.policy import Files, Grant, Layer

Access: TypeAlias = Literal["read", "write"]
Reason: TypeAlias = Literal["listed", "secret", "process", "read-only"]

_SYSTEM_FILES = (
    *("/bin", "/usr", "/lib", "/lib64", "/home/linuxbrew/.linuxbrew"),
    *("/sys/devices/system/cpu", "/sys/kernel/mm/transparent_hugepage"),
    *(f"/etc/{name}" for name in ("ld.so.cache", "ld.so.conf", "ld.so.conf.d", "alternatives", "localtime")),
    *(f"/etc/{name}" for name in ("passwd", "group", "nsswitch.conf", "hosts", "resolv.conf", "ssl/certs")),
    *(f"/etc/{name}" for name in ("host.conf", "gai.conf", "services", "protocols", "os-release")),
    *(f"/etc/{name}" for name in ("ssl/openssl.cnf", "pki/tls/certs", "pki/ca-trust", "terminfo")),
    *(f"/etc/{name}" for name in ("gitconfig", "mime.types", "locale.alias")),
    *("/sbin", "/dev/zero", "/dev/random", "/dev/urandom", "/proc/cpuinfo", "/proc/meminfo"),
)

_INSIDE_A_PROCESS = r".*/proc/(\d+(/task/\d+)?/(environ|mem|fd|map_files|root)|kcore)(?=/|\Z)"
"""A container may have a second /proc, such as /host/proc."""


class Denial(NamedTuple):
    layer: Layer
    path: str
    """The real path that was judged."""
    entry: str | None
    """The entry that holds it, or None if it is only missing from what the layer allows."""
    reason: Reason = "listed"
    """`listed` is for the lists of `fs` and `exec`. `process` is for what `secrets` hides under /proc."""


@cache
def system_files() -> tuple[str, ...]:
    """What any program must read in order to start. Only a `deny` can remove a part of it."""
    return tuple(dict.fromkeys(map(os.path.realpath, _SYSTEM_FILES)))


def readable(layer: Layer) -> tuple[str, ...]:
    """The kernel reads a program in order to run it, so what a layer allows to run is also readable."""
    programs = (*layer.exec.files, *layer.exec.dirs) if layer.exec else ()
    return (*layer.fs.read, *programs, *system_files()) if layer.fs else ("/",)


def writable(layer: Layer) -> tuple[str, ...]:
    """What a layer lets a command write. ralx itself gets only the `write` list, and not the cache."""
    if layer.fs is None:
        return ("/",)
    return (*layer.fs.write, layer.tools.cache) if layer.tools and layer.tools.cache else layer.fs.write


def denied_paths(files: Files) -> set[str]:
    return {*files.deny, *map(os.path.realpath, files.deny)}


class FileRules:
    """A grant's rules for files, with the links in its `deny` entries resolved now."""

    def __init__(self, grant: Grant) -> None:
        self._layers = [(layer, layer.fs, denied_paths(layer.fs)) for layer in grant if layer.fs is not None]
        self._with_exceptions = [layer for layer in grant if layer.secrets is not None or layer.read_only]

    def judge(self, access: Access, real: str) -> Denial | None:
        """Check exactly this path. Resolving it again could follow a link that was swapped meanwhile."""
        if real == os.devnull:
            return None
        for layer, _, denied in self._layers:
            if (entry := _deepest(real, denied)) is not None:
                return Denial(layer, real, entry)
        for layer in self._with_exceptions:
            if denial := _judge_exceptions(layer, access, real):
                return denial
        for layer, files, _ in self._layers:
            if _deepest(real, files.write if access == "write" else readable(layer)) is None:
                return Denial(layer, real, None)
        return None


def _judge_exceptions(layer: Layer, access: Access, real: str) -> Denial | None:
    """A secret cannot be written either: a file that replaces it could be a way to read it."""
    if layer.secrets is not None:
        if "/proc/" in real and (inside := re.match(_INSIDE_A_PROCESS, real, re.DOTALL)):
            return Denial(layer, real, inside[0], "process")
        if real.startswith(layer.secrets.paths) and (entry := _deepest(real, layer.secrets.paths)):
            return Denial(layer, real, entry, "secret")
    if access == "write" and (entry := _deepest(real, layer.read_only)):
        return Denial(layer, real, entry, "read-only")
    return None


def judge_program(grant: Grant, path: str) -> Denial | None:
    """Why a file may not be run. A rule on its name decides, else on its path, else the deepest directory."""
    layers = [(layer, layer.exec) for layer in grant if layer.exec is not None]
    real = os.path.realpath(path) if layers else path
    names = {folded(os.path.basename(spelling)) for spelling in (path, real)}
    for layer, programs in layers:
        denying = [name for name in programs.denied_names if folded(name) in names]
        denying += [file for file in programs.denied_files if folded(file) == folded(real)]
        if denying:
            return Denial(layer, real, denying[0])
        if real not in programs.files:
            allowed = _deepest(real, programs.dirs)
            covering = [dir for dir in programs.denied_dirs if is_under(folded(real), folded(dir))]
            denied = max(covering, key=_depth, default=None)
            if allowed is None or (denied is not None and _depth(denied) >= _depth(allowed)):
                return Denial(layer, real, denied)
    return None


def _deepest(path: str, prefixes: Iterable[str]) -> str | None:
    return max((prefix for prefix in prefixes if is_under(path, prefix)), key=_depth, default=None)


def _depth(path: str) -> int:
    return path.rstrip("/").count("/")


def folded(text: str) -> str:
    """One form for every spelling that some filesystem takes to be the same name."""
    return unicodedata.normalize("NFD", text).casefold()
