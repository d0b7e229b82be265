"""A small library, and ways to ask the checker about a program."""

import pytest

from ralx.checker import core
from ralx.checker.check import check
from ralx.checker.core import bound_by
from ralx.checker.printing import show_scheme
from ralx.checker.signatures import Signature
from ralx.syntax.diagnostics import StaticError
from ralx.syntax.source import Source

LIBRARY = {
    "each": Signature("{a -> graded b} -> [a] -> Unit"),
    "for": Signature("[a] -> {a -> graded b} -> Unit", prelude=True),
    "map": Signature("{a -> b} -> [a] -> [b]"),
    "filter": Signature("{a -> Bool} -> [a] -> [a]"),
    "fold": Signature("{b -> a -> graded b} -> b -> [a] -> b"),
    "retry": Signature("Int -> {graded a} -> graded a", prelude=True),
    "length": Signature("z -> Int"),
    "keys": Signature("Map a -> [String]"),
    "sum": Signature("[Int] -> Int", prelude=True),
    "equal": Signature("d -> d -> Bool"),
    "str": Signature("d -> String"),
    "float": Signature("c -> Float"),
    "upper": Signature("String -> String"),
    "warn": Signature("String -> Unit"),
    "cd": Signature("String -> Unit"),
    "home": Signature("String"),
    "env": Signature("Map String"),
    "to-json": Signature("d -> Command"),
    "from-line": Signature("String", decoder=True),
    "from-csv": Signature("[Map String]", decoder=True),
    "from-json": Signature("a", checks_result=True, decoder=True),
    "use": Signature("String -> [...]", checks_result=True),
    "fail": Signature("[status: Int, message: String, ...] -> graded a"),
    "exit": Signature("Int -> graded a"),
    "alias": Signature("String -> {[String] -> Command} -> Unit"),
    "surface": Signature("<...> -> Unit"),
    "spawn": Signature("{graded a} -> Handle a"),
    "_spawn-labelled": Signature("String -> {graded a} -> Handle a"),
    "await": Signature("Handle a -> Done a"),
}


def checked(text, session=None, **options):
    return check(Source(text, "test.ral"), LIBRARY, session or {}, **options)


def schemes(text, session=None):
    """The session that a program leaves behind."""
    statements = checked(text, session).body.statements
    return {binder.name: binder.scheme for statement in statements for binder in bound_by(statement)}


def type_of(text, session=None):
    """The type of the program's binding `it`."""
    return show_scheme(schemes(text, session)["it"])


def refusal(text, session=None):
    with pytest.raises(StaticError) as caught:
        checked(text, session)
    return caught.value


def assert_refused(text, code, *phrases):
    """The program has exactly one error, whose message or hint has each of the phrases."""
    (error,) = refusal(text).diagnostics
    assert error.code == code, error
    for phrase in phrases:
        assert phrase in f"{error.message}\n{error.hint}"


def nodes(root, cls):
    """The nodes of one class under `root`, outermost first and then from left to right."""
    pending = [root]
    while pending:
        item = pending.pop()
        if isinstance(item, cls):
            yield item
        if isinstance(item, core.Term):
            pending += reversed([value for name, value in vars(item).items() if name != "site"])
        elif isinstance(item, list | tuple):
            pending += reversed(item)


def captures(text):
    """The source of each computation that the checker captured."""
    return [
        text[found.body.span.start : found.body.span.end] for found in nodes(checked(text).body, core.Capture)
    ]
