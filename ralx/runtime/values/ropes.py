"""Long text that grows at either end without being copied.

A rope is no ral value. It lives only in a parameter that `compile.accumulators` chose, and generated code
turns it back into a `str` before anything else can see it.
"""

from ralx.runtime.values import Value
from ralx.runtime.values.operators import interpolate

LONG = 1024
"""Text shorter than this is copied. So are a rope's two ends, which keeps its layers few."""


class Rope:
    """The text `before + inner + after`. `sample` is some long part of it."""

    __slots__ = ("parts", "sample")

    def __init__(self, before: str, inner: "Rope | str", after: str) -> None:
        self.parts = before, inner, after
        self.sample: str = inner.sample if isinstance(inner, Rope) else inner

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (flat(self),)


def grown(at: int, *parts: Value) -> Rope | str:
    """`interpolate`, without a copy of the part at this position."""
    middle = parts[at]
    if type(middle) is not Rope and (type(middle) is not str or len(middle) < LONG):
        return interpolate(*parts)
    before, after = interpolate(*parts[:at]) if at else "", interpolate(*parts[at + 1 :])
    if type(middle) is Rope:
        left, inner, right = middle.parts
        if len(left) + len(right) < LONG:
            return Rope(before + left, inner, right + after)
    return Rope(before, middle, after)


def flat(value: Value) -> Value:
    """A rope's text, or any other value as it is."""
    if type(value) is not Rope:
        return value
    befores, afters = [], []
    inner: Rope | str = value
    while isinstance(inner, Rope):
        before, inner, after = inner.parts
        befores.append(before)
        afters.append(after)
    text = "".join(filter(None, [*befores, inner, *reversed(afters)]))
    value.parts = "", text, ""  # One assignment, since pipeline stages are threads and may share a rope.
    return text


def sample(value: Value) -> Value:
    """Like `flat`, where all that matters of a rope is that it is not short."""
    return value.sample if type(value) is Rope else value
