"""JSON text to and from ral values. This is the project's one JSON writer."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import accumulate, chain, repeat
from typing import Any, Final, NoReturn

from ralx.runtime.environment import is_text
from ralx.runtime.errors import Failure
from ralx.runtime.polling import CHARACTERS, ITEMS, in_order, polled
from ralx.runtime.values import BARE, MAX_INT, MIN_INT, BigNumber, List, Value, Variant, describe
from ralx.runtime.values.text import float_text, leaf_text
from ralx_workers import Cancellation

MAX_DEPTH: Final = 128
"""How deeply a document that is read may nest. Writing has no limit."""

_UNSTRUCTURAL: Final = bytes(range(256)).translate(None, b'"[]{}')
_STEPS: Final = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")


class _Unacceptable(Exception):
    """Python's parser would take this JSON, but ral does not."""


def encode(value: Value, scope: Cancellation, *, lossy: bool = False, indent: int | None = None) -> str:
    """A ral value, or plain data, as JSON with sorted keys and no final newline.

    `lossy` writes bytes, blocks and handles in their text form, where otherwise bytes are arrays of
    numbers and the other two fail.
    """
    from json.encoder import encode_basestring as quoted

    colon = ":" if indent is None else ": "
    done: list[str] = []
    pieces: list[str] = []
    # Each open container has its remaining items, with the text that goes before each, and its closer.
    stack: list[tuple[Iterator[tuple[str, Value]], str]] = [(iter([("", value)]), "")]
    while stack:
        for lead, item in stack[-1][0]:
            if len(pieces) > ITEMS:
                scope.check()
                done.append("".join(pieces))
                pieces.clear()
            pieces.append(lead)
            if isinstance(item, str):
                pieces.append(quoted(item))
            elif item is None or isinstance(item, (int, float)):
                pieces.append(_scalar(item))
            elif isinstance(item, (List, list)) or (isinstance(item, bytes) and not lossy):
                leads, end = _layout(indent, len(stack), len(item))
                pieces.append("[")
                stack.append((zip(leads, item, strict=False), end + "]"))
                break
            elif isinstance(item, (Mapping, Variant)):
                fields = variant_fields(item) if isinstance(item, Variant) else item
                leads, end = _layout(indent, len(stack), len(fields))
                keys = polled(in_order(fields, scope), scope)
                members = [(next(leads) + quoted(key) + colon, fields[key]) for key in keys]
                pieces.append("{")
                stack.append((iter(members), end + "}"))
                break
            elif isinstance(item, BigNumber):
                pieces.append(item.numeral)
            elif lossy:
                pieces.append(quoted(leaf_text(item)))
            else:
                raise Failure(f"{describe(item)} has no JSON form")
        else:
            pieces.append(stack.pop()[1])
    return "".join(done + pieces)


def decode(text: str, who: str, scope: Cancellation, *, line: int | None = None) -> Value:
    """The value of one JSON document. `line` is its place in the input, if it is one line of many."""
    import json

    where = f"{who}: line {line}" if line else who
    try:
        _refuse_deep_nesting(text, scope)
        hooks: dict[str, Any] = {"parse_int": _integer, "parse_float": _float}
        if len(text) > CHARACTERS:
            # The parser holds the GIL except in its hooks, of which it has none for arrays or strings.
            hooks["object_hook"] = lambda fields: fields
            hooks = {name: partial(_after_check, scope, hook) for name, hook in hooks.items()}
        document = json.loads(text, parse_constant=_constant, **hooks)
        return _adopt(document, "\\ud" in text or "\\uD" in text, scope)
    except json.JSONDecodeError as error:
        if not text.strip():
            raise Failure(f"{where}: the input is empty, and so is not JSON") from None
        problem = error.msg[0].lower() + error.msg[1:].removesuffix(" at").removesuffix(" starting")
        raise Failure(
            f"{who}: line {line or error.lineno}, column {error.colno}: invalid JSON: {problem}",
            hint=_advice(text, error.pos, problem, bool(line)),
        ) from None
    except _Unacceptable as error:
        raise Failure(f"{where}: {error}") from None


