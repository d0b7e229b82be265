"""A diagnostic as lines: its message, the source with the place underlined, and its hint."""

from ralx.syntax.diagnostics import Diagnostic
from ralx.syntax.source import Location
from ralx.ui.layout import UNBOUNDED, Line, clipped, lines_of, quoted, visible, width

_LONGEST_EXCERPT = 200
_SHORTEST_EXCERPT = 12


def diagnostic_lines(
    diagnostic: Diagnostic, *, is_warning: bool = False, columns: int = UNBOUNDED
) -> list[Line]:
    role, word = ("warn", "warning") if is_warning else ("bad", "error")
    lines = _hanging((role, f"{word}[{diagnostic.code}]: "), ("strong", diagnostic.message))
    if diagnostic.location is not None:
        lines += _excerpt(diagnostic.location, role, "^", "", columns)
    for location, label in diagnostic.related:
        lines += _excerpt(location, "path", "-", label, columns)
    lines += quoted(diagnostic.output)
    return lines + hint_lines(diagnostic.hint)


def hint_lines(hint: str | None) -> list[Line]:
    return _hanging(("ok", "  hint: "), ("", hint)) if hint else []


def _hanging(lead: tuple[str, str], text: tuple[str, str]) -> list[Line]:
    first, *others = lines_of([text])
    return [[lead, *first], *[[("", " " * len(lead[1])), *other] for other in others]]


def _excerpt(location: Location, role: str, stroke: str, label: str, columns: int) -> list[Line]:
    gutter = " " * len(str(location.line))
    lines: list[Line] = [
        [("muted", f" {gutter}--> "), ("path", f"{visible(location.script)}:{location.line}:{location.col}")]
    ]
    if location.text is None:
        return lines
    # A source line that wrapped would part from its underline, so it is cut to fit.
    room = max(min(columns - len(f" {gutter} | "), _LONGEST_EXCERPT), _SHORTEST_EXCERPT)
    start, end = location.col - 1, location.col - 1 + location.width
    before = _shown(location.text[max(start - room, 0) : start])
    marked = _shown(location.text[start : min(end, start + room)])
    after = _shown(location.text[end : end + room])
    if width(before + marked + after) >= room:
        marked = clipped(marked, room * 2 // 3)
        spare = room - 1 - width(marked)
        before = clipped(before[::-1], max(spare - width(after), spare // 2))[::-1]
        after = clipped(after, spare - width(before))
    underline = " " * width(before) + stroke * max(1, width(marked))
    return [
        *lines,
        [("muted", f" {location.line} | "), ("", before + marked + after)],
        [("muted", f" {gutter} | "), (role, f"{underline} {visible(label)}".rstrip())],
    ]


def _shown(text: str) -> str:
    return visible(text.replace("\t", "    "))
