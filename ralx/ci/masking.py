"""Keeps the values of some environment variables out of text, bytes, streams and plain data.

Mask first, and cut or render afterwards. A secret that was already cut or escaped is still recognised.
"""

import base64
import codecs
import html
import json
import os
import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate
from typing import Any, TypeVar, cast
from urllib.parse import quote, quote_plus

from ralx.ci.results import Case
from ralx.syntax.source import Location
from ralx.ui.layout import visible
from ralx_workers import Variant

T = TypeVar("T")

STARS = "***"

_SHORTEST_PART = 4
"""A shorter piece of a secret, such as the `},` in a JSON key file, is too common to mask."""
_SHORTEST_BASE64 = 8
_HELD_MOST = 2**16
_STYLING = re.compile(r"(\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\)|[ -/]*[0-~]))")
_CUT = re.compile(r"…|\n\[output truncated: ")
"""What ralx puts where it has shortened a label, a message or a worker's output."""


class Mask:
    """Call it on anything, for a copy with `***` in place of each secret. It is false if it has none."""

    def __init__(self, names: Iterable[str] = (), *environs: Mapping[str, str]) -> None:
        values = {name: {env.get(name, "").strip() for env in environs or [os.environ]} for name in names}
        self.unset = [name for name, found in values.items() if not any(found)]
        """The variables that are empty or not set, as secrets are in a pull request from a fork."""
        secrets = {value for found in values.values() for value in found if value}
        lines = {line.strip() for secret in secrets for line in secret.splitlines()}
        parts = secrets | {line for line in lines if len(line) >= _SHORTEST_PART}
        self._forms = {form for part in parts for form in _spellings(part)}
        self._forms.update(form for secret in secrets for form in _base64(secret))
        self._shortest = min((_SHORTEST_PART, *map(len, self._forms)))
        self._pieces = {form[at : at + _SHORTEST_PART] for form in self._forms for at in range(len(form))}

    def __bool__(self) -> bool:
        return bool(self._forms)

    def __call__(self, value: T) -> T:
        """Takes str, bytes and plain data to any depth, and tuples of them such as cards and diagnostics."""
        if not self:
            return value
        done: list[Any] = []
        waiting: list[tuple[Any, int | None]] = [(value, None)]
        while waiting:
            item, first = waiting.pop()
            if first is not None:
                done[first:] = [self._rebuilt(item, done[first:])]
            elif (parts := _parts(item)) is not None:
                waiting += [(item, len(done)), *((part, None) for part in reversed(parts))]
            else:
                done.append(self._leaf(item))
        return cast(T, done[0])

    def tail(self, text: str) -> str:
        """Mask the end of a longer text. It may start in the middle of a secret."""
        return self("…" + text).removeprefix("…")

    def spans(self, text: str) -> list[tuple[int, int]]:
        """Where the secrets are, in order. Those that overlap are one."""
        if len(text) < self._shortest:
            return []
        found = [*self._whole(text), *self._cut_short(text)]
        # A highlighter may have coloured or linked part of a secret, and the reports drop such escapes.
        if "\x1b" in text:
            pieces = _STYLING.split(text)
            ends = list(accumulate(map(len, pieces[::2])))
            shifts = list(accumulate(map(len, pieces[1::2]), initial=0))
            for start, end in self._whole("".join(pieces[::2])):
                found.append(
                    (start + shifts[bisect_right(ends, start)], end + shifts[bisect_right(ends, end - 1)])
                )
        merged: list[tuple[int, int]] = []
        for start, end in sorted(found):
            if merged and start < merged[-1][1]:
                merged[-1] = merged[-1][0], max(end, merged[-1][1])
            else:
                merged.append((start, end))
        return merged

    def stable_length(self, text: str) -> int:
        """How much of the text is masked the same whatever follows it."""
        end = text.rfind("\n") + 1
        if len(text) - end > _HELD_MOST:
            end = max(end, len(text) - max(_HELD_MOST // 2, *map(len, self._forms)))
        for form in self._forms:
            if "\n" in form:
                end = min(end, len(text) - _overlap(text, form))
        return next((start for start, stop in self.spans(text) if start < end < stop), end)

    def _whole(self, text: str) -> Iterator[tuple[int, int]]:
        for form in self._forms:
            at = -1
            while (at := text.find(form, at + 1)) >= 0:
                yield at, at + len(form)

    def _cut_short(self, text: str) -> Iterator[tuple[int, int]]:
        for cut in _CUT.finditer(text):
            start, end = cut.span()
            beside = text[max(start - _SHORTEST_PART, 0) : start], text[end : end + _SHORTEST_PART]
            if self._pieces.isdisjoint(beside):
                continue
            for form in self._forms:
                if (size := _overlap(text[max(start - len(form), 0) : start], form)) >= _SHORTEST_PART:
                    yield start - size, start
                if (size := _overlap(form, text[end : end + len(form)])) >= _SHORTEST_PART:
                    yield end, end + size

    def _text(self, text: str) -> str:
        edges = [0, *(edge for span in self.spans(text) for edge in span), len(text)]
        return STARS.join(text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))

    def _leaf(self, item: object) -> object:
        match item:
            case str():
                return self._text(item)
            case bytes():
                return self._text(item.decode(errors="surrogateescape")).encode(errors="surrogateescape")
            case Location(script, line, col, width, str(text)):
                # The underline stays below what it marked, and covers all of a secret that it touched.
                start, end = col - 1, col - 1 + width
                for first, last in self.spans(text):
                    start, end = first if first < start < last else start, last if first < end < last else end
                start, end = len(self._text(text[:start])), len(self._text(text[:end]))
                return Location(self._text(script), line, start + 1, max(end - start, 1), self._text(text))
            case Location():
                return item._replace(script=self._text(item.script))
        return item

    def _rebuilt(self, item: Any, parts: list[Any]) -> object:
        match item:
            case Case():  # A secret such as `failed` must not change the verdict.
                return Case._make(parts)._replace(verdict=item.verdict)
            case tuple():
                return getattr(item, "_make", tuple)(parts)
        # In data, a number may be a secret too: a PIN, or an account.
        parts = [
            STARS if type(part) is int and abs(part) > 999 and str(part) in self._forms else part
            for part in parts
        ]
        match item:
            case Variant():
                return Variant(*parts)
            case dict():
                return dict(zip(parts[::2], parts[1::2], strict=True))
        return parts


class MaskedStream:
    """Masks bytes that come in pieces, by holding back an unfinished line or secret."""

    def __init__(self, mask: Mask) -> None:
        self._mask = mask
        self._decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
        self._held = ""

    def feed(self, data: bytes) -> bytes:
        if not self._mask:
            return data
        text = self._held + self._decoder.decode(data)
        end = self._mask.stable_length(text)
        self._held = text[end:]
        return self._mask(text[:end]).encode(errors="surrogateescape")

    def flush(self) -> bytes:
        """What was held back, once the stream has ended. Its writer may have died within a secret."""
        text, self._held = self._held + self._decoder.decode(b"", final=True), ""
        return self._mask(text + "…").removesuffix("…").encode(errors="surrogateescape")


def _parts(item: object) -> list[Any] | None:
    match item:
        case Location():
            return None
        case Variant():
            return [item.tag, item.payload]
        case dict():
            return [part for pair in item.items() for part in pair]
        case list() | tuple():
            return list(item)
    return None


def _overlap(left: str, right: str) -> int:
    """The length of the longest end of `left` that starts `right`."""
    at = max(len(left) - len(right), 0)
    while right and (at := left.find(right[0], at)) >= 0:
        if right.startswith(left[at:]):
            return len(left) - at
        at += 1
    return 0


def _spellings(secret: str) -> set[str]:
    """The secret as it is, and as ralx and the usual programs write it inside something else."""
    data = os.fsencode(secret)
    in_json = [json.dumps(secret, ensure_ascii=is_ascii)[1:-1] for is_ascii in (False, True)]
    in_xml = html.escape(secret)
    return {
        secret,
        data.decode(errors="replace"),
        secret.replace("\r\n", "\n"),
        secret.replace("\r\n", "\n").replace("\n", "\r\n"),
        visible(secret),
        re.sub(r'[\\"$!]', r"\\\g<0>", secret),
        repr(secret)[1:-1],
        repr(data)[2:-1],
        *(text.replace("/", slash) for text in in_json for slash in ("/", "\\/")),
        html.escape(secret, quote=False),
        *(in_xml.replace("&#x27;", apostrophe) for apostrophe in ("&#x27;", "&#39;", "&apos;", "'")),
        *(secret.replace("'", apostrophe) for apostrophe in ("'\\''", "'\"'\"'")),
        quote(data),
        quote(data, safe=""),
        quote_plus(data),
    }


def _base64(secret: str) -> Iterator[str]:
    """The base64 characters that depend only on the secret, for each offset (it may follow `user:`)."""
    data = os.fsencode(secret)
    for offset in range(3):
        encoded = base64.b64encode(bytes(offset) + data).decode()
        own = encoded[(offset * 8 + 5) // 6 : (offset + len(data)) * 8 // 6]
        if len(own) >= _SHORTEST_BASE64:
            yield own
