"""The surface tree: a program as it was written, with spans and with no name resolved.

Values and computations share one `Term` type. `$[…]` and its parentheses leave no node. A value in
command position (`42`, `$f`, `{ … }`, `!$f`) stands there as itself, with no `Command` around it.
The checker keeps each node whose shape it needs, and rewrites its parts in place: see `checker.core`.

Each docstring says what the parser has refused already (status 2), and what it leaves to the checker.
Depth is bounded: a path from the root crosses at most 64 nested forms, each a few nodes deep, and at most
256 `Binary` and `Index` nodes. Statements, arguments, branches and stages are flat lists of any length.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from ralx.syntax.node import node
from ralx.syntax.source import Span


@node
class Binder:
    """One binding of a name, and the pattern that binds a whole value. Nothing refers to one named `_`."""

    name: str
    """Never a reserved word."""
    span: Span
    scheme: Any = None
    """Its closed, picklable type, on the top-level binders of a checked program."""


@node
class ListPattern:
    """`[a, b, ...rest]`, or `[]`."""

    span: Span
    items: list[Pattern]
    rest: Binder | None


@node
class RecordPattern:
    """`[label: pattern, …]`, with one field or more. A label may repeat."""

    span: Span
    fields: list[tuple[str, Pattern]]


Pattern: TypeAlias = Binder | ListPattern | RecordPattern
"""No name but `_` occurs twice in one pattern. Two parameters of a block may share a name."""


@node
class Term:
    """A value or a computation."""

    span: Span


@node
class Const(Term):
    """A scalar, or None for `()`. Numbers are in range: a numeral that is not has become a str.

    `quote` is empty for a bare word, `'` for literal and raw strings, and `"` for a double-quoted string
    without splices.
    """

    value: bool | int | float | str | None
    quote: str = ""
    spelling: str | None = None
    """A bare numeral as written, if its number prints differently: `007`, `+2`, `3.10`. Never in `$[…]`."""


@node
class Variable(Term):
    """`$name`, or `$(name)` if `enclosed`. `$SCRIPT`, `$HOME` and `$(date)` are the checker's to judge.

    A name runs through its hyphens even in `$[…]`, so `$[$n-1]` reads a variable called `n-1`.
    """

    name: str
    enclosed: bool = False


@node
class Home(Term):
    """`~`. The word `~/x` and the string `"~/x"` are an `Interpolation` that starts with one."""


@node
class Interpolation(Term):
    """A double-quoted string with a splice or more. Its text parts are non-empty `Const`s."""

    parts: list[Term]


@node
class Spread(Term):
    """`...value`: only among a `ListOf`'s items, a `MapOf`'s entries or a `Command`'s arguments."""

    value: Term


@node
class ListOf(Term):
    """A literal without keys, so `[]` and `[...$a, ...$b]` too."""

    items: list[Term]


@node
class RecordOf(Term):
    """A literal whose keys are all labels; `base` is the value of its one leading spread.

    Any other spread has been refused. A repeated label is left to the checker, as a type error.
    """

    base: Term | None
    fields: list[tuple[str, Term]]
    label_spans: Sequence[Span] = ()


@node
class MapOf(Term):
    """`[:]`, or a literal with a data key. A label among its keys has become a string `Const`.

    Two `Const` keys that are equal are left to the checker, as a type error.
    """

    entries: list[tuple[Term, Term] | Spread]


@node
class Tagged(Term):
    """A variant. `tag` has no backtick."""

    tag: str
    payload: Term | None


@node
class Index(Term):
    """`target[key]`. A key that is written out, `[host]` or `[0]`, is a `Const`."""

    target: Term
    key: Term


@node
class Unary(Term):
    """`-x` or `not x`. A signed numeral is a `Const` instead."""

    op: Literal["-", "not"]
    operand: Term


@node
class Binary(Term):
    """`|| && == != < > <= >= + - * / %`. A bare word under arithmetic or ordering has been refused."""

    op: str
    left: Term
    right: Term
    operands: str | None = None
    """The operands' type, where the solved program fixes it as a scalar."""


@node
class Block(Term):
    """`{ … }` or `{ |p q| … }`. The body is statements: `Let`s and any other terms."""

    params: list[Pattern]
    body: list[Term]


@node
class Force(Term):
    """`!value`. `!$r[k]` is a `Force` of an `Index`, and `!{f}[k]` an `Index` of a `Force`."""

    value: Term


@node
class Command(Term):
    """A head and its arguments, which may be `Spread`s whatever the head.

    `bare` and `caret`: the head is a string `Const` without a slash, and need not be a valid name (`g++`).
    `path`: the head is a string `Const` with a slash, or the `Interpolation` of `~/…`.
    `value`: the head is any other atom, and there is at least one argument.
    """

    form: Literal["bare", "caret", "path", "value"]
    head: Term
    args: list[Term]


@node
class Return(Term):
    """`return value`. With no operand, the value is the `Const` for `()`."""

    value: Term


@node
class Let(Term):
    """A binding. It stands only directly in a list of statements, and its own value is `()`."""

    pattern: Pattern
    value: Term


@node
class If(Term):
    """Conditions (any atom) with their arms. Each arm is a `Block` or a `Variable`, to be forced.

    An arm that has parameters is left to the checker.
    """

    branches: list[tuple[Term, Term]]
    otherwise: Term | None


@node
class Case(Term):
    """One arm or more, no tag twice. Each is a `Block` (of any number of parameters) or a `Variable`."""

    subject: Term
    arms: list[tuple[str, Term]]


@node
class Try(Term):
    """`body` is a value to force, `handler` one to apply to the error record."""

    body: Term
    handler: Term


@node
class Guard(Term):
    """Both are values to force."""

    body: Term
    cleanup: Term


@node
class Within(Term):
    """Options in the order written; `body` is a value to force.

    A bundle, a map, a spread and a repeated name have been refused, and `handlers` is a `RecordOf` with no
    base (and no fields, for `[]`). An unknown option is left to the checker, as a type error.
    """

    options: list[tuple[str, Term]]
    body: Term


@node
class Grant(Term):
    """It is written as `Within` is."""

    options: list[tuple[str, Term]]
    body: Term


@node
class Audit(Term):
    """`body` is a value to force."""

    body: Term


@node
class Redirect(Term):
    """A stage with streams bound: each is its operator (`<` `<<` `>` `>>` `>~` `2>` `2>>` `2>~`) and target.

    `merge` is `2>&1`, which excludes `stderr`. A stream bound twice, other descriptors and a bare word
    after `<<` have been refused. `a | b < f` is left to the checker, as a type error.
    """

    body: Term
    stdin: tuple[str, Term] | None
    stdout: tuple[str, Term] | None
    stderr: tuple[str, Term] | None
    merge: bool


@node
class Pipeline(Term):
    """Two stages or more, joined by `|`."""

    stages: list[Term]


@node
class Fallback(Term):
    """Two stages or pipelines or more, joined by `?`."""

    alternatives: list[Term]


@node
class Program:
    """The statements of a whole source."""

    span: Span
    body: list[Term]
