"""Where a command meets a demand for a value in an argument or a join, and its output becomes that value."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ralx.checker import core
from ralx.checker import types as t
from ralx.checker.types import Type, find
from ralx.syntax.source import Span

if TYPE_CHECKING:
    from ralx.checker.infer import Inference

_COMMAND_ARM = (
    "one arm is a command, whose value is its output: return text from the others, "
    "or end the command's arm with `; return` and a value like theirs"
)
_MUST_WRITE = "it stands in for a command, whose value is its output: write the result with `echo`"


def captured(block: core.Term, arity: int) -> core.Term:
    """A block that takes the same arguments as this command block, and returns what it writes."""
    span = block.span
    if isinstance(block, core.Block) and len(block.params) == arity:
        block.body = core.Capture(block.body.span, block.body)
        return block
    if not isinstance(block, core.Var | core.Builtin):
        held = core.Binder("_block", span)
        return core.Sequence(span, [core.Let(span, held, block), captured(core.Var(span, held), arity)])
    params = [core.Binder(f"arg{number + 1}", span) for number in range(arity)]
    args: list[core.Term] = [core.Var(span, param) for param in params]
    call = core.Apply(span, block, args) if args else core.Force(span, block)
    return core.Block(span, [*params], core.Capture(span, call))


def argument(
    inference: Inference, term: core.Term, expected: Type, why: str, if_labelled: str | None = None
) -> core.Term:
    """Check an argument. A command block is captured for a parameter that wants a value from it, and a
    block that returns `()` passes for a command. `if_labelled` is the hint for a record or map in its place.
    """
    if _takes_only_numbers(find(expected)):
        inference.numeric.add(term)
    term, found = inference.value(term, expected)
    expected, found = find(expected), find(found)
    hint = if_labelled if found.head in (t.RECORD, t.MAP) else None
    if expected.head == "String" and isinstance(term, core.Const) and isinstance(term.value, int | float):
        hint = f"to make it text, quote it: '{term.spelling or inference.text(term.span)}'"
    if expected.head == found.head == t.BLOCK:
        wanted, given, params = find(expected.args[0]), find(found.args[0]), []
        while wanted.head == t.FUNCTION and (function := t.callee(given)).head == t.FUNCTION:
            params.append(function.args[0])
            wanted, given = find(wanted.args[1]), find(function.args[1])
        if _is_pure(wanted) and t.is_command(given):
            term, found = captured(term, len(params)), t.thunk(params, t.returns(t.STRING))
            if find(wanted.args[1]).head not in (t.VAR, "String"):
                hint = "the block is a command, so its value is its output, as text: end it with `; return …`"
        elif t.is_command(wanted) and _is_pure(given):
            if not inference.expect(t.UNIT, given.args[1], term.span, f"the result of {why}", _MUST_WRITE):
                return term
            found = t.thunk(params, wanted)
    inference.expect(expected, found, term.span, why, hint)
    return term


def join(inference: Inference, arms: list[tuple[Type, Span]], form: str) -> tuple[Type, list[bool]]:
    """The type of a choice between computations, and which of them must be captured to have it."""
    why = f"{form} give one kind of result"
    types = [find(arm) for arm, _ in arms]
    commands = [t.is_command(arm) for arm in types]
    valued = next((arm for arm in types if _has_value(arm)), None)
    if valued:
        result = t.returns(valued.args[1])
        types = [
            t.returns(t.STRING) if command else arm for arm, command in zip(types, commands, strict=True)
        ]
    elif any(commands):
        result = t.command()
        types = [result if _is_pure(arm) else arm for arm in types]
    else:
        result = types[0]
    hint = _COMMAND_ARM if valued and any(commands) else None
    for arm, (_, span) in zip(types, arms, strict=True):
        if not inference.expect(result, arm, span, why, hint):
            return inference.fresh(), [False] * len(arms)
    return result, commands if valued else [False] * len(arms)


def _takes_only_numbers(parameter: Type) -> bool:
    item = find(parameter.args[0]) if parameter.head == t.LIST else parameter
    heads = item.kind if item.head == t.VAR else t.BIT.get(item.head, t.HEADS)
    return not heads & t.HEADS & ~t.NUMBER


def _is_pure(computation: Type) -> bool:
    return computation.head == t.RESULT and find(computation.args[0]).head == t.PURE.head


def _has_value(computation: Type) -> bool:
    if computation.head != t.RESULT:
        return False
    value = find(computation.args[1]).head
    return value != "Unit" and (value != t.VAR or _is_pure(computation))
