"""The text conversion that `echo`, `str` and interpolation share, and how messages give counts and lists."""

from collections.abc import Iterator, Sequence
from itertools import chain, repeat
from types import FunctionType

from ralx.checker.signatures import AS_WRITTEN
from ralx.runtime.polling import ITEMS, in_order
from ralx.runtime.values import BARE, MAPS, BigNumber, HandleValue, List, Native, Partial, Value, Variant
from ralx.syntax.words import float_text as float_text
from ralx_workers import Cancellation


def to_text(value: Value, scope: Cancellation, most: int = 0) -> str:
    """The text form of any value, to any depth. With `most`, it may stop after that many characters."""
    if type(value) is str:
        return value
    if type(value) is int:
        return str(value)
    done: list[str] = []
    pieces: list[str] = []
    flush_at = 2 * most or ITEMS
    # Each open container has its remaining items, with the text that goes before each, and its closer.
    stack: list[tuple[Iterator[tuple[str, Value]], str]] = [(iter([("", value)]), "")]
    while stack:
        for lead, item in stack[-1][0]:
            if len(pieces) > flush_at:
                scope.check()
                if most:
                    return "".join(piece[:most] for piece in pieces) + "…"
                done.append("".join(pieces))
                pieces.clear()
            pieces.append(lead)
            kind = type(item)
            if kind is str or kind is int:
                pieces.append(str(item))
            elif kind is List and len(item):
                stack.append((zip(chain("[", repeat(", ")), item, strict=False), "]"))
                break
            elif kind in MAPS and item:
                keys = in_order(item, scope)
                leads = map("{}{}: ".format, chain("[", repeat(", ")), keys)
                stack.append((zip(leads, map(item.__getitem__, keys), strict=True), "]"))
                break
            elif kind is Variant and item.payload is not BARE:
                stack.append((iter([(f"`{item.tag} ", item.payload)]), ""))
                break
            else:
                pieces.append(leaf_text(item))
        else:
            pieces.append(stack.pop()[1])
    return "".join(done + pieces)


def to_bytes(text: str) -> bytes:
    """UTF-8. A file's name may hold other bytes, which Python keeps as surrogates: they come back here."""
    return text.encode("utf-8", "surrogateescape")


def counted(count: int, noun: str, number_format: str = "") -> str:
    return f"{count:{number_format}} {noun}{'' if count == 1 else 's'}"


def first_few(items: Sequence[str], most: int, total: int | None = None) -> str:
    """Give the `total` if these are only the first of the items."""
    more = (total or len(items)) - most
    return ", ".join(items[:most]) + (f" and {more} more" if more > 0 else "")


def block_doc(params: list[str], opening: str) -> str:
    """What a generated function's docstring holds: its parameters as written, and the start of its text."""
    return "|".join(params) + "\n" + opening


def block_opening(block: Value) -> str:
    """The start of a block's text, which labels a worker that has no other label."""
    if isinstance(block, Partial):
        block = block.function
    return block.name if isinstance(block, Native) else str(block.__doc__).partition("\n")[2]


def leaf_text(value: Value) -> str:
    """The text form of a value that holds no other, and so takes no time."""
    if type(value) is str or type(value) is int:
        return str(value)
    match value:
        case None:
            return "()"
        case bool():
            return "true" if value else "false"
        case float():
            return float_text(value)
        case bytes():
            return value.decode(errors="replace")
        case BigNumber():
            return value.numeral
        case List() if not value:
            return "[]"
        case Variant() if value.payload is BARE:
            return "`" + value.tag
        case HandleValue():
            return f"<handle:{value.title}>"
        case Partial():
            return _block(value.function, len(value.args))
        case FunctionType() | Native():
            return _block(value, 0)
    assert isinstance(value, MAPS) and not value, "a value with parts needs `to_text`"
    return "[:]"


def _block(block: FunctionType | Native, given: int) -> str:
    if isinstance(block, Native):
        name = AS_WRITTEN.get(block.name, block.name)
        return f"<native {name} +{given}>" if given else f"<native {name}>"
    params = " ".join(str(block.__doc__).partition("\n")[0].split("|")[given:])
    return f"<|{params}| block>" if params else "<block>"
