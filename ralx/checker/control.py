"""The typing rules for the forms that choose or protect a computation."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ralx.checker import core
from ralx.checker import types as t
from ralx.checker.captures import captured, join
from ralx.checker.complaints import listed, offer
from ralx.checker.types import Type, find
from ralx.syntax.source import Span

if TYPE_CHECKING:
    from ralx.checker.infer import Inference, Typed


def _capture(computation: core.Term) -> core.Term:
    return core.Capture(computation.span, computation)


def _join_from_right(
    inference: Inference, arms: list[core.Term], types: list[Type], form: str
) -> tuple[Type, int | None]:
    """Join each arm with all those after it, as if they were nested, capturing the arms that need it.

    Also gives the position from which the remaining arms must be captured as one command, if there is one.
    """
    result, split = types[-1], None
    for position in reversed(range(len(arms) - 1)):
        pair = [(types[position], arms[position].span), (result, arms[position + 1].span)]
        result, (this, those) = join(inference, pair, form)
        if this:
            arms[position] = _capture(arms[position])
        if those:
            split = position + 1
    return result, split


def conditional(inference: Inference, term: core.If) -> Type:
    conditions, typed = [], []
    for condition, arm in term.branches:
        hint = None
        if isinstance(condition, core.Force):
            hint = "to branch on whether a command succeeds, write `if !{succeeds { … }}`"
        conditions.append(inference.check(condition, t.BOOL, "the condition of `if`", hint))
        typed.append(inference.computation(arm))
    typed.append(inference.computation(term.otherwise))
    arms = [arm for arm, _ in typed]
    result, split = _join_from_right(inference, arms, [found for _, found in typed], "the branches of `if`")
    term.otherwise = arms.pop()
    term.branches = list(zip(conditions, arms, strict=True))
    if split is not None:
        term.branches, rest = term.branches[:split], term.branches[split:]
        term.otherwise = _capture(core.If(term.span, rest, term.otherwise) if rest else term.otherwise)
    return result


def fallback(inference: Inference, term: core.Fallback) -> Type:
    typed = [inference.computation(alternative) for alternative in term.alternatives]
    arms = [arm for arm, _ in typed]
    types = [inference.ready(found, arm) for arm, found in typed]
    if t.is_command(types[-2]) and isinstance(arms[-1], core.Const) and isinstance(arms[-1].value, bool):
        message = "a command does not join a Bool: its value is its output, a String"
        hint = "`cmd ? ()` or `attempt { cmd }` ignores a failure, and `succeeds { cmd }` gives a Bool"
        inference.complaints.add("T0010", message, arms[-1].span, hint)
        return inference.fresh()
    result, split = _join_from_right(inference, arms, types, "the alternatives of `?`")
    if split is not None:
        span = Span(arms[split].span.start, term.span.end)
        arms[split:] = [_capture(core.Fallback(span, arms[split:]) if split + 1 < len(arms) else arms[split])]
    term.alternatives = arms
    return result


def body(inference: Inference, block: core.Term, why: str) -> Typed:
    """A block that a form runs without arguments, and the type of running it."""
    block, found = inference.value(block)
    computation = inference.inside(t.BLOCK, found, block.span, why, "write it in braces: `{ … }`")
    return block, inference.ready(computation, block, f"{why} is run with no arguments")


def _arm(inference: Inference, arm: core.Term, payload: Type, why: str) -> Typed:
    """A block that a form applies to one value, and the type of that application."""
    result = inference.fresh()
    expected = t.thunk([payload], result)
    arm, found = inference.value(arm, expected)
    found = find(found)
    if found.head == t.BLOCK and t.callee(found.args[0]).head == t.RESULT:
        message = f"{why} is given one argument, but this block takes none: it is {inference.show(found)}"
        hint = "give the block one parameter, even if it ignores it: `{ |_| … }`"
        inference.complaints.add("T0010", message, arm.span, hint)
    else:
        inference.expect(expected, found, arm.span, why)
    return arm, result


def case(inference: Inference, term: core.Case) -> Type:
    term.subject, subject = inference.value(term.subject)
    payloads = {tag: inference.fresh() for tag, _ in term.arms}
    subject = find(subject)
    if subject.head == t.VARIANT and not _covers(inference, term, subject):
        payloads.update(subject.fields)
    else:
        matched = t.build(t.VARIANT, fields=dict(payloads))
        inference.expect(matched, subject, term.subject.span, "`case` takes a variant apart")
    typed = [_arm(inference, arm, payloads[tag], f"the arm for `{tag}") for tag, arm in term.arms]
    result, captures = join(inference, [(found, arm.span) for arm, found in typed], "the arms of `case`")
    term.arms = [
        (tag, captured(arm, 1) if capture else arm)
        for (tag, _), (arm, _), capture in zip(term.arms, typed, captures, strict=True)
    ]
    return result


def _covers(inference: Inference, term: core.Case, subject: Type) -> bool:
    """Whether the arms are exactly the tags that the subject can carry."""
    is_open, arms = t.tail(subject) is not None, dict(term.arms)
    missing = [tag for tag in subject.fields if tag not in arms]
    surplus = [] if is_open else [tag for tag in arms if tag not in subject.fields]
    if not missing and not surplus:
        return True
    if surplus:
        message = f"`case` has an arm for `{surplus[0]}, a tag that this value cannot carry"
        hint = offer(surplus[0], subject.fields, "tag")
        inference.complaints.add("T0031", message, arms[surplus[0]].span, hint)
    else:
        absent, matched = listed([f"`{tag}" for tag in missing], "or"), listed([f"`{tag}" for tag in arms])
        message = f"`case` has no arm for {absent}; it matches {matched}"
        inference.complaints.add(
            "T0030", message, term.subject.span, f"add an arm: `{missing[0]}: {{ |_| … }}"
        )
    return False


def recovery(inference: Inference, term: core.Try) -> Type:
    term.body, tried = body(inference, term.body, "the body of `try`")
    error = inference.declared("Error", term.span)
    term.handler, handled = _arm(inference, term.handler, error, "the handler of `try`")
    arms = [(tried, term.body.span), (handled, term.handler.span)]
    result, captures = join(inference, arms, "the body and the handler of `try`")
    if captures[0]:
        term.body = captured(term.body, 0)
    if captures[1]:
        term.handler = captured(term.handler, 1)
    return result


def guard(inference: Inference, term: core.Guard) -> Type:
    term.body, result = body(inference, term.body, "the body of `guard`")
    term.cleanup, _ = body(inference, term.cleanup, "the cleanup of `guard`")
    return result


def audit(inference: Inference, term: core.Audit) -> Type:
    term.body, result = body(inference, term.body, "the body of `audit`")
    report = inference.declared("Report a", term.span)
    inference.unifier.unify(report.fields["outcome"].fields["ok"], result.args[1])
    return t.returns(report)
