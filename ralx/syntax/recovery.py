"""Parsing a half-typed file: a statement that is refused becomes a hole, and the parse goes on."""

import re
from contextlib import suppress

from ralx.syntax import tree
from ralx.syntax.diagnostics import Diagnostic, StaticError
from ralx.syntax.lexer import Token
from ralx.syntax.node import node
from ralx.syntax.parser import Parser, early_close
from ralx.syntax.patterns import pattern
from ralx.syntax.source import Source, Span

_MOST_RECOVERIES = 200
"""Each may read the rest of the text again."""
_LANDMARK = re.compile(r"""'[^'\n]*'|"(?:[^"\\\n]|\\.)*"|(?<!\S)#.*|[{}]|\n(?=([ \t]*)([^\s#].*))""")
_CONTINUATION = re.compile(r"[\]})|?]|els(?:e|if)\b")


@node
class Hole(tree.Term):
    """Text that does not parse. It may have any type."""


def parse_all(source: Source) -> tuple[tree.Program, list[Diagnostic]]:
    """As much of the tree as can be read, and the errors."""
    parser = _RecoveringParser(source)
    program = tree.Program(Span(0, len(source.text)), parser.statements("end"))
    if parser.errors and (cause := early_close(source, parser.errors[0])):
        # The other errors are in text that was never meant as code.
        return program, [cause]
    return program, list(dict.fromkeys(parser.errors))


class _RecoveringParser(Parser):
    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self.errors: list[Diagnostic] = []
        self._open: list[Token] = []
        self._recoveries = 0

    def take(self) -> Token:
        token = super().take()
        if token.kind in ("{", "[", "$[", "(", "quote"):
            self._open.append(token)
        elif token.kind in ("}", "]", ")", "unquote"):
            del self._open[-1:]
        return token

    def _is_at_end(self) -> bool:
        return self.token.start == len(self.source.text)

    def statements(self, closer: str) -> list[tree.Term]:
        body: list[tree.Term] = []
        while self.token.kind != closer and not self._is_at_end():
            if self.accept("newline") or self.accept(";"):
                continue
            start, nesting, inside, known = self.token.start, self.nesting, self._open[:], len(self.errors)
            try:
                body.append(self.statement(body, closer))
            except StaticError as refusal:
                self._recoveries += 1
                end = len(self.source.text)
                if self._recoveries < _MOST_RECOVERIES:
                    end = _end_of_statement(self.source.text, start, closer == "}")
                # What was found beyond the statement's end was read in the wrong context.
                last = self.source.locate(Span(end, end))[1:3]
                self.errors[known:] = [
                    e for e in self.errors[known:] if e.location and e.location[1:3] < last
                ]
                self.errors += refusal.diagnostics
                self.nesting = nesting
                body.append(self._hole(Span(start, end), inside))
                self.nesting, self._open = nesting, inside
                self.read_from(end, inside)
        return body

    def end_statement(self, closer: str) -> None:
        if not self._is_at_end():
            super().end_statement(closer)

    def _hole(self, span: Span, inside: list[Token]) -> tree.Term:
        """A broken `let` still binds its names, so that their uses are not reported too."""
        self.read_from(span.start, inside)
        if self.at_word("let"):
            self.take()
            with suppress(StaticError):
                return tree.Let(span, pattern(self), Hole(span))
        return tree.Force(span, Hole(span))

    def leave(self, closer: str, hint: str | None = None) -> None:
        """A block that is never closed ends with the text, and so do the brackets around it."""
        is_cut_off = self._is_at_end()
        try:
            super().leave(closer, hint)
        except StaticError as refusal:
            if closer != "}" or not self._is_at_end():
                raise
            self.errors += refusal.diagnostics
            self.nesting -= 1
            del self._open[-1:]
            self.read_from(len(self.source.text), self._open)
        if is_cut_off and self._open and self._open[-1].kind == "[":
            self.token = Token("]", len(self.source.text), len(self.source.text))


def _end_of_statement(text: str, start: int, is_in_block: bool) -> int:
    """Its delimiters may not balance, so it ends before the next line that is indented no further."""
    line = text[text.rfind("\n", 0, start) + 1 : start]
    indent, depth = len(line) - len(line.lstrip()), 0
    for mark in _LANDMARK.finditer(text, start):
        depth += {"{": 1, "}": -1}.get(mark[0], 0)
        if depth < 0 and is_in_block and mark.start() > start:
            return mark.start()
        if mark[2] and len(mark[1]) < indent + (not _CONTINUATION.match(mark[2])):
            return mark.start()
    return len(text)
