"""One-line renderings of trees and refusals, for the tables in these tests."""

import pytest

from ralx.syntax import tree
from ralx.syntax.diagnostics import StaticError
from ralx.syntax.parser import parse
from ralx.syntax.source import Source


def program(text):
    return parse(Source(text, "test.ral"))


def shape(text):
    return "; ".join(map(_show, program(text).body))


def refusal(text):
    with pytest.raises(StaticError) as caught:
        program(text)
    assert caught.value.status == 2
    [diagnostic] = caught.value.diagnostics
    return diagnostic


def assert_refused(text, underlined, said):
    """The refusal underlines exactly that text, and its message or hint says that."""
    found = refusal(text)
    where = found.location
    assert where.text[where.col - 1 :][: where.width] == underlined
    assert said in f"{found.message}\n{found.hint}"


def _group(head, *parts):
    return "(" + " ".join([head, *map(_show, parts)]) + ")"


def _show(node):
    match node:
        case tree.Const(value=None):
            return "()"
        case tree.Const(value=value):
            return repr(value)
        case tree.Variable(name=name):
            return f"${name}"
        case tree.Binder(name=name):
            return name
        case tree.Home():
            return "~"
        case tree.Spread(value=value):
            return f"...{_show(value)}"
        case tree.Force(value=value):
            return _group("!", value)
        case (str(key), value):
            return f"{key}:{_show(value)}"
        case (left, right):
            return f"{_show(left)}=>{_show(right)}"
        case tree.Block(params=params, body=body):
            bars = f"|{' '.join(map(_show, params))}| " if params else ""
            return "{" + bars + "; ".join(map(_show, body)) + "}"
        case tree.ListPattern(items=items, rest=rest):
            return _group("list", *items, *([tree.Spread(None, rest)] if rest else []))
        case tree.RecordOf(base=base, fields=fields):
            return _group("record", *([tree.Spread(None, base)] if base else []), *fields)
        case tree.Redirect():
            streams = filter(None, (node.stdin, node.stdout, node.stderr))
            return _group("redirect+merge" if node.merge else "redirect", node.body, *streams)
    parts = []
    head = type(node).__name__.lower().removesuffix("of").removesuffix("pattern")
    for name, value in vars(node).items():
        if isinstance(value, str):
            head = f"`{value}" if name == "tag" else value
        elif name != "span" and value is not None:
            parts += value if isinstance(value, list) else [value]
    return _group(head, *parts)
