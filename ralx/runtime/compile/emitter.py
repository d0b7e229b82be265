"""Building Python syntax trees: statements collect in a list, and each node takes the ral position."""

import ast
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any

from ralx.syntax.source import Source, Span

TEMPORARY = "."
"""The prefix of each variable that is not a ral binding."""

_LOAD, _STORE = ast.Load(), ast.Store()
_ATOMS = (ast.Name, ast.Constant)


class Emitter:
    def __init__(self, source: Source) -> None:
        self.statements: list[ast.stmt] = []
        self.globals: dict[str, Any] = {}
        self.at: dict[str, Any] = {"lineno": 1, "col_offset": 1, "end_col_offset": 2}
        self._source = source
        self._serials = count()
        self._known: dict[int, str] = {}

    def move_to(self, span: Span) -> dict[str, Any]:
        """Give the nodes to come this position. Returns the one before, to be put back in `at`."""
        _, line, col, width, _ = self._source.locate(span)
        outer, self.at = self.at, {"lineno": line, "col_offset": col, "end_col_offset": col + width}
        return outer

    def take_module(self) -> ast.Module:
        """The statements so far, which are then forgotten."""
        statements, self.statements = self.statements, []
        return ast.Module(statements, [])

    def fresh(self, stem: str = "") -> str:
        return f"{stem}.{next(self._serials)}"

    def name(self, name: str) -> ast.expr:
        return ast.Name(name, _LOAD, **self.at)

    def literal(self, value: Any) -> ast.expr:
        return ast.Constant(value, **self.at)

    def known(self, thing: object) -> ast.expr:
        """Refer to a Python object through a global. A block travels with only those that it mentions."""
        if id(thing) not in self._known:
            self._known[id(thing)] = name = self.fresh("k")
            self.globals[name] = thing
        return self.name(self._known[id(thing)])

    def call(self, function: object, *args: ast.expr) -> ast.expr:
        callee = function if isinstance(function, ast.expr) else self.known(function)
        return ast.Call(callee, list(args), [], **self.at)

    def attribute(self, value: ast.expr, name: str) -> ast.expr:
        return ast.Attribute(value, name, _LOAD, **self.at)

    def item(self, value: ast.expr, position: int) -> ast.expr:
        return ast.Subscript(value, self.literal(position), _LOAD, **self.at)

    def tuple_of(self, items: Sequence[ast.expr]) -> ast.expr:
        return ast.Tuple(list(items), _LOAD, **self.at)

    def list_of(self, items: Sequence[ast.expr]) -> ast.expr:
        return ast.List(list(items), _LOAD, **self.at)

    def dict_of(self, keys: Sequence[str | None], values: Sequence[ast.expr]) -> ast.expr:
        """A key of None unpacks its value."""
        return ast.Dict([None if key is None else self.literal(key) for key in keys], list(values), **self.at)

    def starred(self, value: ast.expr) -> ast.expr:
        return ast.Starred(value, _LOAD, **self.at)

    def compare(self, left: ast.expr, op: ast.cmpop, right: ast.expr) -> ast.expr:
        return ast.Compare(left, [op], [right], **self.at)

    def assign(self, name: str, value: ast.expr) -> None:
        self.statements.append(ast.Assign([ast.Name(name, _STORE, **self.at)], value, **self.at))

    def set_attribute(self, target: ast.expr, name: str, value: ast.expr) -> None:
        self.statements.append(ast.Assign([ast.Attribute(target, name, _STORE, **self.at)], value, **self.at))

    def atom(self, value: ast.expr) -> ast.expr:
        """Evaluate now, and give an expression that is safe to repeat or to move."""
        if isinstance(value, _ATOMS):
            return value
        self.assign(name := self.fresh(), value)
        return self.name(name)

    def discard(self, value: ast.expr) -> None:
        if not isinstance(value, _ATOMS):
            self.statements.append(ast.Expr(value, **self.at))

    def give_back(self, value: ast.expr) -> None:
        self.statements.append(ast.Return(value, **self.at))

    @contextmanager
    def into(self, statements: list[ast.stmt]) -> Iterator[None]:
        outer, self.statements = self.statements, statements
        yield
        self.statements = outer

    def branch(self, condition: ast.expr) -> ast.If:
        """Add an `if`, whose `body` and `orelse` are for `into`."""
        self.statements.append(branch := ast.If(condition, [], [], **self.at))
        return branch

    def function(self, params: Sequence[str], doc: str) -> ast.FunctionDef:
        """Add a `def`, whose `body` is for `into`."""
        args = ast.arguments([], [ast.arg(name, **self.at) for name in params], None, [], [], None, [])
        body: list[ast.stmt] = [ast.Expr(self.literal(doc), **self.at)]
        definition: ast.FunctionDef = ast.FunctionDef(self.fresh("block"), args, body, [], **self.at)
        self.statements.append(definition)
        return definition
