"""`use`: finding a module, running it, and handing back its public bindings."""

import os
from typing import TYPE_CHECKING, Any

from ralx.library.registry import builtin
from ralx.runtime.bindings import Bindings
from ralx.runtime.context import Context
from ralx.runtime.environment import lookup
from ralx.runtime.errors import Failure, recovered
from ralx.runtime.files import permits, readable
from ralx.runtime.paths import absolute, require_directory, resolve
from ralx.runtime.values import Map
from ralx.runtime.values.type_check import check_exports
from ralx.syntax.diagnostics import Diagnostic, StaticError
from ralx.syntax.source import Source

if TYPE_CHECKING:
    from ralx.runtime.compile.programs import CompiledProgram

_DEPTH_LIMIT = 100


class NoSuchModule(Failure):
    """A check only warns of this, since the script may make the file before it loads it."""


class _Module(Bindings):
    """A module's bindings. Its blocks keep them, and so know their file after the load has ended."""

    def __init__(self, outer: Bindings, file: str) -> None:
        super().__init__(outer)
        self.file = file


@builtin(
    "use", "String -> [...]", "Run a file, and return a record of its bindings that don't start with `_`."
)
def use(cx: Context, path: str, *, site: Any, bindings: Bindings) -> Map:
    depth, loading = cx.depth, cx.loading
    try:
        file = find(cx, path, bindings.file if isinstance(bindings, _Module) else loading[0])
        check_nesting(file, loading, len(loading))
        module = _Module(bindings, file)
        program = _compile(cx, module)
        for _, message, place, hint, *_ in warnings_of(program):
            cx.warn(f"warning: {file}:{place and place.line}: {message}; {hint}")
        cx.loading = (*loading, file)
        program.run(cx, depth + 1)
        exports = {name: export for name, export in module.own().items() if not name.startswith("_")}
        check_exports(site, exports, cx.scope)
    except Exception as error:
        failure = recovered(error)
        if failure.cause is None and not failure.message.startswith("use: "):
            failure.message = f"use: {failure.message}"
        raise failure from None
    finally:
        cx.loading = loading
    return {name: value for name, (_, value) in exports.items()}


def warnings_of(module: "CompiledProgram") -> list[Diagnostic]:
    """A module's names are read from its record, so it is not warned for hiding one of the prelude's."""
    return [warning for warning in module.warnings if warning.code != "P0031"]


def check_nesting(file: str, loading: tuple[str, ...], depth: int) -> None:
    if file in loading:
        cycle = " -> ".join(map(os.path.basename, (*loading[loading.index(file) :], file)))
        raise Failure(f"circular dependency: {cycle}")
    if depth > _DEPTH_LIMIT:
        raise Failure(f"modules are nested more than {_DEPTH_LIMIT} deep")


def find(cx: Context, path: str, containing_file: str) -> str:
    beside = os.path.dirname(containing_file) or cx.cwd
    search = [directory for directory in (lookup(cx.env, "RAL_PATH") or "").split(":") if directory]
    candidates = [resolve(cx, path, absolute(cx, place)) for place in (beside, *search)]
    denied = [path for path in candidates if cx.grant and not permits(cx, "read", os.path.realpath(path))]
    for candidate in candidates:
        if candidate not in denied and os.path.isfile(candidate):
            with readable(cx, candidate):  # This refuses a descriptor of ralx's own.
                return os.path.realpath(candidate)
    if denied:
        # Reading it is refused in the same words whether or not it is there.
        return os.path.realpath(denied[0])
    completed = [os.path.realpath(f"{candidate}.ral") for candidate in candidates]
    if any(permits(cx, "read", file) and os.path.isfile(file) for file in completed):
        raise NoSuchModule(f"{path}: no such file", hint=f"write the whole name: `{path}.ral`")
    if any(map(os.path.exists, candidates)):
        raise Failure(f"{path}: not a regular file")
    if not (os.path.isabs(path) or os.path.isdir(beside)):
        require_directory(cx, path)
    elsewhere = (
        f", and in RAL_PATH ({':'.join(search)})" if search else "; RAL_PATH can name other directories"
    )
    raise NoSuchModule(f"{path}: no such file", hint=f"looked in {beside}{elsewhere}")


def _compile(cx: Context, module: _Module) -> "CompiledProgram":
    """The compiler is imported only here, so that the launcher boots without it."""
    from ralx.library.catalogue import NATIVES, SIGNATURES
    from ralx.runtime.compile.programs import CompiledProgram

    file = module.file
    try:
        with readable(cx, file) as held:
            source = Source.read(held, file)
        return CompiledProgram(source, module, cx.handlers, SIGNATURES, NATIVES)
    except StaticError as refusal:
        failure = Failure(f"{file} does not compile: {refusal.diagnostics[0].message}", status=refusal.status)
        failure.causes = refusal.diagnostics
        raise failure from None
