"""ral for Pygments, which finds this by its entry point. The tokens are those of the language's own lexer."""

import re
from collections.abc import Iterator

from pygments import token
from pygments.lexer import Lexer

from ralx.ui.editing.roles import Kind, kind_of, placed

_TYPES: dict[Kind | None, token._TokenType] = {
    "command": token.Name.Function,
    "keyword": token.Keyword,
    "string": token.String,
    "variable": token.Name.Variable,
    "constant": token.Name.Constant,
    "operator": token.Operator,
    "comment": token.Comment.Single,
    "error": token.Error,
    None: token.Text,
}


class RalPygmentsLexer(Lexer):
    name = "ral"
    aliases = ("ral", "ralx")
    filenames = ("*.ral", ".ralrc")
    mimetypes = ("text/x-ral",)

    def get_tokens_unprocessed(self, text: str) -> Iterator[tuple[int, token._TokenType, str]]:
        done = 0
        for item in placed(text):
            start, end = max(item.token.start, done), item.token.end
            if done < start:
                yield done, token.Whitespace, text[done:start]
            if start < end:
                yield start, _TYPES[kind_of(item)], text[start:end]
            done = max(start, end)

    @staticmethod
    def analyse_text(text: str) -> float:
        return float(bool(re.match(r"#!.*\bralx?\b", text)))
