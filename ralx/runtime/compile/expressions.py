"""The terms that build and read data, as Python expressions. `compiler` adds those that run things."""

import ast
from collections.abc import Mapping, Sequence
from itertools import groupby

from ralx.checker import core
from ralx.runtime.compile import accumulators
from ralx.runtime.compile.emitter import Emitter
from ralx.runtime.values import MAX_INT, MIN_INT, List, Variant, equal, operators, ropes
from ralx.syntax.source import Source

_INLINE: dict[str, ast.operator] = {"+": ast.Add(), "-": ast.Sub(), "*": ast.Mult()}
_COMPARISONS: dict[str, ast.cmpop] = {
    "==": ast.Eq(),
    "!=": ast.NotEq(),
    "<": ast.Lt(),
    "<=": ast.LtE(),
    ">": ast.Gt(),
    ">=": ast.GtE(),
}


class Expressions:
    """Each class of term is compiled by the method that has its name in lower case."""

    def __init__(self, source: Source) -> None:
        self.py = Emitter(source)
        self._names: dict[core.Binder, str] = {}
        self._accumulators: set[core.Pattern] = set()
        """The parameters that may hold a rope."""
        self._tested_only: set[core.Term] = set()
        self._runs_once = True
        """True outside every block. Inline arithmetic there would take longer to compile than it saves."""

    def variable(self, binder: core.Binder) -> str:
        if binder not in self._names:
            self._names[binder] = self.py.fresh(binder.name)
        return self._names[binder]

    def value(self, term: core.Term) -> ast.expr:
        """Emit the statements that a term needs, and give an expression to be evaluated next."""
        py = self.py
        if isinstance(term, core.Const):
            return py.literal(term.value)
        if isinstance(term, core.Var):
            name = py.name(self.variable(term.binder))
            if term.binder in self._accumulators:
                return py.call(ropes.sample if term in self._tested_only else ropes.flat, name)
            return name
        outer = py.move_to(term.span)
        result: ast.expr = getattr(self, f"_{type(term).__name__.lower()}")(term)
        py.at = outer
        return result

    def _grown(self, term: core.Term, accumulator: core.Pattern | None) -> ast.expr:
        """`value`, for a term whose value becomes this accumulator's next, and so may be a rope."""
        py = self.py
        if not isinstance(accumulator, core.Binder):
            return self.value(term)
        if accumulators.reads(term, accumulator):
            return py.name(self.variable(accumulator))
        if (
            not isinstance(term, core.Interpolate)
            or (at := accumulators.spliced_at(term, accumulator)) is None
        ):
            return self.value(term)
        outer = py.move_to(term.span)
        result = py.call(ropes.grown, py.literal(at), *self._values(term.parts, {at: accumulator}))
        py.at = outer
        return result

    def _values(
        self, terms: Sequence[core.Term], growing: Mapping[int, core.Pattern] | None = None
    ) -> list[ast.expr]:
        """Compile operands in order. If one needs statements, the earlier operands are evaluated first.

        `growing` has the positions of those that may give a rope, each with its accumulator.
        """
        py = self.py
        values: list[ast.expr] = []
        settled = 0
        for at, term in enumerate(terms):
            mark = len(py.statements)
            value = self._grown(term, growing.get(at)) if growing else self.value(term)
            if len(py.statements) > mark:
                later = py.statements[mark:]
                del py.statements[mark:]
                values[settled:] = map(py.atom, values[settled:])
                py.statements += later
                settled = len(values)
            values.append(value)
        return values

    # Data

    def _spread(self, term: core.Spread) -> ast.expr:
        return self.py.call(operators.spread_list, self.value(term.value))

    def _listof(self, term: core.ListOf) -> ast.expr:
        py = self.py
        items = zip(term.items, self._values(term.items), strict=True)
        parts: list[ast.expr] = []
        for is_spread, run in groupby(items, key=lambda item: isinstance(item[0], core.Spread)):
            values = [value for _, value in run]
            parts += values if is_spread else [py.list_of(values)]
        if any(isinstance(item, core.Spread) for item in term.items):
            return py.call(operators.join_lists, py.name("cx"), *parts)
        return py.call(List, *(parts or [py.list_of([])]))

    def _recordof(self, term: core.RecordOf) -> ast.expr:
        keys: list[str | None] = [key for key, _ in term.fields]
        terms = [value for _, value in term.fields]
        if term.base is None:
            return self.py.dict_of(keys, self._values(terms))
        return self.py.dict_of([None, *keys], self._values([term.base, *terms]))

    def _mapof(self, term: core.MapOf) -> ast.expr:
        py = self.py
        parts = [
            py.atom(py.call(operators.spread_map, self.value(entry.value)))
            if isinstance(entry, core.Spread)
            else py.atom(py.tuple_of(self._values(entry)))
            for entry in term.entries
        ]
        return py.call(operators.join_maps, py.name("cx"), *parts)

    def _tagged(self, term: core.Tagged) -> ast.expr:
        payload = [] if term.payload is None else [self.value(term.payload)]
        return self.py.call(Variant, self.py.literal(term.tag), *payload)

    def _interpolate(self, term: core.Interpolate) -> ast.expr:
        return self.py.call(operators.interpolate, *self._values(term.parts))

    def _index(self, term: core.Index) -> ast.expr:
        return self.py.call(operators.index, *self._values([term.target, term.key]))

    def _unary(self, term: core.Unary) -> ast.expr:
        if term.op == "not":
            return ast.UnaryOp(ast.Not(), self.value(term.operand), **self.py.at)
        return self.py.call(operators.negate, self.value(term.operand))

    def _binary(self, term: core.Binary) -> ast.expr:
        """A chain of operators nests on the left to any depth, so this loops and does not recurse."""
        chain = [term]
        while isinstance(chain[-1].left, core.Binary):
            chain.append(chain[-1].left)
        result = self.value(chain[-1].left)
        for link in reversed(chain[1:]):
            outer = self.py.move_to(link.span)
            result = self._operate(link, self.py.atom(result))
            self.py.at = outer
        return self._operate(term, self.py.atom(result))

    def _operate(self, term: core.Binary, left: ast.expr) -> ast.expr:
        py = self.py
        if term.op in ("&&", "||"):
            py.assign(name := py.fresh(), left)
            with py.into(py.branch(left if term.op == "&&" else ast.UnaryOp(ast.Not(), left, **py.at)).body):
                py.assign(name, self.value(term.right))
            return py.name(name)
        right = self.value(term.right)
        if term.op in ("==", "!=") and term.operands is None:
            return py.compare(
                py.call(equal, left, right, py.attribute(py.name("cx"), "scope")),
                _COMPARISONS[term.op],
                py.literal(True),
            )
        if term.op in _COMPARISONS:
            return py.compare(left, _COMPARISONS[term.op], right)
        if self._runs_once or term.op not in _INLINE or term.operands != "Int":
            return py.call(operators.ARITHMETIC[term.op], left, right)
        right = py.atom(right)
        result = py.atom(ast.BinOp(left, _INLINE[term.op], right, **py.at))
        with py.into(py.branch(self._has_overflowed(term, result)).body):
            py.discard(py.call(operators.overflow, left, right))
        return result

    def _has_overflowed(self, term: core.Binary, result: ast.expr) -> ast.expr:
        """Adding or subtracting a written number can pass only one of the two limits."""
        py = self.py
        below = py.compare(result, ast.Lt(), py.literal(MIN_INT))
        above = py.compare(result, ast.Gt(), py.literal(MAX_INT))
        if term.op != "*" and isinstance(term.right, core.Const) and isinstance(term.right.value, int):
            return above if (term.right.value > 0) == (term.op == "+") else below
        return ast.BoolOp(ast.Or(), [below, above], **py.at)
