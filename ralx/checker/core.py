"""The typed tree: what the checker hands to the runtime.

Names are resolved to binders, sugar is gone, and every capture is explicit. Values and computations share
one `Term` type. A term's operands are evaluated left to right, before the term itself.

A form that keeps its shape keeps its class from the surface tree, and has typed terms as its parts. `Force`
runs a block or builtin that takes no argument; one that takes some is its own result. `Return` remains only
around a `Force`, where it demands a value, and inference removes it.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Literal, TypeAlias

from ralx.syntax.node import node
from ralx.syntax.source import Span
from ralx.syntax.tree import Fallback as Fallback
from ralx.syntax.tree import Force as Force
from ralx.syntax.tree import Index as Index
from ralx.syntax.tree import ListOf as ListOf
from ralx.syntax.tree import MapOf as MapOf
from ralx.syntax.tree import Pipeline as Pipeline
from ralx.syntax.tree import Redirect as Redirect
from ralx.syntax.tree import Return as Return
from ralx.syntax.tree import Spread as Spread
from ralx.syntax.tree import Tagged as Tagged
from ralx.syntax.tree import Term as Term
from ralx.syntax.tree import Unary as Unary

Scalar: TypeAlias = Literal["Int", "Float", "String", "Bool"]


@node
class Binder:
    """One binding of a name. As a pattern it binds the whole value."""

    name: str
    span: Span
    scheme: Any = None
    """Its closed, picklable type, on the top-level binders of a checked program."""


@node
class ListPattern:
    """`[a, b, ...rest]`"""

    span: Span
    items: list[Pattern]
    rest: Binder | None


@node
class RecordPattern:
    """`[label: pattern, …]`"""

    span: Span
    fields: list[tuple[str, Pattern]]


Pattern: TypeAlias = Binder | ListPattern | RecordPattern
"""`_` is a binder of that name which nothing refers to."""


@node
class Const(Term):
    """A scalar, or None for `()`."""

    value: bool | int | float | str | None
    spelling: str | None = None
    """A bare numeral as written, if its number prints differently."""


@node
class Var(Term):
    """A read of a binding."""

    binder: Binder


@node
class Builtin(Term):
    """A library name, as a value. `~` is `Force(Builtin("home"))`."""

    name: str
    site: Any = None
    """The picklable type that its result is checked against, if its signature has `checks_result`."""
    is_checked: bool = True
    """False for a call that gives nothing from outside the program, though its signature says that it may."""


@node
class RecordOf(Term):
    """A record literal, or an update of `base`."""

    base: Term | None
    fields: list[tuple[str, Term]]


@node
class Interpolate(Term):
    """The text forms of scalars, joined."""

    parts: list[Term]


@node
class Binary(Term):
    """An operator of `$[…]`, spelled as in the source."""

    op: str
    left: Term
    right: Term
    operands: Scalar | None = None
    """The operands' type, where the solved program fixes it."""


@node
class Block(Term):
    """A block, with all the parameters written between its bars."""

    params: list[Pattern]
    body: Term


@node
class Apply(Term):
    """Curried application to one argument or more."""

    function: Term
    args: list[Term]


@node
class Exec(Term):
    """A command with an argument list. Only a bare head, `echo` included, consults the handlers."""

    head: Term
    bare: bool
    args: list[Term]


@node
class Let(Term):
    """A binding. It stands only in a `Sequence`, and its own value is `()`."""

    pattern: Pattern
    value: Term


@node
class LetRec(Term):
    """Blocks that refer to themselves or each other. Like `Let`, it comes after all else that they read."""

    bindings: list[tuple[Binder, Block]]


@node
class Sequence(Term):
    """Statements in order. The value is the last one's, or `()`."""

    statements: list[Term]


@node
class If(Term):
    """Conditions with the computations they choose. A missing `else` has become `()` on every branch."""

    branches: list[tuple[Term, Term]]
    otherwise: Term


@node
class Case(Term):
    """Each arm is a value, to be applied to the payload."""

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
    """Options in the order written. `handlers` is a `RecordOf`; `body` is a value to force."""

    options: list[tuple[str, Term]]
    body: Term


@node
class Grant(Term):
    """Options in the order written; `body` is a value to force."""

    options: list[tuple[str, Term]]
    body: Term


@node
class Audit(Term):
    """`body` is a value to force."""

    body: Term


@node
class Capture(Term):
    """Run a computation, and take what it writes as text."""

    body: Term


@node
class CheckedProgram:
    """One checked run."""

    body: Sequence
    imports: list[Binder]
    """The session's bindings that it reads."""
    recheck: list[tuple[Binder, Any]]
    """Imports of undecided type, each with the shape that its value must have for this run."""
    warnings: list[Any]
    """Diagnostics that do not stop the run."""
    result: Any
    """The type of the run as a computation, for `schemes.of_result`."""


def binders(pattern: Pattern) -> Iterator[Binder]:
    if isinstance(pattern, Binder):
        yield pattern
    elif isinstance(pattern, ListPattern):
        for item in pattern.items if pattern.rest is None else [*pattern.items, pattern.rest]:
            yield from binders(item)
    else:
        for _, field in pattern.fields:
            yield from binders(field)


def bound_by(statement: Term) -> list[Binder]:
    if isinstance(statement, LetRec):
        return [binder for binder, _ in statement.bindings]
    return list(binders(statement.pattern)) if isinstance(statement, Let) else []
