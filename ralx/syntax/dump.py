"""The surface tree as indented text, for `--dump-ast`."""

from collections.abc import Iterator

from ralx.syntax import tree

_ROLES = {"params": "param: ", "rest": "...", "base": "...", "otherwise": "else: ", "head": "head: "}


def dump(program: tree.Program) -> str:
    """One node a line: its class, its plain attributes, and its children indented beneath it."""
    lines = []
    pending: list[tuple[int, str, object]] = [(0, "", program)]
    while pending:
        depth, role, node = pending.pop()
        lines.append(f"{'  ' * depth}{role}{_title(node)}\n")
        pending.extend((depth + 1, role, child) for role, child in reversed(list(_children(node))))
    return "".join(lines)


def _title(node: object) -> str:
    kind = type(node).__name__
    match node:
        case tree.Const(value=None):
            return "Unit"
        case tree.Const(value=bool(truth)):
            return f"Bool {str(truth).lower()}"
        case tree.Const(value=str(text)):
            return f"String {text!r}"
        case tree.Const(value=number):
            return f"{'Int' if isinstance(number, int) else 'Float'} {number}"
        case tree.Binder(name=name):
            return f"Name {name}"
        case tree.Try() | tree.Guard() | tree.Audit() | tree.Within() | tree.Grant():
            return f"Scope {kind.lower()}"
        case tree.Variable(name=word) | tree.Tagged(tag=word):
            return f"{kind} {word}"
        case tree.Unary(op=op) | tree.Binary(op=op) | tree.Command(form=op):
            return f"{kind} {op}"
        case tree.Redirect(merge=True):
            return "Redirect 2>&1"
    return kind


def _children(node: object) -> Iterator[tuple[str, object]]:
    """Each child, after a word on its role where its position doesn't say."""
    for attribute, value in vars(node).items():
        if attribute in ("span", "label_spans"):
            continue
        role = _ROLES.get(attribute, "")
        for child in value if isinstance(value, list) else [value]:
            match child:
                case (str(name), term):
                    yield f"{name if name.isprintable() else repr(name)}: ", term
                case (left, right):
                    roles = ("if: ", "then: ") if isinstance(node, tree.If) else ("key: ", "value: ")
                    yield from zip(roles, (left, right), strict=True)
                case tree.Term() | tree.Binder() | tree.ListPattern() | tree.RecordPattern():
                    yield role, child
