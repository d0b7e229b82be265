"""One version of a file: what the checker learnt of it, and its positions as the editor counts them."""

from bisect import bisect_right
from functools import cached_property

from lsprotocol import types as lsp
from pygls.uris import to_fs_path

from ralx.checker.survey import Survey, survey
from ralx.library.catalogue import SIGNATURES
from ralx.syntax.source import Location, Source, Span

_UNITS = {"utf-8": ("utf-8", 1), "utf-16": ("utf-16-le", 2), "utf-32": ("utf-32-le", 4)}


class Document:
    """pygls's own conversions also end a line at a form feed or U+2028, which the protocol does not."""

    def __init__(self, uri: str, text: str, encoding: str) -> None:
        self.uri, self.encoding = uri, encoding
        path = to_fs_path(uri) or ""
        self.path = "" if "\0" in path else path
        """Empty for a buffer that has no file yet."""
        self.source = Source(text, self.path or uri, is_file=True)
        self._mark = self.units("\ufeff") if text.startswith("\ufeff") else 0

    @cached_property
    def survey(self) -> Survey:
        return survey(self.source, SIGNATURES)

    def changed(self, change: lsp.TextDocumentContentChangeEvent) -> "Document":
        text = change.text
        if isinstance(change, lsp.TextDocumentContentChangePartial):
            start, end, old = change.range.start, change.range.end, self.source.text
            mark = "\ufeff" if self._mark and start != lsp.Position(0, 0) else ""
            text = mark + old[: self.offset(start)] + text + old[self.offset(end) :]
        return Document(self.uri, text, self.encoding)

    def units(self, text: str) -> int:
        codec, size = _UNITS[self.encoding]
        return len(text) if text.isascii() else len(text.encode(codec, "surrogatepass")) // size

    def position(self, at: int) -> lsp.Position:
        row = bisect_right(self.source.line_starts, at) - 1
        before = self.source.text[self.source.line_starts[row] : at]
        return lsp.Position(row, self.units(before) + (0 if row else self._mark))

    def range(self, span: Span) -> lsp.Range:
        return lsp.Range(self.position(span.start), self.position(span.end))

    def span(self, place: Location) -> Span:
        line = self.source.line_starts[place.line - 1]
        start = line + place.col - 1
        return Span(start, min(start + place.width, line + len(self.source.lines[place.line - 1])))

    def offset(self, position: lsp.Position) -> int:
        """A position past the end of its line, or of the text, means that end."""
        if position.line >= len(self.source.line_starts):
            return len(self.source.text)
        line = self.source.lines[position.line]
        units = position.character - (0 if position.line else self._mark)
        column = bisect_right(range(1, len(line) + 1), units, key=lambda size: self.units(line[:size]))
        return self.source.line_starts[position.line] + column
