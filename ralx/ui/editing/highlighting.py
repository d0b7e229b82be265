"""Colours for the text being typed, from the language's own lexer."""

from collections.abc import Callable, Iterator

from prompt_toolkit.document import Document
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.lexers import Lexer

from ralx.ui.editing.roles import kind_of, placed

# The terminal's own palette, which its theme has made readable, less the colours that vanish on some
# backgrounds: black, white, yellow and blue.
STYLE = {
    "ral.command": "bold",
    "ral.keyword": "ansimagenta bold",
    "ral.string": "ansigreen",
    "ral.variable": "ansicyan",
    "ral.constant": "ansimagenta",
    "ral.operator": "bold",
    "ral.comment": "#808080 italic",
    "ral.error": "ansired underline",
}


class RalLexer(Lexer):
    """A keystroke costs only the text from the top-level statement that it changed to the last line shown."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._styled: list[StyleAndTextTuples] = []
        self._fresh = [0]
        """The lines that start outside any string or bracket."""

    def lex_document(self, document: Document) -> Callable[[int], StyleAndTextTuples]:
        lines = document.lines
        pairs = enumerate(zip(lines, self._lines, strict=False))
        changed = next((at for at, (new, old) in pairs if new != old), len(lines) - 1)
        fresh = [line for line in self._fresh if line <= changed]
        styled = [*self._styled[: fresh[-1]], []]
        steps = _lex("\n".join(lines[fresh[-1] :]), styled, fresh)
        self._lines, self._styled, self._fresh = lines, styled, fresh

        def line(number: int) -> StyleAndTextTuples:
            while len(styled) <= number + 1 and next(steps, False):
                pass
            return styled[number] if number < len(styled) else []

        return line


def _lex(text: str, styled: list[StyleAndTextTuples], fresh: list[int]) -> Iterator[bool]:
    """Each step adds one token. Only the last of the styled lines may be incomplete."""
    done = 0
    for item in placed(text):
        token = item.token
        _extend(styled, "", text[done : token.start])
        _extend(styled, f"class:ral.{kind}" if (kind := kind_of(item)) else "", text[token.start : token.end])
        done = token.end
        if token.kind == "newline" and not item.inside:
            fresh.append(len(styled) - 1)
        yield True


def _extend(styled: list[StyleAndTextTuples], style: str, text: str) -> None:
    for at, piece in enumerate(text.split("\n")):
        if at:
            styled.append([])
        if piece:
            styled[-1].append((style, piece))
