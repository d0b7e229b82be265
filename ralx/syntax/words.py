"""What an unquoted word is: where it ends, and whether it is a name, a numeral or text."""

import re
from functools import cache
from typing import Literal, TypeAlias

Mode: TypeAlias = Literal["commands", "brackets", "expression"]
"""How text is read, which the innermost open delimiter decides."""

KEYWORDS = frozenset(
    ("let", "return", "if", "elsif", "else", "case", "within", "grant", "try", "guard", "audit")
)
RESERVED = KEYWORDS | {"true", "false"}

NAME = r"[A-Za-z_][A-Za-z0-9_-]*"
_DECIMAL = r"(?:[0-9]+\.[0-9]*|\.[0-9]+)"
_ENDS_A_WORD = r""" \t\n\0|{}\[\]$^!<>"'`();:"""
_INNER_COLON = r":(?=[^ \t\n\]])"


@cache
def word_pattern(mode: Mode) -> re.Pattern[str]:
    """Matches the blanks before a token and, as its one group, the token too if that is a word."""
    if mode == "expression":
        start = rf"(?![#?&])(?:{_DECIMAL}[eE][+-](?=[0-9]))?"
        rest = rf"[^{_ENDS_A_WORD},+*/%=&-]+|&(?!&)"
    else:
        start = r"(?![#?&]|\.\.\.|[0-9]+[<>])"
        rest = rf"[^{_ENDS_A_WORD}{',' if mode == 'brackets' else ''}]+"
    blank = r"[ \t]" if mode == "commands" else r"[ \t\n]"
    return re.compile(rf"{blank}*({start}(?:{rest}|{_INNER_COLON})+)?")


def is_name(text: str) -> bool:
    return text.isascii() and text[:1] != "-" and text.replace("-", "_").isidentifier()


def is_home(word: str) -> bool:
    return word == "~" or word.startswith("~/")


def is_numeral(word: str) -> bool:
    """Whether a word has the shape of a number, in range or not."""
    return re.fullmatch(rf"[+-]?(?:[0-9]+|{_DECIMAL}(?:[eE][+-]?[0-9]+)?)", word) is not None


def word_value(word: str) -> bool | int | float | str:
    """The value of a bare word. A numeral outside the range of its kind is text."""
    if word[0] not in "0123456789+-.":
        return True if word == "true" else False if word == "false" else word
    digits = word[1:] if word[0] in "+-" else word
    if digits.isdigit() and digits.isascii():
        # Counting first keeps a huge numeral from `int`, which is quadratic and then refuses.
        digits = digits.lstrip("0") or "0"
        if len(digits) > 19:
            return word
        integer = -int(digits) if word[0] == "-" else int(digits)
        return integer if -(2**63) <= integer < 2**63 else word
    if "." in word and is_numeral(word) and abs(number := float(word)) < float("inf"):
        return number
    return word


def float_text(number: float) -> str:
    """The shortest numeral that reads back as `number`. It always has a point."""
    digits, _, exponent = repr(number).partition("e")
    if not exponent:
        return digits
    if exponent == "-05":  # Python writes 1e-05 where ral still writes 0.00001.
        return ("-" if number < 0 else "") + "0.0000" + digits.lstrip("-").replace(".", "")
    return f"{digits if '.' in digits else digits + '.0'}e{int(exponent)}"


def number_text(number: float) -> str:
    """The one spelling that an Int or a Float prints with."""
    return float_text(number) if isinstance(number, float) else str(number)


def first_surrogate(text: str) -> int | None:
    """Where text stops being Unicode. Python passes on undecodable command-line bytes as surrogates."""
    try:
        text.encode()
    except UnicodeEncodeError as error:
        return error.start
    return None


def is_bare_word(text: str) -> bool:
    """Whether the text, unquoted as any argument or element, is exactly that String."""
    match = word_pattern("brackets").match(text)
    return (
        match is not None
        and match[1] == text
        and "\r" not in text
        and first_surrogate(text) is None
        and not is_home(text)
        and isinstance(word_value(text), str)
    )
