"""Semantic tokens, from the classification that colours the prompt."""

from lsprotocol import types as lsp

from ralx.lsp.document import Document
from ralx.ui.editing.roles import Kind, kind_of, placed

_TYPES: dict[Kind | None, str] = {
    "command": "function",
    "keyword": "keyword",
    "string": "string",
    "variable": "variable",
    "constant": "number",
    "operator": "operator",
    "comment": "comment",
}
_NAMES = [*_TYPES.values(), "enumMember"]
LEGEND = lsp.SemanticTokensLegend(_NAMES, [])


def semantic_tokens(document: Document) -> lsp.SemanticTokens:
    """Not every editor takes a token of several lines, so each line of one is sent apart."""
    data: list[int] = []
    last = lsp.Position(0, 0)
    for item in placed(text := document.source.text):
        if name := "enumMember" if item.token.kind == "tag" else _TYPES.get(kind_of(item)):
            at = item.token.start
            for line in text[at : item.token.end].split("\n"):
                if line:
                    start = document.position(at)
                    down = start.line - last.line
                    across = start.character - (0 if down else last.character)
                    data += (down, across, document.units(line), _NAMES.index(name), 0)
                    last = start
                at += len(line) + 1
    return lsp.SemanticTokens(data)
