"""Loading profiles, the layers that a whole session runs under. Each is a ready one, or a ral script."""

import os
from collections.abc import Sequence
from contextlib import closing

from ralx.host import ready_profiles
from ralx.host.ready_profiles import READY, Allowances
from ralx.library.catalogue import NATIVES, SIGNATURES
from ralx.runtime import environment
from ralx.runtime.bindings import Bindings
from ralx.runtime.compile.programs import CompiledProgram
from ralx.runtime.context import Context, ShellState
from ralx.runtime.errors import Exit, Failure, caught
from ralx.runtime.grants import decode as layers
from ralx.runtime.process import orphans
from ralx.runtime.process.streams import FileSink
from ralx.runtime.values import Value
from ralx.syntax.diagnostics import Diagnostic, StaticError
from ralx.syntax.source import NotUtf8, Source
from ralx_workers import Cancellation
from ralx_workers.host.supervisor import Supervisor
from ralx_workers.sandbox.policy import Grant, Layer

_ONCE_FILES = ("no-secrets", "loopback", "untrusted")
"""In earlier releases these names meant files, so they may be ambiguous."""


class ProfileError(ValueError):
    """A profile could not be read, checked, run or decoded. `diagnostics` adds places and hints."""

    __module__ = "ralx"

    def __init__(self, name: str, problem: str, hint: str | None = None, causes: Sequence[Diagnostic] = ()):
        message = f"cannot load the profile '{name}': {problem}"
        super().__init__(f"{message} ({hint})" if hint else message)
        self.diagnostics = (*causes, Diagnostic("R0001", message, hint=hint))
        self._arguments = name, problem, hint, causes

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), self._arguments, vars(self)


def load(names: Sequence[str], cwd: str, allowed: Allowances | None = None) -> Grant:
    """A layer for each profile that restricts anything. A ready profile's name never means a file."""
    cwd = os.path.abspath(cwd)
    files = [os.path.join(cwd, name) for name in names if name not in READY and "\0" not in name]
    loaded = (
        _ready_layer(name, cwd, allowed or Allowances(), files) if name in READY else _layer(name, cwd)
        for name in names
    )
    return tuple(layer for layer in loaded if layer.restricts)


def _ready_layer(name: str, cwd: str, allowed: Allowances, files: list[str]) -> Layer:
    # The file is not run as well, since a profile has the user's full authority and anyone may have left it.
    if name in _ONCE_FILES and os.path.isfile(os.path.join(cwd, name)):
        hint = f"write ./{name} for the file, if you trust it; for the ready profile, rename the file"
        raise ProfileError(name, "it is both a ready profile and a file in this directory", hint)
    try:
        layer = ready_profiles.layer(name, cwd, allowed, files)
    except Failure as failure:
        raise ProfileError(name, failure.message, failure.hint) from None
    if layer.placeholders:
        _remove_at_the_end(layer.placeholders)
    return layer


def _remove_at_the_end(paths: Sequence[str]) -> None:
    """A worker may be the one that makes a placeholder, and it may be killed."""
    import atexit

    from ralx_workers.sandbox import placeholders

    if not placeholders.expected:
        atexit.register(orphans.close_helpers)
    placeholders.expected.update(paths)
    orphans.after_helpers.add(placeholders.release)


def _layer(name: str, cwd: str) -> Layer:
    path = os.path.join(cwd, name)
    source = _read(name, path)
    shell = ShellState(cwd, environment.seed(os.environ), loading=(os.path.realpath(path),))
    try:
        record = _evaluate(
            CompiledProgram(source, Bindings(), (), SIGNATURES, NATIVES, is_profile=True), shell
        )
        return layers.decode({} if record is None else record, f"the profile {name}", cwd, shell.env)
    except StaticError as refusal:
        raise ProfileError(name, refusal.diagnostics[0].message, causes=refusal.diagnostics) from None
    except Exit as escape:
        raise ProfileError(
            name, f"it exited with status {escape.status}", "end it with `return […]`"
        ) from None
    except Exception as error:
        failure = caught(error)
        if failure.location is not None:
            raise ProfileError(name, failure.message, causes=failure.diagnostics()) from None
        raise ProfileError(name, failure.message, failure.hint) from None


def _read(name: str, path: str) -> Source:
    hint = f"give the path of a .ral file, or a ready profile: {', '.join(READY)}"
    if not name or "\0" in name:
        raise ProfileError(name, "that is not a name", hint)
    try:
        return Source.read(path, name)
    except OSError as error:
        raise ProfileError(name, str(error.strerror), None if isinstance(error, NotUtf8) else hint) from None


def _evaluate(program: CompiledProgram, shell: ShellState) -> Value:
    """The profile leaves standard input and output to the script that follows. Its workers end with it."""
    with closing(Supervisor(observe=lambda _: None)) as supervisor, Cancellation() as scope:
        port = supervisor.port(lambda *_: None)
        return program.run(Context(shell, port, scope, None, FileSink(2), FileSink(2)), 0)
