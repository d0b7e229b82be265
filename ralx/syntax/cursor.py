"""The parser's place among the tokens, the limits on depth, and how it refuses."""

from collections.abc import Iterable, Iterator
from typing import NoReturn

from ralx.syntax import habits
from ralx.syntax.diagnostics import Diagnostic, StaticError
from ralx.syntax.lexer import Token, tokenize
from ralx.syntax.source import Source, Span
from ralx.syntax.words import is_name

MAX_NESTING = 64

ATOM_STARTS = frozenset(("word", "string", "quote", "variable", "enclosed", "tag", "!", "$[", "{", "[", "("))
_WORD_STARTS = ATOM_STARTS | {"...", "^"}


class Cursor:
    """Tokens are read on demand, so a refusal costs only the text before it."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.nesting = 0
        self.read_from(0)

    def read_from(self, start: int, inside: Iterable[Token] = ()) -> None:
        self._tokens = _significant(tokenize(self.source.text, start, inside))
        self.last = Token("newline", start, start)
        self.token = next(self._tokens)
        self.following = next(self._tokens, self.token)

    def take(self) -> Token:
        self.last = token = self.token
        self.token = self.following
        self.following = next(self._tokens, self.token)
        return token

    def accept(self, kind: str) -> bool:
        if self.token.kind != kind:
            return False
        self.take()
        return True

    def at_word(self, word: str) -> bool:
        return self.token.kind == "word" and self.token.value == word

    def continues(self, kind: str, value: str = "") -> bool:
        """Take the given token if it comes next, on this line or a later one."""
        token = self.following if self.token.kind == "newline" else self.token
        if token.kind != kind or token.value != value:
            return False
        self.accept("newline")
        self.take()
        return True

    def touches(self) -> bool:
        return self.token.start == self.last.end

    def since(self, start: int) -> Span:
        return Span(start, self.last.end)

    def quoted(self, where: Token | Span) -> str:
        return self.source.excerpt(Span(where.start, where.end))

    def enter(self) -> Token:
        """Take the token that opens a nested form."""
        self.nesting += 1
        if self.nesting > MAX_NESTING:
            message = f"the nesting is too deep: more than {MAX_NESTING} forms are open here"
            self.refuse(self.token, "P0002", message, "give an inner part a name with `let`, and use that")
        return self.take()

    def leave(self, closer: str, hint: str | None = None) -> None:
        if not self.accept(closer):
            self.expected(f"`{closer}`", hint)
        self.nesting -= 1

    def entries(self) -> Iterator[None]:
        """Enter a bracket, stop at each entry between its commas, and leave it."""
        self.enter()
        while self.token.kind != "]":
            start = self.token.start
            yield
            if not self.accept(",") and self.token.kind != "]":
                hint = None
                if self.token.kind in _WORD_STARTS:
                    hint = habits.missing_comma(self.quoted(self.since(start)))
                self.expected("`,` or `]`", hint)
        self.leave("]")

    def end_word(self, start: int) -> None:
        """Refuse a word that is glued to the one that began at `start`."""
        token = self.token
        if token.start != self.last.end:
            return
        if token.fault and self.source.text.startswith(("$(", "${"), token.start):
            from ralx.syntax.respelling import joined

            hint = joined(self.source.text, start) or token.fault.hint
            self.refuse(token, token.fault.code, token.fault.message, hint)
        if token.kind in _WORD_STARTS:
            left = self.quoted(self.since(start))
            message = f"`{left}` touches the next word, and ral never joins words"
            hint = habits.touching(left, self.quoted(token), self.source.text, start)
            self.refuse(Span(start, token.end), "P0003", message, hint)

    def attach(self, hint: str) -> None:
        """Require an atom directly after the `^`, `...` or `!` just taken."""
        if not (self.touches() and self.token.kind in ATOM_STARTS):
            self.check_lexed()
            mark = self.last.kind
            message = f"`{mark}` must be followed at once by what it applies to"
            self.refuse(self.last, "P0003", message, f"{hint}; to use it as text, quote it: '{mark}'")

    def label(self, token: Token) -> str | None:
        """The label that a token spells: a bare name, or a single-quoted string."""
        if token.kind == "string" or (token.kind == "word" and is_name(token.value)):
            return token.value
        return None

    def colon(self, after: str) -> None:
        if not self.accept(":"):
            self.expected(f"`:` after {after}", "write a colon, then a space, then the value")

    def expected(self, what: str, hint: str | None = None, *, can_continue: bool = False) -> NoReturn:
        """Refuse the next token. `can_continue` says that `what` may stand on a later line."""
        self.check_lexed()
        token = self.token
        if token.kind in habits.OPERATORS:
            self.refuse(token, "P0004", *habits.OPERATORS[token.kind])
        if token.kind == "end":
            message = f"expected {what}, but the input ends here"
            self.refuse(self._last_written(), "P0001", message, hint, unfinished=can_continue)
        found = "the end of the line" if token.kind == "newline" else f"`{self.quoted(token)}`"
        self.refuse(
            token, "P0001", f"expected {what}, but found {found}", hint or habits.STRAY.get(token.kind)
        )

    def _last_written(self) -> Span:
        end = self.last.start if self.last.kind == "newline" else self.last.end
        return Span(end, end)

    def check_lexed(self) -> None:
        """If the next token is the lexer's complaint, that is the one to report."""
        token, fault = self.token, self.token.fault
        if fault is None:
            return
        if fault.unfinished and fault.opener:
            self.refuse(fault.opener, fault.code, fault.message, fault.hint, unfinished=True)
        related = (fault.opener, "opened here") if fault.opener else None
        self.refuse(token, fault.code, fault.message, fault.hint, related=related)

    def refuse(
        self,
        where: Token | Span,
        code: str,
        message: str,
        hint: str | None = None,
        *,
        related: tuple[Span, str] | None = None,
        unfinished: bool = False,
    ) -> NoReturn:
        location = self.source.locate(Span(where.start, where.end))
        others = ((self.source.locate(related[0]), related[1]),) if related else ()
        if not unfinished:
            hint = habits.bash_line(location.text or "") or hint
        raise StaticError([Diagnostic(code, message, location, hint, others, unfinished)])


def _significant(tokens: Iterator[Token]) -> Iterator[Token]:
    """No comments, and one `newline` for each run of them, so that one token of lookahead crosses it."""
    previous = "newline"
    for token in tokens:
        kind = token.kind
        if kind != "comment" and not kind == previous == "newline":
            previous = kind
            yield token
