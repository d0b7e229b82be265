"""From source text to something that can be run: checked against a session's bindings, then compiled."""

from collections.abc import Mapping

from ralx.checker.check import check
from ralx.checker.signatures import Signature
from ralx.runtime.bindings import Bindings
from ralx.runtime.calls import apply
from ralx.runtime.compile.compiler import RESULT, Compiler
from ralx.runtime.compile.emitter import TEMPORARY
from ralx.runtime.context import Context
from ralx.runtime.errors import SOURCE
from ralx.runtime.handlers import HandlerSet
from ralx.runtime.values import Native, Value
from ralx.syntax.diagnostics import Diagnostic, StaticError
from ralx.syntax.source import Source


class CompiledProgram:
    """One run or module. Making one raises `StaticError` if it is refused."""

    def __init__(
        self,
        source: Source,
        bindings: Bindings,
        stack: tuple[HandlerSet, ...],
        signatures: Mapping[str, Signature],
        natives: Mapping[str, Native],
        is_profile: bool = False,
    ) -> None:
        self.source = source
        handled = {name for handler_set in stack for name in handler_set.named}
        checked = check(source, signatures, bindings.schemes, handled, is_profile)
        self.warnings: list[Diagnostic] = checked.warnings
        self.body, self.type = checked.body, checked.result
        compiler, name = Compiler(source, natives, bindings), f"<ral {source.name!a}>"
        try:
            self._pieces = [compile(piece, name, "exec", optimize=0) for piece in compiler.program(self.body)]
        except RecursionError:
            message = f"{source.name} is nested too deeply to compile"
            raise StaticError(
                [Diagnostic("P0900", message, hint="name some of its parts with `let`")]
            ) from None
        # As `__main__`, the blocks are pickled by value without a search for their module.
        self._globals = {"__name__": "__main__", SOURCE: source, **compiler.py.globals}
        for binder in checked.imports:
            self._globals[compiler.variable(binder)] = bindings.values[binder.name]
        self._recheck = [
            (binder.name, site, bindings.values[binder.name]) for binder, site in checked.recheck
        ]

    def run(self, cx: Context, depth: int) -> Value:
        for name, site, value in self._recheck:
            from ralx.runtime.values.type_check import check_value

            check_value(site, value, cx.scope, f"${name}")

        def top_level(cx: Context, depth: int) -> Value:
            self._globals.update(cx=cx, depth=depth)
            try:
                for piece in self._pieces:
                    exec(piece, self._globals)
                return self._globals.pop(RESULT)
            finally:
                # Blocks keep these globals alive, and none of them reads the top level's temporaries.
                for name in [name for name in self._globals if name == "cx" or name.startswith(TEMPORARY)]:
                    del self._globals[name]

        return apply(cx, depth, top_level)
