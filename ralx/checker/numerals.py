"""Numerals that would not print as they are written, such as `007`, `+2` and `3.10`.

One that is written where only a program or the file system can get it becomes that text. Any other stays a
number, and gets a warning if its spelling seems to matter. That is a guess, from where its value may go.
"""

import re
from collections import defaultdict
from collections.abc import Container, Iterator
from typing import Literal, TypeAlias

from ralx.checker import core
from ralx.checker.complaints import MAX_ERRORS, Complaints
from ralx.checker.outline import Outline
from ralx.checker.signatures import AS_WRITTEN
from ralx.syntax.words import number_text

_Use: TypeAlias = Literal["program", "text", "arithmetic", "unknown"]
_Labels: TypeAlias = tuple[str, ...]
_Holder: TypeAlias = tuple[core.Term, _Labels]
"""A term whose value may hold the number, under these labels of nested records, outermost first."""

_DEEPEST_RECORD = 4
_ARITHMETIC = ("int", "float", "lt", "gt", "max", "min", "maximum", "minimum", "median")
_MAPPING = ("each", "for", "map", "flat-map", "par", "par-settled")
_NOT_IN_RESULT = (*_MAPPING, "length", "is-empty", "to-json", "to-jsonl")
_MAY_BE_A_NAME = re.compile(r"[+-]?[0-9]+|[1-9][0-9]*\.[0-9]+")


def keep_or_warn(
    body: core.Sequence, numerals: list[core.Const], numeric: Container[core.Term], complaints: Complaints
) -> None:
    """`numeric` has the arguments of parameters that take only numbers."""
    outline = Outline(body)
    for numeral in numerals:
        if _is_word(numeral, outline):
            numeral.value, numeral.spelling = numeral.spelling, None
    uses = _Flow(outline, numeric).uses([numeral for numeral in numerals if numeral.spelling])
    warned: set[core.Term] = set()
    for numeral, used in uses.items():
        parent, written = outline.parents[numeral], str(numeral.spelling)
        is_listed = isinstance(parent, core.ListOf)
        if parent in warned or len(warned) == MAX_ERRORS or not _matters(written, used, is_listed):
            continue
        warned.add(parent if is_listed else numeral)
        assert isinstance(numeral.value, int | float)
        printed = number_text(numeral.value)
        others = ", and the list's other items too" if is_listed else ""
        complaints.warn(
            "P0032",
            f"`{written}` is a number here, so as text it becomes `{printed}`",
            numeral.span,
            f"to keep its spelling, quote it, '{written}'{others}; if you mean the number, write {printed}",
        )


def _is_echo(term: core.Exec) -> bool:
    return term.bare and isinstance(term.head, core.Const) and term.head.value == "echo"


def _is_word(numeral: core.Const, outline: Outline) -> bool:
    """Whether it is itself a command's argument, a redirect's target, or what `within` sets."""
    match parent := outline.parents[numeral]:
        case core.Exec():
            return not _is_echo(parent)
        case core.Redirect() | core.Within():
            return numeral is not parent.body
        case core.RecordOf() | core.MapOf():
            return isinstance(outline.parents[parent], core.Within)
    return False


def _matters(written: str, used: set[_Use], is_listed: bool) -> bool:
    may_be_a_name = _MAY_BE_A_NAME.fullmatch(written) is not None
    if "program" in used:
        return True
    if "arithmetic" in used:
        return is_listed and may_be_a_name and "text" in used
    return is_listed or "text" in used or (may_be_a_name and "unknown" in used)


