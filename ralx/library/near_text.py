"""Why `string-replace` found no match: the nearest text, and how it differs from what was asked for."""

import re
import unicodedata
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable
from difflib import SequenceMatcher
from heapq import nlargest

from ralx.runtime.values.text import counted
from ralx.syntax.quoting import escaped

_SEARCHED = 4_000_000
"""Characters of the text that are looked at. With the limits below, this bounds the time."""
_ANCHORS = 24
_PLACES = 50
_CANDIDATES = 12
_COMPARED = 400
_LINES_SHOWN = 6
_WIDTH = 160

_FOREIGN = "\u0430\u0435\u043e\u0440\u0441\u0445\u0443\u0456\u0410\u0415\u041e\u0420\u0421\u0425\u03bf"
"""Cyrillic and Greek letters that look like Latin ones."""
_PLAIN = str.maketrans(
    dict(zip(_FOREIGN, "aeopcxyiAEOPCXo", strict=True))
    | dict(
        zip("\u2018\u2019\u201c\u201d\u2010\u2011\u2013\u2014\u2212\xa0\u202f", "''\"\"-----  ", strict=True)
    )
    | dict.fromkeys("\ufeff\u200b\u200c\u200d\xad", "")
)


def explain(old: str, text: str, check: Callable[[], None]) -> str | None:
    searched = text[:_SEARCHED]
    lines, wanted = searched.split("\n"), old[:_SEARCHED].split("\n")
    first = _nearest(wanted, searched, lines, check)
    limit = (
        f"only the first {len(lines):,} lines were searched for similar text" if searched != text else None
    )
    if first is None:
        return limit or ("the text is empty" if not text else "nothing in the text is like it")
    found = lines[first : first + len(wanted)]
    row = next((row for row, line in enumerate(found) if not _fits(wanted, row, line)), None)
    if row is None:
        if not limit and wanted[len(found) :] == [""]:
            return f"it matches from line {first + 1}, but the text has no newline at its end, and yours has"
        return limit or f"it matches from line {first + 1}, but the text ends before it does"
    mine, theirs = wanted[row], found[row]
    column = max(_first_difference(mine, theirs) - _WIDTH // 2, 0) if len(theirs) > _WIDTH else 0
    top = max(row - _LINES_SHOWN // 2, 0)
    shown = [
        f"{first + at + 1:>5} | {_shown(line, column if at == row else 0)}"
        for at, line in enumerate(found[top : top + _LINES_SHOWN], top)
        if line or at + 1 < len(wanted)
    ]
    yours = _shown(mine, max(_shared_start(mine, theirs) - _WIDTH // 2, 0) if len(mine) > _WIDTH else 0)
    why = _difference(mine, theirs, has_end=row + 1 < len(wanted))
    head = f"the nearest text is at line {first + 1}; line {first + row + 1} {why}"
    return "\n".join([head, *shown, f"yours | {yours}", *([limit] if limit else [])])


def _fits(wanted: list[str], row: int, line: str) -> bool:
    """The first line may start, and the last may end, within a line of the text."""
    if len(wanted) == 1:
        return wanted[0] in line
    if row == 0:
        return line.endswith(wanted[0])
    return line.startswith(wanted[row]) if row + 1 == len(wanted) else line == wanted[row]


def _nearest(wanted: list[str], text: str, lines: list[str], check: Callable[[], None]) -> int | None:
    """Lines and words of `wanted` vote for where it starts, the rare ones most. The best few are compared."""
    anchors: dict[str, int] = {}
    for row, line in enumerate(wanted[:_COMPARED]):
        line = line[:_COMPARED].strip()
        words = re.findall(r"\w+", line)
        for anchor in (line, *words, *(half for word in words for half in (word[:4], word[-4:]))):
            anchors.setdefault(anchor, row)
    votes: Counter[int] = Counter()
    for anchor in nlargest(_ANCHORS, filter(None, anchors), key=len):
        check()
        rows: list[int] = []
        at = row = 0
        while len(rows) < _PLACES and (place := text.find(anchor, at)) >= 0:
            row += text.count("\n", at, place)
            rows.append(row)
            at = text.find("\n", place) + 1 or len(text)
            row += 1
        for row in rows:
            votes[max(row - anchors[anchor], 0)] += _PLACES * len(anchor) // len(rows)
    mine = _squeezed("".join(wanted[:_COMPARED])[: 4 * _COMPARED])[:_COMPARED]

    def likeness(first: int) -> tuple[float, int, int]:
        check()
        found = lines[first : first + min(len(wanted), _COMPARED)]
        start = max(_first_difference(wanted[0], found[0]) - _COMPARED, 0)
        theirs = _squeezed("".join(found)[start : start + 4 * _COMPARED])[: 2 * _COMPARED]
        blocks = SequenceMatcher(None, mine, theirs, autojunk=False).get_matching_blocks()
        shared = sum(block.size for block in blocks if block.size > 1 or len(mine) < 4)
        return shared / max(len(mine), 1), -abs(len(theirs) - len(mine)), -first

    best = max((likeness(first) for first, _ in votes.most_common(_CANDIDATES)), default=None)
    return -best[2] if best and best[0] >= 0.5 else None


def _shared_start(mine: str, theirs: str) -> int:
    """The length of the longest start of `mine` that is somewhere in `theirs`."""
    lengths = range(1, min(len(mine), _COMPARED) + 1)
    return bisect_left(lengths, True, key=lambda length: mine[:length] not in theirs)


def _first_difference(mine: str, theirs: str) -> int:
    """As a column of `theirs`."""
    length = _shared_start(mine, theirs)
    return theirs.find(mine[:length]) + length


def _plain(text: str) -> str:
    return text if text.isascii() else unicodedata.normalize("NFKC", text.translate(_PLAIN))


def _squeezed(text: str) -> str:
    return "".join(_plain(text).split())


def _difference(mine: str, theirs: str, *, has_end: bool) -> str:
    if theirs.endswith("\r") and has_end and not mine.endswith("\r"):
        return "ends in CRLF, and yours in LF: write each line end as `\\r\\n`, between double quotes"
    if mine.endswith("\r") and not theirs.endswith("\r"):
        return "ends in LF, and yours in CRLF"
    if "\ufeff" in mine + theirs and mine.strip("\ufeff") in theirs.strip("\ufeff"):
        return "differs by a byte-order mark (BOM, U+FEFF)"
    if bool(mine.strip()) != bool(theirs.strip()):
        return "is blank, and yours is not" if mine.strip() else "is not blank, and yours is"
    if _squeezed(mine) not in _squeezed(theirs):
        return "differs in upper and lower case" if mine.lower() in theirs.lower() else "differs"
    if odd := [
        f"{owner} has U+{ord(char):04X} ({unicodedata.name(char, 'unnamed').lower()})"
        for owner, one, other in (("it", theirs, mine), ("yours", mine, theirs))
        for char in sorted(set(one) - set(other))
        if not char.isascii() and (_plain(char) != char or unicodedata.combining(char))
    ]:
        return f"differs in a look-alike character: {odd[0]}"
    if mine.strip() in theirs:
        its, yours = _indent(theirs), _indent(mine)
        if mine.strip() and its != yours and theirs.lstrip().startswith(mine.lstrip()):
            return f"differs in indentation: it has {_blanks(its)}, and yours {_blanks(yours)}"
        if mine.strip() == theirs.strip() or theirs.rstrip().endswith(mine.strip()):
            ends = [_blanks(line[len(line.rstrip(" \t")) :]) for line in (theirs, mine)]
            if ends[0] != ends[1]:
                return f"differs in trailing spaces: it ends in {ends[0]}, and yours in {ends[1]}"
    if _squeezed(mine) != _squeezed(theirs) and mine in theirs:
        return "has more text than yours"
    return "differs in tabs and spaces" if ("\t" in mine) != ("\t" in theirs) else "differs in spaces"


def _indent(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]


def _blanks(run: str) -> str:
    counts = ((run.count("\t"), "tab"), (run.count(" "), "space"))
    return " and ".join(counted(count, noun) for count, noun in counts if count) or "none"


def _shown(line: str, start: int) -> str:
    """Only what cannot be seen is spelled out, so that the rest can be copied."""
    part = "".join(char if char.isprintable() else escaped(char) for char in line[start : start + _WIDTH])
    return "…" * (start > 0) + part + "…" * (len(line) > start + _WIDTH)
