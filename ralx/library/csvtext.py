"""CSV text to and from rows of maps. A file that would be misread is refused, with the cause."""

import csv
import io
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import Final, NamedTuple

from ralx.runtime.errors import Failure
from ralx.runtime.polling import polled
from ralx.runtime.values import Map
from ralx_workers import Cancellation

_SEPARATORS: Final = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "vertical bars"}
_QUOTED: Final = r'(?<![^,;\t|\r\n])"(?:[^"]++|"")*+"'
"""A quoted field, whichever the separator is."""
_HEADER: Final = rf"((?:[,; \t]*+[\r\n])*+)((?:{_QUOTED}|[^\r\n])*+)"
"""Any blank rows, and then the first that is not."""
_DIRECTIVE: Final = r'(?i)("?)sep=([^"\r\n])\1[,;\t]*(?:\r\n?|\n|\Z)'
_TITLE: Final = "if line {} is a title, drop the lines above the header, as with `tail -n +{}`"
_FEWEST_TITLED: Final = 3
"""How many rows, all split alike, show that the one name above them is a title."""


class _Row(NamedTuple):
    line: int
    fields: list[str]


def decode(text: str, scope: Cancellation) -> Iterator[dict[str, str]]:
    """Each row under the names in the header. A first line of `sep=X` names the separator."""
    directive = re.match(_DIRECTIVE, text)
    rows = _rows(text, directive[2] if directive else _separator(text, scope), scope, skip=bool(directive))
    if (header := next(rows, None)) is None:
        return
    if not header.fields[-1]:
        rows = _without_spare_columns([header, *rows], scope)
        header = next(rows)
    names = header.fields
    first = next(rows, None)
    _check_header(header, first)
    for line, fields in () if first is None else chain([first], rows):
        scope.check()
        if len(fields) > len(names):
            raise Failure(
                f"from-csv: line {line} has {len(fields)} fields, "
                f"but the header on line {header.line} has {len(names)}",
                hint=_TITLE.format(header.line, line)
                if len(names) == 1
                else "put double quotes around a field that holds the separator, or name the extra column",
            )
        yield dict(zip(names, fields + [""] * (len(names) - len(fields)), strict=True))


def encode(rows: Iterable[Map], scope: Cancellation) -> str:
    """A header of the first row's keys, then the rows. `decode` reads back exactly what was written."""
    lines: list[str] = []
    names: dict[str, None] = {}
    for index, row in enumerate(rows):
        scope.check()
        if not index:
            names = dict.fromkeys(sorted(row))
            lines.append(_header(list(names)))
        if extra := sorted(key for key in row if key not in names):
            raise Failure(
                f"to-csv: the row at index {index} has the key `{extra[0]}`, which the first row lacks",
                hint="the first row's keys are the columns, so give it every key, if only with ''",
            )
        lines.append(_line([row.get(name, "") for name in names]))
    return "".join(lines)


def _rows(text: str, separator: str, scope: Cancellation, *, skip: bool) -> Iterator[_Row]:
    """The rows that hold something. A spreadsheet saves an empty one as bare separators."""
    csv.field_size_limit(sys.maxsize)
    stream = io.TextIOWrapper(io.BytesIO(text.encode()), encoding="utf-8", newline="")
    if skip:
        stream.readline()
    taken: list[str] = []

    def lines() -> Iterator[str]:
        for line in stream:
            scope.check()
            taken.append(line)
            yield line

    reader = csv.reader(lines(), delimiter=separator, strict=True)
    start = 1 + skip
    try:
        for fields in reader:
            if not _is_blank("".join(taken), separator):
                yield _Row(start, fields)
            taken.clear()
            start = reader.line_num + 1 + skip
    except csv.Error as error:
        hint = 'a quoted field ends with ", and a quote inside it is written twice: ""'
        if "end of data" in str(error):
            raise Failure(f"from-csv: line {start}: a quote is never closed", hint=hint) from None
        line = reader.line_num + skip
        opened = f"; is a quote on line {start} left open?" if start < line else ""
        raise Failure(f"from-csv: line {line}: text follows a closing quote{opened}", hint=hint) from None


def _without_spare_columns(table: list[_Row], scope: Cancellation) -> Iterator[_Row]:
    """Drop the last columns while they have neither a name nor a value, as separators at line ends make."""
    width = len(table[0].fields)
    filled = (at + 1 for row in polled(table, scope) for at, field in enumerate(row.fields) if field)
    used = max(filled, default=1)
    return iter(table) if used >= width else (_Row(line, fields[:used]) for line, fields in table)


