"""Capability profiles: ral scripts whose values become the layers that a whole session runs under."""

import os
from collections.abc import Sequence

from ralx.library.catalogue import NATIVES, SIGNATURES
from ralx.runtime import environment
from ralx.runtime.bindings import Bindings
from ralx.runtime.compile.programs import CompiledProgram
from ralx.runtime.context import Context, ShellState
from ralx.runtime.errors import Exit, caught
from ralx.runtime.grants import decode as layers
from ralx.runtime.process.streams import FileSink
from ralx.runtime.values import Value
from ralx.syntax.diagnostics import Diagnostic, StaticError
from ralx.syntax.source import NotUtf8, Source
from ralx_workers import Cancellation
from ralx_workers.host.supervisor import Supervisor
from ralx_workers.sandbox.policy import Grant, Layer

READY = ("read-only", "workspace", "offline")

_READY_DIRECTORY = os.path.join(os.path.dirname(os.path.dirname(__file__)), "profiles")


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


def load(names: Sequence[str], cwd: str) -> Grant:
    """A layer for each profile that restricts anything. A ready profile's name never means a file."""
    return tuple(layer for name in names if (layer := _layer(name, os.path.abspath(cwd))).restricts)


def _layer(name: str, cwd: str) -> Layer:
    path = os.path.join(_READY_DIRECTORY, f"{name}.ral") if name in READY else os.path.join(cwd, name)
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
        return Source.read(path, path if name in READY else name)
    except OSError as error:
        raise ProfileError(name, str(error.strerror), None if isinstance(error, NotUtf8) else hint) from None


def _evaluate(program: CompiledProgram, shell: ShellState) -> Value:
    """The profile leaves standard input and output to the script that follows. Its workers end with it."""
    supervisor = Supervisor(observe=lambda _: None)
    try:
        with Cancellation() as scope:
            port = supervisor.port(lambda *_: None)
            return program.run(Context(shell, port, scope, None, FileSink(2), FileSink(2)), 0)
    finally:
        supervisor.close(None)
