"""What `--dump-ast` and `--dump-ir` print."""

from ralx.checker import core
from ralx.checker.complaints import Complaints
from ralx.checker.elaborate import Elaboration
from ralx.checker.names import Names
from ralx.library.catalogue import SIGNATURES
from ralx.syntax import dump as syntax
from ralx.syntax.parser import parse
from ralx.syntax.source import Source

_HIDDEN = ("span", "label_spans", "quote")


def dump(source: Source, *, elaborated: bool) -> str:
    parsed = parse(source)
    if not elaborated:
        return syntax.dump(parsed).removesuffix("\n")
    complaints = Complaints(source)
    body = Elaboration(Names(SIGNATURES, {}), complaints).program(parsed)
    complaints.refuse_if_any()
    return "\n".join(map(_phrase, body.statements))


def _phrase(node: object) -> str:
    if isinstance(node, core.Binder):
        return node.name
    if isinstance(node, (list, tuple)):
        return f"[{' '.join(map(_phrase, node))}]"
    if isinstance(node, (core.Term, core.ListPattern, core.RecordPattern)):
        parts = [
            _phrase(part) for name, part in vars(node).items() if name not in _HIDDEN and part is not None
        ]
        return f"({' '.join([type(node).__name__, *parts])})"
    return repr(node)
