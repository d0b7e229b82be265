"""Finding the parameters in which a loop grows text, as `s` in `fold { |s i| "$s,$i" }`.

Copying the text at each step would take quadratic time, so such a parameter may hold a rope.
"""

from collections.abc import Iterator

from ralx.checker import core
from ralx.runtime.values.ropes import LONG

FOLDS = ("fold", "reduce", "fold-lines")
"""These only hand their block's result back to it, as its first argument, and at last return it."""


def spliced_at(term: core.Term, accumulator: core.Pattern) -> int | None:
    """Where a string has the accumulator as a part."""
    parts = term.parts if isinstance(term, core.Interpolate) else []
    return next((at for at, part in enumerate(parts) if reads(part, accumulator)), None)


def reads(term: core.Term, accumulator: core.Pattern) -> bool:
    return isinstance(term, core.Var) and term.binder is accumulator


def of_fold(block: core.Block) -> core.Pattern | None:
    """The first of a block's two parameters, if the block may end in a string that extends it."""
    if len(block.params) == 2 and any(
        spliced_at(end, block.params[0]) is not None for end in _ends(block.body)
    ):
        return block.params[0]
    return None


def of_recursion(name: core.Binder, block: core.Block) -> Iterator[tuple[int, core.Pattern]]:
    """Each parameter that the block extends in a tail call to itself, with its position."""
    for end in _ends(block.body):
        if isinstance(end, core.Apply) and reads(end.function, name):
            for at, (param, arg) in enumerate(zip(block.params, end.args, strict=False)):
                if spliced_at(arg, param) is not None:
                    yield at, param


def tested_only(block: core.Block) -> Iterator[core.Term]:
    """The terms that are only tested for being empty, or for being some short text."""
    from ralx.checker.outline import Outline

    for term in Outline(block).terms:
        match term:
            case core.Apply(function=core.Builtin(name="is-empty"), args=[tested]):
                yield tested
            case (
                core.Binary(op="==" | "!=", left=tested, right=core.Const(value=str(text)))
                | core.Apply(function=core.Builtin(name="equal"), args=[tested, core.Const(value=str(text))])
            ) if len(text) < LONG:
                yield tested


def _ends(term: core.Term) -> Iterator[core.Term]:
    """The terms in tail position."""
    pending = [term]
    while pending:
        match term := pending.pop():
            case core.Sequence():
                pending += term.statements[-1:]
            case core.If():
                pending += [term.otherwise, *(body for _, body in term.branches)]
            case core.Case():
                pending += [arm.body for _, arm in term.arms if isinstance(arm, core.Block)]
            case _:
                yield term