def _check_header(header: _Row, first: _Row | None) -> None:
    line, names = header
    if first and len(names) > 1 and names[0] and not any(names[1:]) and any(first.fields[1:]):
        raise Failure(
            f"from-csv: line {line} looks like a title, not a header: only its first field has text",
            hint=_TITLE.format(line, first.line),
        )
    for name, count in Counter(names).items():
        if count > 1:
            problem = f"the column `{name}` {count} times" if name else f"{count} columns with no name"
            raise Failure(
                f"from-csv: duplicate header: line {line} has {problem}",
                hint="give each column a name of its own, or remove it",
            )


def _is_blank(line: str, separator: str) -> bool:
    return not line.strip(separator + " \t\r\n")


def _candidates(header: str) -> list[str]:
    """What may separate a header's fields, the most frequent first: commas, unless another is as frequent."""
    count = re.sub(_QUOTED, "", header).count
    found = sorted(filter(count, _SEPARATORS), key=count, reverse=True)
    return found if any(count(other) >= count(",") for other in found if other != ",") else [","]


def _separator(text: str, scope: Cancellation) -> str:
    """The separator that the header shows, if the rows leave no doubt of it."""
    start = re.match(_HEADER, text)
    assert start is not None
    best, *others = candidates = _candidates(start[2])
    line = len(start[1].splitlines()) + 1
    if candidates == [","]:
        if "," not in start[2]:
            _refuse_title(text[start.end() :], line, scope)
        return ","
    fitting = [separator for separator in candidates if _fits(text, separator, scope, every_row=bool(others))]
    if len(fitting) == 1 and fitting != ["|"]:
        return fitting[0]
    if best == ",":
        return best
    if others:
        problem = f"could be separated by {' or '.join(_SEPARATORS[each] for each in candidates)}"
    else:
        problem = f"is separated by {_SEPARATORS[best]}, " + ("not commas" if fitting else "but no row is")
    written = best.replace("\t", "\\t")
    raise Failure(
        f"from-csv: line {line} {problem}",
        hint=f'name the separator in a first line: !{{ echo "sep={written}"; cat FILE }} | from-csv',
    )


def _refuse_title(body: str, line: int, scope: Cancellation) -> None:
    """One name, a blank row, and then rows that another separator splits evenly: a title, and no column."""
    if not re.match(r"(?:\r\n?+|\n)[;\t ]*[\r\n]", body):
        return
    for separator in ";\t":
        if body.count(separator) >= _FEWEST_TITLED and _is_table(body, separator, scope):
            raise Failure(
                f"from-csv: line {line} looks like a title, above rows separated by {_SEPARATORS[separator]}",
                hint=_TITLE.format(line, line + 1) + "; if it names the only column, put `sep=,` above it",
            )


def _is_table(text: str, separator: str, scope: Cancellation) -> bool:
    with suppress(Failure):
        widths = Counter(len(row.fields) for row in _rows(text, separator, scope, skip=False))
        return len(widths) == 1 and 1 not in widths and widths.total() >= _FEWEST_TITLED
    return False


def _fits(text: str, separator: str, scope: Cancellation, *, every_row: bool) -> bool:
    """Whether every row is as wide as the header, or else whether any row is split at all."""
    widths = (len(row.fields) for row in _rows(text, separator, scope, skip=False))
    if not every_row:
        next(widths, None)
        return next(widths, 2) > 1 or any(width > 1 for width in widths)
    try:
        return len(set(widths)) == 1
    except Failure:
        return False


def _header(names: Sequence[str]) -> str:
    """A first line that cannot be taken for a `sep=` line, a byte order mark or another dialect."""
    line = _line(names)
    if re.match(_DIRECTIVE, line):
        return "sep=,\n" + line
    if _candidates(line) != [","] or _is_blank(line, ",;") or line.startswith("\ufeff"):
        return ",".join(map(_quoted, names)) + "\n"
    return line


def _line(fields: Sequence[str]) -> str:
    special = '[",\r\n]' if len(fields) > 1 else '[",;\t\r\n]'
    cells = [_quoted(field) if re.search(special, field) else field for field in fields] or [""]
    if _is_blank(",".join(cells), ","):
        cells[0] = _quoted(cells[0])
    return ",".join(cells) + "\n"


def _quoted(field: str) -> str:
    return '"' + field.replace('"', '""') + '"'
