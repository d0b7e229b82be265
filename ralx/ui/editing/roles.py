"""What each token of half-typed text is there for, as far as can be told without a parse."""

from collections.abc import Iterator
from typing import Literal, NamedTuple, TypeAlias

from ralx.syntax.lexer import Token, tokenize
from ralx.syntax.words import KEYWORDS, word_value

Role: TypeAlias = Literal["command", "keyword", "pattern", "argument"]
Kind: TypeAlias = Literal[
    "command", "keyword", "string", "variable", "constant", "operator", "comment", "error"
]

_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("string", "text", "quote", "unquote"), "string"),
    **dict.fromkeys(("variable", "enclosed", "~"), "variable"),
    **dict.fromkeys(("|", "?", ";", "!", "^", "...", "redirect", "operator"), "operator"),
    **dict.fromkeys(("&", "&&", "||", "&>", "|&"), "error"),
    "tag": "constant",
    "comment": "comment",
}
_KINDS_OF_WORDS: dict[Role, Kind] = {"command": "command", "keyword": "keyword", "pattern": "variable"}
OPENERS = frozenset(("{", "[", "$[", "(", "quote"))
CLOSERS = frozenset(("}", "]", ")", "unquote"))
SEPARATORS = frozenset(("newline", ";", "|", "?"))


class Placed(NamedTuple):
    token: Token
    role: Role
    inside: str
    """The kind of the innermost open delimiter, or "" at the top level."""


def placed(text: str) -> Iterator[Placed]:
    """After a `newline` at the top level, nothing depends on the text before it."""
    outer: list[tuple[str, Role]] = []
    inside, previous = "", "newline"
    due: Role = "command"
    for token in tokenize(text):
        kind, role = token.kind, due
        if kind in OPENERS:
            outer.append((inside, "pattern" if due == "pattern" else "argument"))
            inside, due = kind, "command" if kind == "{" else outer[-1][1]
        elif kind in CLOSERS:
            inside, due = outer.pop()
        elif inside not in ("", "{") or kind in ("comment", "^"):
            pass
        elif kind == "|" and previous == "{":
            due = "pattern"
        elif kind in SEPARATORS:
            due = "command"
        elif due == "pattern":
            if kind == "word" and token.value == "=":
                role, due = "argument", "command"
        elif kind == "word" and _is_keyword(token.value, due, previous):
            role, due = "keyword", "pattern" if token.value == "let" else "argument"
        else:
            due = "argument"
        yield Placed(token, role, inside)
        if not (inside and kind in ("newline", "comment")):
            previous = kind


def kind_of(item: Placed) -> Kind | None:
    """What decides a token's colour. A plain argument and a bracket have none."""
    token = item.token
    if token.fault is not None:
        return "string" if token.fault.unfinished else "error"
    if token.kind != "word":
        return _KINDS.get(token.kind)
    if not isinstance(word_value(token.value), str):
        return "constant"
    return _KINDS_OF_WORDS.get(item.role)


def _is_keyword(word: str, due: Role, previous: str) -> bool:
    if due == "command":
        return word in KEYWORDS and previous != "^"
    return word in ("else", "elsif") and previous == "}"
