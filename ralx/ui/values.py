"""A value as the prompt shows it: in ral's notation or as a table, and never more than a few screens."""

from collections.abc import Iterator
from heapq import nsmallest
from itertools import islice

from ralx.runtime.values import BARE, MAPS, HandleValue, List, Map, Value, Variant
from ralx.runtime.values.text import counted, leaf_text
from ralx.syntax.quoting import label, quoted
from ralx.ui import layout
from ralx.ui.layout import Line, clipped, line_width, lines_of, padded, unstyled, visible

_LINES = 100
"""After this many, each container that is still open says how much of it is left, and closes."""
_DEPTH = 8
_CHARACTERS = 10_000
_INNER_LINES = 20
_INNER_CHARACTERS = 400
_WIDEST = 200
_NARROWEST = 20
_NARROWEST_CELL = 12
_GAP = "  "


def value_lines(value: Value, width: int) -> list[Line]:
    """Lines of at most `width` cells, but for long text, which is left to wrap.

    Text on its own is shown as it is; inside another value it is quoted.
    """
    width = max(min(width, _WIDEST), _NARROWEST)
    if isinstance(value, (str, bytes)) and value:
        return _text_lines(value, _LINES)
    page = _Page(width)
    page.add(value, [], "", 0)
    return page.lines


class _Page:
    def __init__(self, width: int) -> None:
        self.width = width
        self.lines: list[Line] = []

    def add(self, value: Value, lead: Line, comma: str, depth: int) -> None:
        margin, inner = ("", "  " * depth), ("", "  " * (depth + 1))
        start: Line = [margin, *lead]
        for _ in range(_DEPTH):
            if isinstance(value, Variant) and value.payload is not BARE:
                start, value = [*start, ("code", f"`{visible(value.tag)} ")], value.payload
        if table := _table(value, self.width - len(inner[1]), _LINES - len(self.lines)):
            self.lines.append([*start, ("muted", _count(len(value), "row"))])
            self.lines += [[inner, *row] for row in table]
        elif flat := _flat(value, self.width - line_width(start) - len(comma)):
            self.lines.append([*start, *flat, ("", comma)])
        elif isinstance(value, bytes) and value and _is_text(value):
            self.lines.append([*start, ("muted", f"<{_count(len(value), 'byte')}>")])
            self.lines += [[inner, ("muted", "│ "), *line] for line in _text_lines(value, _INNER_LINES)]
        elif isinstance(value, (List, *MAPS)) and len(value) and depth < _DEPTH:
            self.lines.append([*start, ("", "[")])
            shown = (
                self._items(value, depth + 1) if isinstance(value, List) else self._fields(value, depth + 1)
            )
            if shown < len(value):
                self.lines.append([inner, _more(len(value) - shown, _part(value))])
            self.lines.append([margin, ("", "]" + comma)])
        else:
            self.lines.append([*start, *_brief(value), ("", comma)])

    def _fields(self, fields: Map, depth: int) -> int:
        for shown, key in enumerate(nsmallest(_LINES + 1, fields)):
            if len(self.lines) >= _LINES:
                return shown
            self.add(fields[key], [_key(key), ("", ": ")], ",", depth)
        return len(fields)

    def _items(self, items: List, depth: int) -> int:
        """Numbers and short strings share lines."""
        room = 0
        for shown, item in enumerate(items):
            is_small = not isinstance(item, (List, *MAPS))
            if is_small and (flat := _flat(item, room - 2)):
                self.lines[-1] += [("", " "), *flat, ("", ",")]
                room -= line_width(flat) + 2
                continue
            if len(self.lines) >= _LINES:
                return shown
            before = len(self.lines)
            self.add(item, [], ",", depth)
            is_shared = is_small and len(self.lines) == before + 1
            room = self.width - line_width(self.lines[-1]) if is_shared else 0
        return len(items)


def _flat(value: Value, room: int) -> Line | None:
    """The whole value on one line, if it fits."""
    line: Line = []
    for span in _spans(value):
        room -= layout.width(span[1])
        if room < 0:
            return None
        line.append(span)
    return line


def _spans(value: Value) -> Iterator[tuple[str, str]]:
    """Lazily, so that the cost and the depth are those of what is read, which is at most a line."""
    if isinstance(value, List) and len(value):
        for at, item in enumerate(value):
            yield "", ", " if at else "["
            yield from _spans(item)
        yield "", "]"
    elif isinstance(value, MAPS) and value:
        for at, key in enumerate(sorted(islice(value, _WIDEST))):  # With more keys, it fits on no line.
            yield from (("", ", " if at else "["), _key(key), ("", ": "))
            yield from _spans(value[key])
        yield "", "]"
    elif isinstance(value, Variant):
        yield "code", f"`{visible(value.tag)}"
        if value.payload is not BARE:
            yield "", " "
            yield from _spans(value.payload)
    else:
        yield from _brief(value)