class _Flow:
    """Where values may go. A list stands for its items, and a block for its result."""

    def __init__(self, outline: Outline, numeric: Container[core.Term]) -> None:
        self._outline, self._numeric = outline, numeric

    def uses(self, numerals: list[core.Const]) -> dict[core.Const, set[_Use]]:
        """Go forward from all the numerals at once, then back from each use, so that no way is gone twice."""
        sources: dict[_Holder | _Use, list[_Holder]] = defaultdict(list)
        pending: list[_Holder] = [(numeral, ()) for numeral in numerals]
        while pending:
            holder = pending.pop()
            for step in self._steps(*holder):
                if step not in sources and isinstance(step, tuple):
                    pending.append(step)
                sources[step].append(holder)
        found: dict[_Holder, set[_Use]] = defaultdict(set)
        for use in [step for step in sources if isinstance(step, str)]:
            pending = sources[use]
            while pending:
                if use not in found[holder := pending.pop()]:
                    found[holder].add(use)
                    pending += sources[holder]
        return {numeral: found[numeral, ()] for numeral in numerals}

    def _steps(self, term: core.Term, labels: _Labels) -> Iterator[_Holder | _Use]:
        match parent := self._outline.parents.get(term):
            case None:
                if labels[:1] == ("env",):  # An rc file ends in such a record.
                    yield "unknown"
            case core.Binary() | core.Unary():
                yield "arithmetic"
            case core.Exec():
                yield (parent, ()) if _is_echo(parent) else "program"
            case core.Redirect() | core.Within() if term is not parent.body:
                yield "program"
            case core.Interpolate() | core.Redirect(stdout=tuple()):
                yield from ("text", (parent, ()))
            case core.Pipeline() if term is not parent.stages[-1]:
                yield "text"
            case core.Sequence() if term is not parent.statements[-1] and not isinstance(term, core.Exec):
                pass
            case core.RecordOf() if term is not parent.base:
                label = next(label for label, value in parent.fields if value is term)
                yield parent, (label, *labels)[:_DEEPEST_RECORD]
            case core.Index() if term is parent.key:
                yield "arithmetic"
            case core.Index(key=core.Const(value=str(label))) if labels:
                if label == labels[0]:
                    yield parent, labels[1:]
            case core.Let():
                yield from self._bound(parent.pattern, labels)
                if isinstance(parent.pattern, core.Binder) and not self._outline.reads[parent.pattern]:
                    yield "unknown"  # It is for a later run, or for whoever loads this module.
            case core.Case() if term is parent.subject:
                for _, arm in parent.arms:
                    yield from self._passed(arm, slice(1), labels)
            case core.Apply() if term is not parent.function:
                yield from self._argument(parent, term, labels)
            case _:
                yield parent, labels

    def _argument(self, call: core.Apply, term: core.Term, labels: _Labels) -> Iterator[_Holder | _Use]:
        name = call.function.name if isinstance(call.function, core.Builtin) else None
        if is_number := term in self._numeric or name in _ARITHMETIC:
            yield "arithmetic"
        if name is None:
            at = call.args.index(term)
            yield from self._passed(call.function, slice(at, at + 1), labels)
            return
        for other in call.args:
            if isinstance(self._outline.definition(other), core.Block) and other is not term:
                yield from self._passed(other, slice(None), labels)
        if name == "await":
            yield call, ("value", *labels)[:_DEEPEST_RECORD]
        elif isinstance(term, core.Block) or not (is_number or AS_WRITTEN.get(name, name) in _NOT_IN_RESULT):
            yield call, labels

    def _passed(self, function: core.Term, which: slice, labels: _Labels) -> Iterator[_Holder | _Use]:
        block = self._outline.definition(function)
        params = block.params[which] if isinstance(block, core.Block) else []
        if not params:
            yield "unknown"
        for param in params:
            yield from self._bound(param, labels)

    def _bound(self, pattern: core.Pattern, labels: _Labels) -> Iterator[_Holder]:
        if isinstance(pattern, core.Binder):
            yield from ((read, labels) for read in self._outline.reads[pattern])
        elif isinstance(pattern, core.ListPattern):
            for item in [*pattern.items, *filter(None, [pattern.rest])]:
                yield from self._bound(item, labels)
        else:
            for label, field in pattern.fields:
                if labels[:1] in ((), (label,)):
                    yield from self._bound(field, labels[1:])
