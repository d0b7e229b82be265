"""The typing rules for running things: force, application, argument lists, redirects and pipelines."""

from __future__ import annotations

from collections.abc import Container
from typing import TYPE_CHECKING

from ralx.checker import core
from ralx.checker import types as t
from ralx.checker.captures import argument
from ralx.checker.complaints import nearest
from ralx.checker.expressions import spread_list
from ralx.checker.signatures import AS_WRITTEN, OPTIONS_AT
from ralx.checker.types import Type, find

if TYPE_CHECKING:
    from ralx.checker.infer import Inference

_NOT_FOR_PROGRAMS = {
    t.LIST: "spread it into separate arguments: `...$xs`",
    t.MAP: "pass one of its values, or all of it as text: `!{to-json $m}`",
    t.RECORD: "pass one of its fields, or all of it as text: `!{to-json $r}`",
    "Bytes": "send bytes through a pipe, `to-bytes $b | …`, or decode them with `bytes-to-string`",
    t.BLOCK: "run the block for its value, `!$name`; literal braces need quotes: `'{}'`",
    t.HANDLE: "`await` the handle, and pass its `value`",
}
_WRITTEN_RECORD = "options are a record that is written at the call, such as [{0}: $settings[{0}]]"
_WRITE_THE_OPTIONS = {
    ("_spawn-labelled", 0): _WRITTEN_RECORD.format("retries"),
    ("par", 2): _WRITTEN_RECORD.format("jobs"),
    ("par-settled", 2): _WRITTEN_RECORD.format("jobs"),
}


class Handlers:
    """The command names that a handler is known to stand in for. A handler takes any argument, as text."""

    def __init__(self, earlier: Container[str]) -> None:
        self.earlier = earlier
        self.aliases: set[str | None] = {"echo"}
        self.scoped: list[set[str | None]] = []
        """In each set, None stands for every name."""

    def __contains__(self, name: str) -> bool:
        return name in self.earlier or any(name in s or None in s for s in (self.aliases, *self.scoped))


def force(inference: Inference, term: core.Force) -> Type:
    term.value, block = inference.value(term.value)
    return _body(inference, term.value, block, "run") or inference.fresh()


def _body(inference: Inference, head: core.Term, block: Type, verb: str) -> Type | None:
    """The computation that a head holds, unless it is not a block."""
    block = find(block)
    if block.head in (t.BLOCK, t.VAR):
        return inference.inside(t.BLOCK, block, head.span, f"only a block can be {verb}")
    text, shown = inference.text(head.span), inference.show(block)
    if isinstance(head, core.Var) and not text.startswith("$"):
        message = f"`{text}` is bound to a value of type {shown}, which cannot be {verb}"
        hint = f"`${text}` reads the value, and `^{text}` runs the command of that name"
    else:
        message = f"only a block can be {verb}, and `{text}` is {shown}"
        hint = "`!` runs a block; a Bool is negated by `$[not $x]`" if block.head == "Bool" else ""
        if block.head == "String" and verb == "applied":
            hint = "text is never taken for a command name; to run a computed one, write `^env $name …`"
        elif not hint and verb == "run" and text.startswith("$"):
            hint = f"`{text}` alone reads the value; in a string, a plain `!` before it is written `\\!`"
    inference.complaints.add("T0011", message, head.span, hint or "a block is written `{ … }` or `{ |x| … }`")
    return None


def apply(inference: Inference, term: core.Apply) -> Type:
    term.function, block = inference.value(term.function)
    name = inference.text(term.function.span)
    rest = _body(inference, term.function, block, "applied")
    builtin = term.function.name if isinstance(term.function, core.Builtin) else ""
    for position, arg in enumerate(term.args):
        if isinstance(arg, core.Spread):
            message = f"`{name}` takes its arguments one at a time, so a list cannot be spread into them"
            hint = "pass the list itself, or its items: `$xs[0] $xs[1]`. Only commands take an argument list"
            inference.complaints.add("T0056", message, arg.span, hint)
            arg, rest = arg.value, None
        function = rest and _function(inference, rest, term, position)
        if function is None:
            rest = None
            inference.value(arg)
        elif OPTIONS_AT.get(builtin) == position and isinstance(arg, core.RecordOf):
            from ralx.checker.jobs import options

            options(inference, AS_WRITTEN[builtin], arg)
            rest = function.args[1]
        else:
            why, advice = f"argument {position + 1} of `{name}`", _WRITE_THE_OPTIONS.get((builtin, position))
            term.args[position] = argument(inference, arg, function.args[0], why, advice)
            rest = function.args[1]
    _note_builtin(inference, builtin, term.args[0])
    return rest or inference.fresh()


def _function(inference: Inference, computation: Type, term: core.Apply, position: int) -> Type | None:
    """The function that takes the argument at `position`, unless there is none left."""
    function = t.callee(computation)
    if function.head == t.VAR:
        inference.unifier.at = term.span
        inference.unifier.unify(function, t.build(t.FUNCTION, inference.fresh(), inference.fresh()))
        return find(function)
    if function.head == t.FUNCTION:
        return function
    name, head = inference.text(term.function.span), term.function
    takes = {0: "no arguments", 1: "1 argument"}.get(position, f"{position} arguments")
    hint = "quote text that has spaces in it, and write a nested call as `!{f x}`"
    if isinstance(head, core.Builtin) and inference.library[head.name].decoder:
        hint = f"a decoder reads its input: `{name} < FILE`, `{name} << $text` or `… | {name}`"
    elif position == 0 and name.replace("-", "_").isidentifier():
        hint = f"`^{name}` runs the command of that name"
    message = f"`{name}` takes {takes}, but is given {len(term.args)}"
    inference.complaints.add("T0051", message, term.args[position].span, hint)
    return None


