"""What a name refers to: a binding in scope, a later named block, a session binding, or a builtin."""

from __future__ import annotations

from collections.abc import Mapping

from ralx.checker import core
from ralx.checker.complaints import listed, nearest
from ralx.checker.schemes import Scheme
from ralx.checker.signatures import Signature
from ralx.syntax import tree
from ralx.syntax.source import Source, Span


class Scope:
    """The names of one statement list or parameter list, each with the position of its statement."""

    def __init__(self, statements: list[tree.Term]) -> None:
        self.statements = statements
        self.bound: dict[str, tuple[core.Binder, int]] = {}
        self.blocks: dict[str, tuple[core.Binder, int]] = {}
        """The first named block of each name, which other named blocks can see from above."""
        self.in_named_block = False
        self.reads: set[int] = set()
        """The statements that the current one has referred to."""


class Names:
    def __init__(self, library: Mapping[str, Signature], session: Mapping[str, Scheme]) -> None:
        self.library, self.session = library, session
        self.scopes: list[Scope] = []
        self.imports: dict[str, core.Binder] = {}

    def resolve(self, name: str, span: Span) -> core.Var | core.Builtin | None:
        for scope in reversed(self.scopes):
            entry = scope.bound.get(name) or (scope.blocks.get(name) if scope.in_named_block else None)
            if entry:
                scope.reads.add(entry[1])
                return core.Var(span, entry[0])
        if name in self.session:
            if name not in self.imports:
                self.imports[name] = core.Binder(name, span, self.session[name])
            return core.Var(span, self.imports[name])
        return core.Builtin(span, name) if name in self.library else None

    def advice(self, variable: tree.Variable, source: Source) -> str:
        """What the author of an undefined `$name` probably meant."""
        name = variable.name
        if name == "echo":
            return "`echo` is a command, not a value; wrap it in a block: `{ |x| echo $x }`"
        for scope in reversed(self.scopes):
            for later in scope.statements:
                if isinstance(later, tree.Let) and getattr(later.pattern, "name", None) == name != "_":
                    line = source.locate(later.span).line
                    return (
                        f"`{name}` is not bound until the `let` on line {line} has run; bind it before this"
                    )
        visible = {*self.library, *self.session}
        for scope in self.scopes:
            visible.update(scope.bound, scope.blocks if scope.in_named_block else ())
        if name.isupper() and name.lower() not in visible - set(self.library):
            if name == "PWD":
                return "the working directory is `!{cwd}`"
            return f"an environment variable is read as `!{{env}}[{name}]`"
        stem = name.partition("-")[0]
        if stem in visible and stem not in self.library:
            return (
                f"a name runs through its hyphens: write `$({stem})-…` in text, or `${stem} - …` to subtract"
            )
        near = nearest(name, sorted(known for known in visible if not known.startswith("_")))
        near = [name.lower()] if name.lower() in visible else near
        guess = f"did you mean {listed([f'`${known}`' for known in near], 'or')}?" if near else ""
        if variable.enclosed:
            return f"`$(…)` reads a name; a command's output is `!{{{name}}}`" + (guess and f". Or {guess}")
        return guess or f"bind it first, with `let {name} = …`"
