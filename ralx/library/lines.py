"""Working through input a line at a time, in bounded memory. Each line must be UTF-8."""

from ralx.library.reading import input_lines
from ralx.library.registry import builtin, prelude
from ralx.runtime.calls import caller
from ralx.runtime.context import Context
from ralx.runtime.values import Value
from ralx.runtime.values.text import to_text


@builtin(
    "fold-lines",
    "{a -> String -> graded a} -> a -> a",
    "Carry a result through the input, as `f result line`.",
)
def fold_lines(cx: Context, f: Value, initial: Value) -> Value:
    call = caller(cx, f, 2)
    result = initial
    for line in input_lines(cx, "fold-lines"):
        result = call(result, line)
    return result


@prelude("map-lines", "{String -> a} -> Unit", "Write what a block gives for each line, as a line.")
def map_lines(cx: Context, f: Value) -> None:
    call = caller(cx, f)
    for line in input_lines(cx, "map-lines"):
        cx.write_text(f"{to_text(call(line), cx.scope)}\n")


@prelude("filter-lines", "{String -> Bool} -> Unit", "Write the lines that pass a test.")
def filter_lines(cx: Context, test: Value) -> None:
    passes = caller(cx, test)
    for line in input_lines(cx, "filter-lines"):
        if passes(line):
            cx.write_text(f"{line}\n")


@prelude("each-line", "{String -> graded a} -> Unit", "Run a block on each line, for what it does.")
def each_line(cx: Context, f: Value) -> None:
    call = caller(cx, f)
    for line in input_lines(cx, "each-line"):
        call(line)