def _note_builtin(inference: Inference, name: str, first: core.Term) -> None:
    """What two builtins' first arguments say beyond their types."""
    if name == "alias":
        inference.handlers.aliases.add(str(first.value) if isinstance(first, core.Const) else None)
    elif name == "fail" and isinstance(first, core.RecordOf):
        status = dict(first.fields).get("status")
        if isinstance(status, core.Const) and type(status.value) is int and status.value == 0:
            message, hint = "`fail` needs a nonzero status", "status 0 means success: use `return` for that"
            inference.complaints.add("T0052", message, status.span, hint)


def execute(inference: Inference, term: core.Exec) -> Type:
    term.head, _ = inference.value(term.head)
    name = str(term.head.value) if isinstance(term.head, core.Const) else inference.text(term.head.span)
    for position, arg in enumerate(term.args):
        if isinstance(arg, core.Spread):
            spread_list(inference, arg)
            continue
        term.args[position], found = inference.value(arg)
        head = find(found).head
        if isinstance(arg, core.Var) and arg.binder in inference.foreseen:
            continue  # A parameter is judged at the call, wherever its block is written.
        if head == t.BLOCK and (words := _brace_list(inference.text(arg.span))):
            hint = f"braces are not expanded: write `{words}`, or quote them for the text itself"
            if term.bare and name in inference.handlers:
                inference.complaints.warn("P0036", "these braces make a block", arg.span, hint)
            else:
                inference.complaints.add("T0057", f"cannot pass a block to '{name}'", arg.span, hint)
        elif head == "Unit":
            message = f"cannot pass () to '{name}': it is nothing to print"
            inference.complaints.add("T0057", message, arg.span, "the text is written `'()'`")
        elif head in _NOT_FOR_PROGRAMS and not (term.bare and name in inference.handlers):
            message = f"cannot pass {inference.show(found)} to external command '{name}'"
            guess = _misspelling(inference, name) if term.bare else ""
            hint = guess + _NOT_FOR_PROGRAMS[head]
            if inference.text(arg.span) == "{}":
                hint = "literal braces need quotes: `'{}'`"
                if name == "find":
                    hint += ", and `\\;` is written `';'`"
            inference.complaints.add("T0057", message, arg.span, hint)
    return t.command()


def _brace_list(text: str) -> str | None:
    """The words that bash makes of `{a,b}`."""
    is_list = text[0] + text[-1] == "{}" and "," in text and " " not in text
    return text[1:-1].replace(",", " ") if is_list else None


def _misspelling(inference: Inference, name: str) -> str:
    """The start of a hint, if a command that is given a structure may have been meant for a function."""
    from shutil import which

    if which(name):
        return ""
    blocks = [binder.name for binder, found in inference.types.items() if find(found).head == t.BLOCK]
    known = sorted({known for known in (*inference.library, *blocks) if not known.startswith("_")} - {name})
    return "".join(f"did you mean `{near}`? If not, " for near in nearest(name, known)[:1])


def redirect(inference: Inference, term: core.Redirect) -> Type:
    term.body, body = inference.computation(term.body)
    result = inference.ready(body, term.body)
    term.stdin, term.stdout, term.stderr = [
        stream and (stream[0], _target(inference, *stream))
        for stream in (term.stdin, term.stdout, term.stderr)
    ]
    return t.returns(result.args[1]) if term.stdout else result


def _target(inference: Inference, operator: str, target: core.Term) -> core.Term:
    if operator == "<<":
        return inference.check(target, t.STRING, "`<<` feeds text to standard input")
    target, found = inference.value(target)
    inference.expect_kind(t.SCALAR, found, target.span, f"`{operator}` needs a file's name")
    return target


def pipeline(inference: Inference, term: core.Pipeline) -> Type:
    for position, stage in enumerate(term.stages):
        stage, found = inference.computation(stage)
        term.stages[position] = stage
        result = inference.ready(
            found, stage, "a pipe carries bytes, never an argument: apply it to its argument"
        )
        if position and isinstance(stage, core.Redirect) and stage.stdin:
            message = f"this stage reads from `{stage.stdin[0]}`, so the stage before it writes for nobody"
            hint = "drop the pipe or the redirect; to run both at once, `spawn` the first"
            inference.complaints.add("T0070", message, stage.stdin[1].span, hint)
        if position + 1 < len(term.stages):
            _must_feed(inference, stage, result.args[1], term.stages[position + 1])
    return result


def _must_feed(inference: Inference, stage: core.Term, value: Type, reader: core.Term) -> None:
    head = stage.body if isinstance(stage, core.Redirect) else stage
    if isinstance(head, core.Apply | core.Force):
        head = head.function if isinstance(head, core.Apply) else head.value
    if isinstance(head, core.Builtin) and inference.library[head.name].decoder and head is not stage:
        message = f"a decoder ends the byte pipeline; nothing reaches `{inference.text(reader.span)}`"
        hint = f"bind the value, `let x = … | {head.name}`, then pass `$x` as an argument"
        inference.complaints.add("T0078", message, stage.span, hint)
    elif find(value).head in (t.VAR, "Unit"):
        inference.expect(t.UNIT, value, stage.span, "a stage feeds the next by writing, and has no value")
    else:
        message = f"a value in stage position writes nothing to the pipe: this is {inference.show(value)}"
        hint = "write it with `echo`, `to-lines` or `to-json`, or pass it to a function as an argument"
        if find(value).head == t.BLOCK:
            hint = "a block is a value; `!{ … }` runs it as a stage"
        elif isinstance(head, core.Builtin) and head.name == "env":
            hint = "`env` is a builtin that gives a map; `^env` runs the program"
        inference.complaints.add("T0078", message, stage.span, hint)