def _scalar(item: int | float | None) -> str:
    if item is None or isinstance(item, bool):
        return {None: "null", True: "true", False: "false"}[item]
    if isinstance(item, int):
        return str(int(item))
    # ral has no NaN or infinity, but plain data from Python may.
    return float_text(float(item)) if math.isfinite(item) else "null"


def variant_fields(variant: Variant) -> dict[str, Value]:
    return {"tag": variant.tag} | ({} if variant.payload is BARE else {"payload": variant.payload})


def _layout(indent: int | None, depth: int, size: int) -> tuple[Iterator[str], str]:
    """What goes before each item of a container, and before its closing bracket."""
    if indent is None or not size:
        return chain([""], repeat(",")), ""
    margin = "\n" + " " * indent * depth
    return chain([margin], repeat("," + margin)), margin[: len(margin) - indent]


def _refuse_deep_nesting(text: str, scope: Cancellation) -> None:
    """Measure first, since `json` recurses on the C stack for as long as the recursion limit lets it."""
    if text.count("[") + text.count("{") <= MAX_DEPTH:
        return
    marks = text.encode().replace(b"\\\\", b"").replace(b'\\"', b"").translate(_STEPS, _UNSTRUCTURAL)
    scope.check()
    steps = b"".join(marks.replace(b'""', b"").split(b'"')[::2])
    if MAX_DEPTH + 1 in accumulate(polled(memoryview(steps).cast("b"), scope)):
        raise _Unacceptable(f"the JSON is nested too deeply: the limit is {MAX_DEPTH} levels")


def _after_check(scope: Cancellation, hook: Callable[[Any], Value], parsed: Any) -> Value:
    scope.check()
    return hook(parsed)


def _integer(numeral: str) -> int | float | BigNumber:
    """As in ral, an integer of more than 64 bits is a Float. One of 64 is likely an id, and stays exact."""
    if len(numeral) <= 20 and MIN_INT <= (number := int(numeral)) < 2**64:
        return number if number <= MAX_INT else BigNumber(numeral)
    return _float(numeral)


def _float(numeral: str) -> float | BigNumber:
    return BigNumber(numeral) if math.isinf(number := float(numeral)) else number


def _constant(word: str) -> NoReturn:
    raise _Unacceptable(f"{word} is not a JSON number")


def _adopt(document: Any, check_text: bool, scope: Cancellation) -> Value:
    """Wrap each of the parser's lists, in place."""
    root = [document]
    pending: list[Any] = [root]
    while pending:
        container = pending.pop()
        for key, item in container.items() if type(container) is dict else enumerate(container):
            scope.check()
            if type(item) is dict:
                pending.append(item)
            elif type(item) is list:
                pending.append(item)
                container[key] = List(item)
            if check_text and not all(is_text(part) for part in (key, item) if type(part) is str):
                raise _Unacceptable(
                    "a JSON string has half of a surrogate pair (\\ud800 to \\udfff) on its own"
                )
    return root[0]


def _advice(text: str, position: int, problem: str, one_line: bool) -> str | None:
    found = text[position : position + 1]
    if found in ("/", "#"):
        return "JSON has no comments"
    if text.startswith("```", position):
        return "this is a Markdown code fence: remove it, and the one that closes it"
    if found == "<":
        return "this looks like HTML or XML"
    if found == "'":
        return "JSON strings take double quotes"
    if "trailing comma" in problem or (found in ("]", "}") and text[:position].rstrip().endswith(",")):
        return "JSON allows no comma after the last item"
    if problem == "extra data" and not one_line:
        return "for one document on each line, use `from-jsonl`"
    if not found:
        return "for a document of many lines, use `from-json`" if one_line else "the input stops too early"
    return None
