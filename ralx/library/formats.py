"""JSON and CSV. What is decoded from JSON is checked, there and then, against the script's uses of it."""

import re
from heapq import nsmallest
from typing import Any

from ralx.library import jsontext
from ralx.library.reading import document, refuse_terminal
from ralx.library.registry import builtin, decoder
from ralx.library.strings import all_lines, excerpt
from ralx.runtime.context import Context
from ralx.runtime.errors import Failure
from ralx.runtime.polling import joined, polled
from ralx.runtime.values import List, Value, describe
from ralx.runtime.values.type_check import check_value
from ralx.syntax.words import first_surrogate

_KEYS_SHOWN = 20


@decoder("from-json", "a", "Decode one JSON document; `null` is `()`.")
def from_json(cx: Context, *, site: Any) -> Value:
    return _checked(cx, site, jsontext.decode(document(cx, "from-json"), "from-json", cx.scope), "from-json")


@decoder("from-json-at", "[String] -> a", "Decode JSON, and follow a list of keys and indexes into it.")
def from_json_at(cx: Context, tokens: List, *, site: Any) -> Value:
    value = jsontext.decode(document(cx, "from-json-at"), "from-json-at", cx.scope)
    pointer = ""
    for token in tokens:
        value = _step(value, token, pointer)
        pointer += "/" + token.replace("~", "~0").replace("/", "~1")
    return _checked(cx, site, value, f"from-json-at: under `{pointer}`" if pointer else "from-json-at")


@decoder("from-jsonl", "[a]", "Decode each line that is not blank as JSON.")
def from_jsonl(cx: Context, *, site: Any) -> Value:
    refuse_terminal(cx, "from-jsonl")
    values = []
    for number, line in enumerate(all_lines(cx, document(cx, "from-jsonl")), 1):
        cx.scope.check()
        if line.strip(" \t\r"):
            values.append(jsontext.decode(line, "from-jsonl", cx.scope, line=number))
    return _checked(cx, site, List(values), "from-jsonl")


@decoder("from-csv", "[Map String]", "Decode CSV: one map a row, keyed by the header.")
def from_csv(cx: Context) -> List:
    from ralx.library import csvtext

    return List(list(csvtext.decode(document(cx, "from-csv"), cx.scope)))


@builtin("to-json", "d -> Command", "Write compact JSON with sorted keys, and no newline.")
def to_json(cx: Context, value: Value) -> None:
    cx.write_text(_encoded(cx, value, "to-json"))


@builtin("to-jsonl", "[d] -> Command", "Write each item as one line of JSON.")
def to_jsonl(cx: Context, items: List) -> None:
    lines = [
        _encoded(cx, item, f"to-jsonl: index {index}") + "\n"
        for index, item in enumerate(polled(items, cx.scope))
    ]
    cx.write_text(joined("", lines, cx.scope))


@builtin("to-csv", "[Map String] -> Command", "Write CSV, whose columns are the first row's keys, sorted.")
def to_csv(cx: Context, rows: List) -> None:
    from ralx.library import csvtext

    cx.write_text(csvtext.encode(rows, cx.scope))


def _checked(cx: Context, site: Any, value: Value, who: str) -> Value:
    check_value(site, value, cx.scope, who)
    return value


def _encoded(cx: Context, value: Value, who: str) -> str:
    try:
        text = jsontext.encode(value, cx.scope)
    except Failure as failure:
        raise Failure(f"{who}: {failure.message}") from None
    if (at := first_surrogate(text)) is not None:
        name = text[text.rfind('"', 0, at) + 1 : text.find('"', at)]
        raise Failure(
            f"{who}: the name {excerpt(name)} is not valid UTF-8, so it has no JSON form",
            hint="rename the file, or write its name as bytes, with `!{to-string $name | from-bytes}`",
        )
    return text


def _step(value: Value, token: str, pointer: str) -> Value:
    """Follow one token of an RFC 6901 pointer, from the value at `pointer`."""
    place = f"at `{pointer}`" if pointer else "at the root"
    if isinstance(value, dict):
        if token in value:
            return value[token]
        keys = ", ".join(nsmallest(_KEYS_SHOWN, value)) + (", …" if len(value) > _KEYS_SHOWN else "")
        problem = f"the object {place} has no key {excerpt(token)}; " + (
            f"its keys are {keys}" if value else "it is empty"
        )
    elif isinstance(value, List):
        if re.fullmatch("0|[1-9][0-9]{0,17}", token) and int(token) < len(value):
            return value[int(token)]
        problem = f"the array {place} has no index {excerpt(token)}; its length is {len(value)}"
    else:
        problem = f"the value {place} is {describe(value)}, which has no {excerpt(token)} inside it"
    raise Failure(f"from-json-at: {problem}")
