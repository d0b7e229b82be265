"""A card as lines. This never fails: a value or a mark that is not understood becomes a plain line."""

import sys
from typing import NamedTuple

from ralx.host.cards import Card, is_lines
from ralx.runtime.values import from_data
from ralx.runtime.values.text import leaf_text, to_text
from ralx.ui.layout import INDENT, UNBOUNDED, Line, line_width, lines_of, padded, width
from ralx_workers import Cancellation, Data, Variant, visible

_ROLES = ("", "path", "code", "ok", "warn", "bad", "muted", "strong")
_BAR = 20
_SHORTEST_BAR = 4


class _Measure(NamedTuple):
    """It is drawn only once the measures beside it are known, since their bars have one length."""

    label: str
    value: float
    max: float | None
    unit: str


def card_lines(card: Card, columns: int = UNBOUNDED) -> list[Line]:
    """Indented, so that no card can be mistaken for a notice."""
    match card.value:
        case Variant("overflow", int(lost)):
            return [[INDENT, ("warn", f"[{lost} more surfaced values were lost: the buffer was full]")]]
        case Variant("card", list(marks)):
            pass
        case value:
            marks = [value]
    room = columns - len(INDENT[1])
    return [[INDENT, *line] for mark in marks for line in _mark_lines(mark, room)]


def _mark_lines(mark: Data, room: int) -> list[Line]:
    match mark:
        case Variant("fields", {"rows": list(given)}):
            if len(rows := [*filter(None, map(_row, given))]) == len(given):
                return _fields(rows, room)
        case Variant("diff", {"path": str(path), "start": int(start), **hunks}):
            parts: list[Data] = [hunks.get(name) for name in ("before", "del", "add", "after")]
            if _is_number(start) and all(map(is_lines, parts)):
                return _diff(path, start, *parts)
        case Variant("raw", {"bytes": bytes(data)}):
            return lines_of([("", data.decode(errors="replace"))])
    if isinstance(inline := _inline(mark), _Measure):
        return [_measure(inline, _bar([inline], room))]
    return inline or lines_of([("", to_text(from_data(mark), Cancellation()))])


def _inline(mark: Data) -> list[Line] | _Measure | None:
    """The marks that may stand in a row of fields."""
    match mark:
        case Variant("text", {"spans": list(given)}):
            if len(spans := [*filter(None, map(_span, given))]) == len(given):
                return lines_of(spans)
        case Variant("measure", {"label": str(label), "value": amount, **more}):
            top: Data = more.get("max")
            unit = more.get("unit", "")
            if _is_number(amount) and (top is None or _is_number(top)) and isinstance(unit, str):
                return _Measure(label, amount, top, unit)
    return None


def _span(value: Data) -> tuple[str, str] | None:
    match value:
        case {"role": str(role), "text": str(text)} if role in _ROLES:
            return role, text
    return None


def _row(value: Data) -> tuple[str, list[Line] | _Measure] | None:
    match value:
        case {"label": str(label), "value": content} if mark := _inline(content):
            return visible(label), mark
    return None


def _is_number(value: Data) -> bool:
    """Whether it is a number that can be drawn, unlike NaN, an infinity or an integer past any float."""
    return type(value) in (int, float) and abs(value) <= sys.float_info.max


def _bar(marks: list[_Measure], room: int) -> int:
    """One length for these measures' bars, which leaves room for their figures."""
    lines = [_measure(mark, 0) for mark in marks if mark.max is not None]
    taken = max(map(line_width, lines), default=0)
    return max(min(room - taken, _BAR), _SHORTEST_BAR)


def _measure(mark: _Measure, bar: int) -> Line:
    line: Line = [("", f"{visible(mark.label)}  ")] if mark.label else []
    amount = leaf_text(mark.value)
    if mark.max is not None:
        filled = round(min(max(mark.value, 0), mark.max) / mark.max * bar) if mark.max > 0 else 0
        line += [("path", "█" * filled), ("muted", "░" * (bar - filled) + " ")]
        amount += f"/{leaf_text(mark.max)}"
    return [*line, ("strong", amount), ("", f" {visible(mark.unit)}" if mark.unit else "")]


def _fields(rows: list[tuple[str, list[Line] | _Measure]], room: int) -> list[Line]:
    column = max((width(label) for label, _ in rows), default=0) + 2
    bar = _bar([mark for _, mark in rows if isinstance(mark, _Measure)], room - column)
    lines = []
    for label, mark in rows:
        first, *others = [_measure(mark, bar)] if isinstance(mark, _Measure) else mark
        lines.append([("muted", padded(label, column)), *first])
        lines += [[("", " " * column), *other] for other in others]
    return lines


def _diff(
    path: str, start: int, before: list[str], removed: list[str], added: list[str], after: list[str]
) -> list[Line]:
    lines: list[Line] = [[("path", visible(path))]]
    changed = start + len(before)
    hunks = [
        ("muted", " ", start, before),
        ("bad", "-", changed, removed),
        ("ok", "+", changed, added),
        ("muted", " ", changed + len(added), after),
    ]
    digits = max(len(str(first + len(rows))) for _, _, first, rows in hunks)
    for role, sign, first, rows in hunks:
        for number, row in enumerate(rows, first):
            lines.append([("muted", f"{number:>{digits}} "), (role, f"{sign} {visible(row)}")])
    return lines
