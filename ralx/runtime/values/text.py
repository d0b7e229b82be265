"""The text conversion that `echo`, `str` and interpolation share, and how messages give counts and lists."""

from collections.abc import Sequence
from types import FunctionType

from ralx.runtime.values import BARE, MAPS, BigNumber, HandleValue, List, Native, Partial, Value, Variant
from ralx.syntax.words import float_text as float_text


def to_text(value: Value) -> str:
    """The text form of any value, to any depth."""
    if type(value) is str:
        return value
    if type(value) is int:
        return str(value)
    pieces = []
    # Punctuation goes on the stack as strings, which are their own text form.
    stack = [value]
    while stack:
        value = stack.pop()
        kind = type(value)
        if kind is str:
            pieces.append(value)
        elif kind is List and len(value):
            stack.append("]")
            for item in reversed(list(value)):
                stack += item, ", "
            stack[-1] = "["
        elif kind in MAPS and value:
            stack.append("]")
            for key in sorted(value, reverse=True):
                stack += value[key], key + ": ", ", "
            stack[-1] = "["
        elif kind is Variant:
            stack += ["`" + value.tag] if value.payload is BARE else [value.payload, f"`{value.tag} "]
        else:
            pieces.append(str(value) if kind is int else _leaf(value))
    return "".join(pieces)


def to_bytes(text: str) -> bytes:
    """UTF-8. A file's name may hold other bytes, which Python keeps as surrogates: they come back here."""
    return text.encode("utf-8", "surrogateescape")


def counted(count: int, noun: str, number_format: str = "") -> str:
    return f"{count:{number_format}} {noun}{'' if count == 1 else 's'}"


def first_few(items: Sequence[str], most: int) -> str:
    return ", ".join(items[:most]) + (f" and {len(items) - most} more" if len(items) > most else "")


def block_doc(params: list[str], opening: str) -> str:
    """What a generated function's docstring holds: its parameters as written, and the start of its text."""
    return "|".join(params) + "\n" + opening


def block_opening(block: Value) -> str:
    """The start of a block's text, which labels a worker that has no other label."""
    if isinstance(block, Partial):
        block = block.function
    return block.name if isinstance(block, Native) else str(block.__doc__).partition("\n")[2]


def _leaf(value: Value) -> str:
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
        case List():
            return "[]"
        case HandleValue():
            return f"<handle:{value.title}>"
        case Partial():
            return _block(value.function, len(value.args))
        case FunctionType() | Native():
            return _block(value, 0)
    return "[:]"


def _block(block: FunctionType | Native, given: int) -> str:
    if isinstance(block, Native):
        return f"<native {block.name} +{given}>" if given else f"<native {block.name}>"
    params = " ".join(str(block.__doc__).partition("\n")[0].split("|")[given:])
    return f"<|{params}| block>" if params else "<block>"
