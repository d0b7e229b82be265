"""The one decoder: a surfaced value, live or deferred, as a card or an io event.

Cards and io events say what to show, and not how it looks.
"""

import sys
from typing import NamedTuple, TypeAlias

from ralx.runtime.values import from_data
from ralx.runtime.values.text import to_text
from ralx_workers import Cancellation, Data, Surfaced, Variant

ROLES = ("", "path", "code", "ok", "warn", "bad", "muted", "strong")


class Text(NamedTuple):
    spans: list[tuple[str, str]]
    """Each is a role and its text."""


class Measure(NamedTuple):
    label: str
    value: float
    max: float | None
    unit: str


class Fields(NamedTuple):
    rows: list[tuple[str, Text | Measure]]


class Diff(NamedTuple):
    path: str
    start: int
    before: list[str]
    removed: list[str]
    added: list[str]
    after: list[str]


class Raw(NamedTuple):
    data: bytes


Mark: TypeAlias = Text | Measure | Fields | Diff | Raw


class Card(NamedTuple):
    value: Data

    @property
    def marks(self) -> list[Mark]:
        """What a display draws. This never fails: what is not understood becomes a plain line."""
        match self.value:
            case Variant("card", list(marks)):
                return [_mark(mark) or _plain(mark) for mark in marks]
            case Variant("overflow", int(lost)):
                return [Text([("warn", f"[{lost} more surfaced values were lost: the buffer was full]")])]
        return [_mark(self.value) or _plain(self.value)]


class Io(NamedTuple):
    """Something that the runtime did: `exec`, `read` or `write`."""

    verb: str
    subject: list[str]
    """A command's argv, or one path."""
    result: str
    is_ok: bool


def decode(surfaced: Surfaced) -> Card | Io:
    return (surfaced.io and _io(surfaced.value)) or Card(surfaced.value)


def text_card(spans: list[tuple[str, str]]) -> Card:
    """A line of ralx's own. Each span is a role and its text."""
    return Card(Variant("text", {"spans": [{"role": role, "text": text} for role, text in spans]}))


def _io(value: Data) -> Io | None:
    match value:
        case Variant("exec", {"argv": argv, "status": int(status), **more}) if _is_lines(argv):
            hosts: Data = more.get("refused_hosts")
            refusal = f", refused {' '.join(hosts)}" if _is_lines(hosts) else ""
            return Io("exec", argv, f"status {status}{refusal}", status == 0)
        case Variant("read", {"path": str(path)}):
            return Io("read", [path], "", True)
        case Variant("write", {"path": str(path), "mode": str(mode), "outcome": str(outcome)}):
            return Io(
                "write", [path], outcome if mode == "write" else f"{mode}, {outcome}", outcome == "committed"
            )
    return None


def _mark(value: Data) -> Mark | None:
    match value:
        case Variant("fields", {"rows": list(rows)}):
            decoded = [row for row in map(_row, rows) if row is not None]
            return Fields(decoded) if len(decoded) == len(rows) else None
        case Variant("diff", {"path": str(path), "start": int(start), **hunks}):
            parts: list[Data] = [hunks.get(name) for name in ("before", "del", "add", "after")]
            return Diff(path, start, *parts) if _is_number(start) and all(map(_is_lines, parts)) else None
        case Variant("raw", {"bytes": bytes(data)}):
            return Raw(data)
    return _inline_mark(value)


def _inline_mark(value: Data) -> Text | Measure | None:
    match value:
        case Variant("text", {"spans": list(spans)}):
            decoded = [span for span in map(_span, spans) if span is not None]
            return Text(decoded) if len(decoded) == len(spans) else None
        case Variant("measure", {"label": str(label), "value": amount, **more}):
            top: Data = more.get("max")
            unit = more.get("unit", "")
            if _is_number(amount) and (top is None or _is_number(top)) and isinstance(unit, str):
                return Measure(label, amount, top, unit)
    return None


def _span(value: Data) -> tuple[str, str] | None:
    match value:
        case {"role": str(role), "text": str(text)} if role in ROLES:
            return role, text
    return None


def _row(value: Data) -> tuple[str, Text | Measure] | None:
    match value:
        case {"label": str(label), "value": content} if (mark := _inline_mark(content)) is not None:
            return label, mark
    return None


def _plain(value: Data) -> Text:
    return Text([("", to_text(from_data(value), Cancellation()))])


def _is_lines(value: Data) -> bool:
    return isinstance(value, list) and all(isinstance(line, str) for line in value)


def _is_number(value: Data) -> bool:
    """Whether it is a number that can be drawn, unlike NaN, an infinity or an integer past any float."""
    return type(value) in (int, float) and abs(value) <= sys.float_info.max
