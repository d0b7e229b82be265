"""Completion in a file. It reads the cursor's place as the prompt does, but has types in place of values."""

import re
from collections.abc import Iterator

from lsprotocol import types as lsp

from ralx.checker import types as t
from ralx.library.discovery import topics
from ralx.lsp.document import Document
from ralx.lsp.navigation import fields, meaning_of, part_of
from ralx.lsp.workspace import Workspace
from ralx.syntax.source import Span
from ralx.syntax.words import KEYWORDS
from ralx.ui.editing.offers import Offer, index_path, key_offer, matching, option_offers, up_to_cursor

_Kind = lsp.CompletionItemKind
_REST_OF_NAME = re.compile(r"[\w-]*\w", re.ASCII)


def completion(workspace: Workspace, document: Document, at: int) -> lsp.CompletionList:
    rest = _REST_OF_NAME.match(document.source.text, at)
    end = rest.end() if rest else at
    start, kind, offers = _offers(workspace, document, at, end)
    replaced = document.range(Span(start, end))
    items = [
        lsp.CompletionItem(
            offer.name,
            kind=kind,
            detail=offer.note,
            sort_text=f"{rank:05}",
            filter_text=offer.written if kind == _Kind.Variable else offer.name,
            text_edit=lsp.TextEdit(replaced, offer.written),
        )
        for rank, offer in enumerate(offers)
    ]
    # Looser matches are offered only when there is no better one, so the editor must ask again.
    return lsp.CompletionList(is_incomplete=True, items=items)


def _offers(workspace: Workspace, document: Document, at: int, end: int) -> tuple[int, _Kind, list[Offer]]:
    before, after = document.source.text[:at], document.source.text[end:]
    items = up_to_cursor(before)
    last, role, inside = items[-1]
    stem, visible = last.value[:-1], document.survey.visible_at(at)
    meanings = {name: meaning_of(document, binding.binder) for name, binding in visible.items()}

    def variables(opener: str, closer: str = "") -> Iterator[Offer]:
        return (Offer(name, opener + name + closer, meaning.shown) for name, meaning in meanings.items())

    if last.kind == "variable":
        return last.start, _Kind.Variable, matching(stem, variables("$"))
    if last.kind == "error" and before.startswith("$(", last.start):
        offers = variables("$(", "" if after.startswith(")") else ")")
        return last.start, _Kind.Variable, matching(before[last.start + 2 :], offers)
    if last.kind != "word":
        return at, _Kind.Text, []
    if (path := index_path([item.token for item in items[:-1]])) and path[0].value in meanings:
        holder = meanings[path[0].value]
        for key in path[1:]:
            holder = part_of(workspace, holder, key.value)
        offers = (key_offer(label, part.shown, after) for label, part in fields(workspace, holder).items())
        return last.start, _Kind.Field, matching(stem, offers)
    if options := option_offers(items[:-1]):
        return last.start, _Kind.Property, matching(stem, options)
    if role != "command" or inside not in ("", "{") or "/" in stem or before[: last.start].endswith("^"):
        return at, _Kind.Text, []
    notes = {name: topic.summary for name, topic in topics().items()}
    notes |= {
        name: it.shown
        for name, it in meanings.items()
        if it.type and t.find(it.type).head in (t.BLOCK, t.VAR)
    }
    notes |= dict.fromkeys(KEYWORDS, "keyword")
    return (
        last.start,
        _Kind.Function,
        matching(stem, (Offer(name, name, note) for name, note in notes.items())),
    )