def _brief(value: Value) -> Line:
    """A value that is not to be taken apart."""
    if isinstance(value, str):
        left = len(value) - _INNER_CHARACTERS
        return [("", quoted(value[:_INNER_CHARACTERS])), *([_more(left, "character")] if left > 0 else [])]
    if isinstance(value, bytes):
        size = _count(len(value), "byte")
        if not value:
            return [("muted", f"<{size}>")]
        if _is_text(value):
            return [("muted", f"<{size}: "), *_brief(_start(value)), ("muted", ">")]
        return [("muted", f"<{size}: {value[:8].hex(' ')}{' …' if value[8:] else ''}>")]
    if isinstance(value, (List, *MAPS)) and len(value):
        return [("muted", f"[… {_count(len(value), _part(value))}]")]
    if isinstance(value, Variant) and value.payload is not BARE:
        return [("code", f"`{visible(value.tag)} "), ("muted", "…")]
    if isinstance(value, HandleValue):  # By the number that the strip shows and `/tab` takes.
        return [("", f"<worker {value.worker.id}>")]
    return [("", visible(leaf_text(value)))]


def _text_lines(value: str | bytes, most: int) -> list[Line]:
    """The start of some text, and a count of the rest."""
    kept = value[: _CHARACTERS * most // _LINES]
    lines = lines_of([("", kept if isinstance(kept, str) else kept.decode(errors="backslashreplace"))])
    if len(lines) > most:
        breaks = value.count("\n", 0, -1) if isinstance(value, str) else value.count(b"\n", 0, -1)
        return [*lines[:most], [_more(breaks + 1 - most, "line")]]
    if len(kept) < len(value):
        lines.append([_more(len(value) - len(kept), "character" if isinstance(value, str) else "byte")])
    return lines


def _table(value: Value, room: int, most: int) -> list[Line] | None:
    """Two records or more with the same fields, of which those that are shown hold nothing nested."""
    if not isinstance(value, List) or len(value) < 2 or most < 2:
        return None
    rows = list(islice(value, most))
    if not all(
        isinstance(row, MAPS) and 0 < len(row) <= _WIDEST and row.keys() == rows[0].keys() for row in rows
    ):
        return None
    keys = sorted(rows[0], key=lambda key: (key != "name", key))
    columns = []
    for key in keys:
        if None in (cells := [_cell(key), *(_cell(row[key]) for row in rows)]):
            return None
        columns.append([*filter(None, cells)])
    widths = _shared([max(map(layout.width, column)) for column in columns], room)
    aligned = []
    for key, column, wide in zip(keys, columns, widths, strict=False):
        is_number = all(type(row[key]) in (int, float) for row in rows)
        aligned.append([padded(clipped(text, wide), wide, to_right=is_number) for text in column])
    heading, *body = (_GAP.join(texts).rstrip(" ") for texts in zip(*aligned, strict=True))
    lines: list[Line] = [[("strong", heading)], *([("", text)] for text in body)]
    if len(rows) < len(value):
        lines.append([_more(len(value) - len(rows), "row")])
    if hidden := keys[len(widths) :]:
        names = ", ".join(_key(key)[1] for key in hidden)
        lines.append([("muted", clipped(f"{_more(len(hidden), 'column')[1]}: {names}", room))])
    return lines


def _cell(value: Value) -> str | None:
    if isinstance(value, str):
        start = value[: _WIDEST + 1]
        is_plain = start and start.isprintable() and not (value[0].isspace() or value[-1].isspace())
        return start if is_plain else quoted(value[:_WIDEST])
    flat = _flat(value, _WIDEST // 4)
    return None if flat is None else unstyled(flat)


def _shared(wanted: list[int], room: int) -> list[int]:
    """Widths for as many columns as fit. The widest give way first."""
    while len(wanted) > 1 and _total(wanted, _NARROWEST_CELL) > room:
        wanted = wanted[:-1]
    cap = next((cap for cap in range(room, 0, -1) if _total(wanted, cap) <= room), 1)
    return [min(cells, cap) for cells in wanted]


def _total(wanted: list[int], cap: int) -> int:
    return sum(min(cells, cap) + len(_GAP) for cells in wanted) - len(_GAP)


def _start(data: bytes) -> str:
    return data[: 4 * _INNER_CHARACTERS].decode(errors="replace")


def _is_text(data: bytes) -> bool:
    """Judged by its start, whose last character may have been cut."""
    start = _start(data)
    return "\0" not in start and "\ufffd" not in start[:_INNER_CHARACTERS]


def _key(key: str) -> tuple[str, str]:
    return "path", clipped(label(key[:_WIDEST]), _WIDEST)


def _part(container: Value) -> str:
    return "item" if isinstance(container, List) else "field"


def _count(number: int, noun: str) -> str:
    return counted(number, noun, ",")


def _more(number: int, noun: str) -> tuple[str, str]:
    return "muted", "… " + _count(number, f"more {noun}")
