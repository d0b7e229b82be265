"""The typed tree: what the checker hands to the runtime.

Names are resolved to binders, sugar is gone, and every capture is explicit. Values and computations share
one `Term` type. A term's operands are evaluated left to right, before the term itself.
"""

from __future__ import annotations

from typing import Any, Literal, TypeAlias

from ralx.syntax.node import node
from ralx.syntax.source import Span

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
class Term:
    """A value or a computation."""

    span: Span


@node
class Const(Term):
    """A scalar, or None for `()`."""

    value: bool | int | float | str | None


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


@node
class Spread(Term):
    """`...value`, in a list, a map or an argument list."""

    value: Term


@node
class ListOf(Term):
    """A list literal."""

    items: list[Term]


@node
class RecordOf(Term):
    """A record literal, or an update of `base`."""

    base: Term | None
    fields: list[tuple[str, Term]]


@node
class MapOf(Term):
    """A map literal."""

    entries: list[tuple[Term, Term] | Spread]


@node
class Tagged(Term):
    """A variant."""

    tag: str
    payload: Term | None


@node
class Interpolate(Term):
    """The text forms of scalars, joined."""

    parts: list[Term]


@node
class Index(Term):
    """`target[key]`; a label is a string constant."""

    target: Term
    key: Term


@node
class Unary(Term):
    """`-x` or `not x`."""

    op: Literal["-", "not"]
    operand: Term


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
class Force(Term):
    """Run a block or builtin that takes no argument. One that takes some is its own result."""

    value: Term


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
class Fallback(Term):
    """Computations joined by `?`."""

    alternatives: list[Term]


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
class Redirect(Term):
    """A computation with streams bound: each is its operator as spelled (`<<`, `>~`, `2>>`) and its target.

    `merge` is `2>&1`.
    """

    body: Term
    stdin: tuple[str, Term] | None
    stdout: tuple[str, Term] | None
    stderr: tuple[str, Term] | None
    merge: bool


@node
class Pipeline(Term):
    """Two computations or more, joined by byte pipes."""

    stages: list[Term]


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
