"""The grammar of redirects: nine spellings, which bind each of three streams at most once."""

import re

from ralx.syntax import tree
from ralx.syntax.lexer import Token, tokenize
from ralx.syntax.source import Span
from ralx.syntax.values import ValueParser

_STREAMS = {
    **dict.fromkeys(("<", "<<", "0<", "0<<"), "input"),
    **dict.fromkeys((">", ">>", ">~"), "output"),
    **dict.fromkeys(("2>", "2>>", "2>~", "2>&1"), "error"),
}
_HERE_STRING = "`<<` feeds a string, which may span lines: `cmd << 'text'` or `cmd << $text`"


class Redirects:
    """Those of one stage, gathered wherever they stand in it."""

    def __init__(self, parser: ValueParser) -> None:
        self._parser = parser
        self._seen: dict[str, Span] = {}
        self._targets: dict[str, tuple[str, tree.Term]] = {}

    def read(self) -> None:
        parser = self._parser
        op = parser.take()
        stream = _STREAMS.get(op.value)
        if stream is None:
            parser.refuse(op, "P0008", *_unsupported(parser.quoted(op)))
        if stream in self._seen:
            message = f"standard {stream} is redirected twice; which one do you mean?"
            first = (self._seen[stream], "first redirected here")
            parser.refuse(op, "P0008", message, "keep one of the two", related=first)
        self._seen[stream] = op.span
        if op.value == "2>&1":
            parser.end_word(op.start)
            return
        self._check_target(op)
        self._targets[stream] = (op.value.removeprefix("0"), parser.atom(f"a target for `{op.value}`"))

    def _check_target(self, op: Token) -> None:
        parser = self._parser
        if op.value.endswith("<<"):
            self._refuse_heredoc(op)
            if parser.token.kind == "word":
                where = Span(op.start, parser.token.end)
                parser.refuse(
                    where, "P0008", "ral has no heredocs, so a bare word cannot follow `<<`", _HERE_STRING
                )
            if parser.touches() and parser.token.kind not in ("newline", "end"):
                parser.refuse(op, "P0008", "`<<` needs a space after it: ral has no heredocs", _HERE_STRING)
        if parser.token.kind in ("{", "[", "("):
            hint = "name a file with a word, a string or a variable; connect commands with `|`"
            parser.expected(f"a target for `{op.value}`", hint)

    def _refuse_heredoc(self, op: Token) -> None:
        """`cat << 'EOF' > file` is well formed, but would write the mark and then run the lines."""
        parser = self._parser
        text = parser.source.text
        mark = re.compile(r"""-?[ \t]*(['"]?)([A-Z][A-Z_0-9]*)\1(?!\S)""").match(text, op.end)
        end = mark and re.compile(rf"\n[ \t]*({mark[2]})$", re.MULTILINE).search(text, mark.end())
        if mark and end and not _is_data(text, op.start, end.start(1)):
            from ralx.syntax.respelling import heredoc

            where = Span(op.start, mark.end())
            parser.refuse(
                where, "P0008", "ral has no heredocs", heredoc(parser.source.locate(where).text or "")
            )

    def around(self, body: tree.Term, start: int) -> tree.Redirect:
        stdin, stdout, stderr = (self._targets.get(stream) for stream in ("input", "output", "error"))
        merge = "error" in self._seen and stderr is None
        return tree.Redirect(self._parser.since(start), body, stdin, stdout, stderr, merge)


def _unsupported(spelling: str) -> tuple[str, str]:
    """The message and hint for a redirect that ral does not have."""
    op = spelling.lstrip("0123456789")
    descriptor = spelling.removesuffix(op)
    if op == "<<<":
        return "ral has no `<<<`", _HERE_STRING
    if spelling in (">&2", "1>&2"):
        return (
            f"ral has no `{spelling}`",
            "write a diagnostic with `warn 'message'`; to send errors along with the output, use `2>&1`",
        )
    if descriptor == "1" and op in (">", ">>", ">~"):
        return (
            f"ral has no `{spelling}`: a plain `{op}` redirects standard output",
            f"to pass 1 as an argument, put a space before the `{op}`",
        )
    if spelling == ">&":
        return "ral has no `>&` before a file", "write `> file 2>&1`"
    return (
        f"ral has no `{spelling}`: the only streams are standard input, output and error",
        "the redirects are < << > >> >~ 2> 2>> 2>~ and 2>&1; a number that is an argument needs a space",
    )


def _is_data(text: str, start: int, at: int) -> bool:
    """Whether `at` is in a sound string or list that opens after `start`, and so starts no command."""
    depth = 0
    for token in tokenize(text[start:]):
        if token.fault:
            return False
        if start + token.end > at:
            opens_a_word = text[start + token.start - 1] in ' \t\n["'
            return depth > 0 or (token.kind in ("string", "text") and opens_a_word)
        depth += (token.kind == "[") - (token.kind == "]")
    return False
