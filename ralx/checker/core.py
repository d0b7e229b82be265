"""The typed tree: what the checker hands to the runtime.

Names are resolved to binders, sugar is gone, and every capture is explicit. Values and computations share
one `Term` type. A term's operands are evaluated left to right, before the term itself.

A form that keeps its shape keeps its class from the surface tree, and has typed terms as its parts. `Force`
runs a block or builtin that takes no argument; one that takes some is its own result. `Return` remains only
around a `Force`, where it demands a value, and inference removes it.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ralx.syntax.node import node
from ralx.syntax.tree import Audit as Audit
from ralx.syntax.tree import Binary as Binary
from ralx.syntax.tree import Binder as Binder
from ralx.syntax.tree import Case as Case
from ralx.syntax.tree import Const as Const
from ralx.syntax.tree import Fallback as Fallback
from ralx.syntax.tree import Force as Force
from ralx.syntax.tree import Grant as Grant
from ralx.syntax.tree import Guard as Guard
from ralx.syntax.tree import Index as Index
from ralx.syntax.tree import Let as Let
from ralx.syntax.tree import ListOf as ListOf
from ralx.syntax.tree import ListPattern as ListPattern
from ralx.syntax.tree import MapOf as MapOf
from ralx.syntax.tree import Pattern as Pattern
from ralx.syntax.tree import Pipeline as Pipeline
from ralx.syntax.tree import RecordOf as RecordOf
from ralx.syntax.tree import RecordPattern as RecordPattern
from ralx.syntax.tree import Redirect as Redirect
from ralx.syntax.tree import Return as Return
from ralx.syntax.tree import Spread as Spread
from ralx.syntax.tree import Tagged as Tagged
from ralx.syntax.tree import Term as Term
from ralx.syntax.tree import Try as Try
from ralx.syntax.tree import Unary as Unary
from ralx.syntax.tree import Within as Within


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
class Interpolate(Term):
    """The text forms of scalars, joined."""

    parts: list[Term]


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
