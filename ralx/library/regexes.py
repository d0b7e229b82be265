"""Regular expressions, in the dialect of Rust's `regex` crate."""

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from ralx.library.limits import MAX_CHARACTERS
from ralx.library.registry import builtin
from ralx.library.strings import excerpt
from ralx.runtime.context import Context
from ralx.runtime.errors import Failure
from ralx.runtime.polling import decoded, encoded, polled
from ralx.runtime.values import List

if TYPE_CHECKING:
    from array import array

    from ralx.library.regex_engine import Regex


class Template(NamedTuple):
    """A replacement, read for one pattern."""

    written: str
    parts: list[bytes | int]
    """Literal text, or where a group's start is among the positions of one match."""
    groups: list[int]


@builtin("re-match", "String -> String -> Bool", "Whether a pattern matches anywhere in the text.")
def re_match(cx: Context, pattern: str, text: str) -> bool:
    return bool(_regex(cx, pattern, "re-match").find(encoded(text, cx.scope), cx.scope, most=1))


@builtin("re-find-match", "String -> String -> String", "The first match; fails if there is none.")
def re_find_match(cx: Context, pattern: str, text: str) -> str:
    data = encoded(text, cx.scope)
    if not (cuts := _regex(cx, pattern, "re-find-match").find(data, cx.scope, most=1)):
        raise Failure(f"re-find-match: no match for {excerpt(pattern)}", hint="test with `re-match` first")
    return decoded(data[cuts[0] : cuts[1]], cx.scope)


@builtin("re-find-matches", "String -> String -> [String]", "Every match, whole, whatever groups it has.")
def re_find_matches(cx: Context, pattern: str, text: str) -> List:
    data = encoded(text, cx.scope)
    return _pieces(cx, data, _regex(cx, pattern, "re-find-matches").find(data, cx.scope))


@builtin("re-split", "String -> String -> [String]", "The pieces between the matches, empty ones included.")
def re_split(cx: Context, pattern: str, text: str) -> List:
    data = encoded(text, cx.scope)
    cuts = _regex(cx, pattern, "re-split").find(data, cx.scope)
    cuts.insert(0, 0)
    cuts.append(len(data))
    return _pieces(cx, data, cuts)


@builtin(
    "re-replace",
    "String -> String -> String -> String",
    "Replace a match, of which there must be exactly one; `$1` and `${name}` insert groups.",
)
def re_replace(cx: Context, pattern: str, replacement: str, text: str) -> str:
    return _replace(cx, pattern, replacement, text, "re-replace", only_one=True)


@builtin(
    "re-replace-all",
    "String -> String -> String -> String",
    "Replace every match; `$1` and `${name}` insert groups.",
)
def re_replace_all(cx: Context, pattern: str, replacement: str, text: str) -> str:
    return _replace(cx, pattern, replacement, text, "re-replace-all", only_one=False)


def _regex(cx: Context, pattern: str, who: str) -> "Regex":
    import ralx.library.regex_engine as engine

    return engine.parsed(pattern, who, cx.scope)


def _pieces(cx: Context, data: bytes, cuts: "array[int]") -> List:
    each = iter(polled(cuts, cx.scope))
    return List([decoded(data[start : next(each)], cx.scope) for start in each])


def _replace(cx: Context, pattern: str, replacement: str, text: str, who: str, *, only_one: bool) -> str:
    regex, data = _regex(cx, pattern, who), encoded(text, cx.scope)
    if (template := regex.last_template) is None or template.written != replacement:
        template = regex.last_template = _template(cx, regex, replacement)
    cuts = regex.find(data, cx.scope, groups=template.groups, most=2 if only_one else None)
    width = 2 + 2 * len(template.groups)
    if only_one and not cuts:
        raise Failure(f"{who}: no match for {excerpt(pattern)}")
    if only_one and len(cuts) > width:
        raise Failure(
            f"{who}: {excerpt(pattern)} matches more than once",
            hint="narrow the pattern, or use `re-replace-all`",
        )
    result, done, limit = bytearray(), 0, len(data) + MAX_CHARACTERS
    for at in polled(range(0, len(cuts), width), cx.scope):
        result += data[done : cuts[at]]
        for part in template.parts:
            result += data[cuts[at + part] : cuts[at + part + 1]] if isinstance(part, int) else part
            if len(result) > limit or cx.scope.cause:
                cx.scope.check()
                raise Failure(f"{who}: the result is too large: it may grow by {MAX_CHARACTERS:,} bytes")
        done = cuts[at + 1]
    result += data[done:]
    return decoded(result, cx.scope)


def _template(cx: Context, regex: "Regex", replacement: str) -> Template:
    places = {0: 0}
    parts = [
        places.setdefault(part, 2 * len(places)) if isinstance(part, int) else part
        for part in _parts(cx, regex, replacement)
        if part != b""
    ]
    return Template(replacement, parts, list(places)[1:])


def _parts(cx: Context, regex: "Regex", replacement: str) -> Iterable[bytes | int]:
    """A replacement as literal text and group numbers. A group that the pattern lacks inserts nothing."""
    done, last_brace = 0, replacement.rfind("}")
    while (at := replacement.find("$", done)) >= 0:
        cx.scope.check()
        yield encoded(replacement[done:at], cx.scope)
        # Looking for the end of each `${` that has none would take quadratic time.
        reference = re.compile(
            r"\$(?:(\w+)|\{([^}]*)\}|\$?)" if at < last_brace else r"\$(?:(\w+)|\$?)", re.ASCII
        )
        found = reference.match(replacement, at)
        assert found is not None
        done = found.end()
        if found.lastindex is None:
            yield b"$"
            continue
        name = found[found.lastindex]
        number = int(name) if re.fullmatch("[0-9]{1,18}", name) else regex.names.get(name)
        if number is not None and number <= regex.groups:
            yield number
    yield encoded(replacement[done:], cx.scope)
