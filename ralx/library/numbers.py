"""Conversions between numbers and text, and rounding. Ints stay within 64 bits and Floats stay finite."""

import math
import re

from ralx.library.registry import builtin, prelude
from ralx.library.strings import WHITESPACE, excerpt
from ralx.runtime.context import Context
from ralx.runtime.errors import Failure
from ralx.runtime.polling import polled
from ralx.runtime.values import MAX_INT, MIN_INT, List
from ralx.runtime.values.operators import overflow
from ralx.runtime.values.text import float_text
from ralx.syntax.words import word_value


@builtin(
    "int", "c -> Int", "An Int from a whole Float, or from decimal digits with any white space around them."
)
def int_(cx: Context, value: int | float | str) -> int:
    if isinstance(value, int):
        return value
    if isinstance(value, float):
        if not value.is_integer():
            raise Failure(
                f"int: {float_text(value)} is not a whole number", hint="use `floor`, `ceil` or `trunc`"
            )
        return _in_range(int(value), value, "int")
    if not re.fullmatch("[+-]?[0-9]+", numeral := value.strip(WHITESPACE)):
        raise Failure(f"int: {excerpt(value)} is not an integer")
    if not isinstance(number := word_value(numeral), int):
        raise Failure(f"int: {excerpt(numeral)} is out of range for an Int")
    return number


@builtin("float", "c -> Float", "A Float from an Int, or from text such as `2.5` or `1e6`.")
def float_(cx: Context, value: int | float | str) -> float:
    if not isinstance(value, str):
        return float(value)
    if not re.fullmatch(r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?", value):
        raise Failure(f"float: {excerpt(value)} is not a finite number")
    if math.isinf(number := float(value)):
        raise Failure(f"float: {excerpt(value)} is out of range for a Float")
    return number


@builtin(
    "round",
    "Float -> Int -> Float",
    "Round to between 0 and 308 decimal places, a half going away from zero.",
)
def round_(cx: Context, number: float, places: int) -> float:
    if not 0 <= places <= 308:
        raise Failure(f"round: the places must be from 0 to 308, not {places}")
    scale = 10.0**places
    if math.isinf(scaled := abs(number) * scale):
        raise Failure(f"round: {float_text(number)} overflows when scaled to {places} places")
    fraction, whole = math.modf(scaled)
    return math.copysign(whole + (fraction >= 0.5), number) / scale


@builtin("floor", "Float -> Int", "The nearest Int at or below a Float.")
def floor(cx: Context, number: float) -> int:
    return _in_range(math.floor(number), number, "floor")


@builtin("ceil", "Float -> Int", "The nearest Int at or above a Float.")
def ceil(cx: Context, number: float) -> int:
    return _in_range(math.ceil(number), number, "ceil")


@builtin("trunc", "Float -> Int", "A Float without its fraction.")
def trunc(cx: Context, number: float) -> int:
    return _in_range(math.trunc(number), number, "trunc")


@prelude("sum", "[Int] -> Int", "Add up a list of Ints.")
def sum_(cx: Context, numbers: List) -> int:
    total = 0
    for number in polled(numbers, cx.scope):
        if not MIN_INT <= total + number <= MAX_INT:
            overflow(total, number)
        total += number
    return total


def _in_range(result: int, number: float, who: str) -> int:
    if not MIN_INT <= result <= MAX_INT:
        raise Failure(f"{who}: {float_text(number)} is out of range for an Int")
    return result
