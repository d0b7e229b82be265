"""What a program's text says of its calls to `use`, before any of it runs."""

from collections.abc import Iterator
from os.path import normpath
from typing import NamedTuple

from ralx.checker import core
from ralx.checker.outline import Outline

_RECOVERING = ("attempt", "succeeds", "defer", "par-settled", "_par-settled-options")


class Load(NamedTuple):
    """A `use` whose failure the program does not recover from."""

    use: core.Builtin
    path: core.Term
    is_certain: bool
    """It runs whenever the program gets that far, and before the program's top level ends."""
    may_be_harmless: bool
    """The program may recover from it in a way that its text does not show, or write the module first."""
    setting: list[tuple[str, core.Term | None]]
    """Each `dir`, `env` and `fs` in force there, in order. A `cd` is a `dir`, and None is one in doubt."""


def loads(outline: Outline) -> Iterator[Load]:
    changes = [
        term
        for term in outline.terms
        if isinstance(term, core.Within | core.Grant) or _builtin_called(term) in ("cd", "use")
    ]
    for call in changes:
        if _builtin_called(call) == "use" and not _is_recovered(call, outline):
            assert isinstance(call, core.Apply) and isinstance(call.function, core.Builtin)
            setting = list(_setting(call, changes, outline))
            path, is_certain = outline.definition(call.args[0]), _is_certain(call, outline)
            may_be_harmless = _may_be_recovered(call, outline) or _is_written(path, call, outline)
            yield Load(call.function, path, is_certain, may_be_harmless, setting)


def handled(outline: Outline) -> Iterator[str]:
    """The commands that have a handler or an alias anywhere in the program."""
    for term in outline.terms:
        match term:
            case core.Apply(function=core.Builtin(name="alias"), args=[core.Const(value=str(name)), *_]):
                yield name
            case core.Within() if isinstance(table := dict(term.options).get("handlers"), core.RecordOf):
                yield from dict(table.fields)


def _builtin_called(term: core.Term) -> str | None:
    if isinstance(term, core.Apply) and isinstance(term.function, core.Builtin):
        return term.function.name
    return None


def _is_recovered(call: core.Term, outline: Outline) -> bool:
    """A call in a named block counts if the block is used, and only where the program recovers."""
    names = {block: binder for binder, block in outline.values.items() if isinstance(block, core.Block)}
    pending, seen, is_caught = [call], set(), False
    while pending:
        for outer, part in outline.around(pending.pop()):
            if _recovers(outer, part):
                is_caught = True
                break
            if part in names and outline.reads[names[part]]:
                pending += [] if part in seen else outline.reads[names[part]]
                seen.add(part)
                break
        else:
            return False
    return is_caught


def _may_be_recovered(call: core.Term, outline: Outline) -> bool:
    """Whether it is in a block given to `spawn` or a function, in a program that recovers somewhere."""
    return any(
        isinstance(outer, core.Apply)
        and isinstance(part, core.Block)
        and _builtin_called(outer) in (None, "spawn", "_spawn-labelled", "_spawn-job", "watch")
        for outer, part in outline.around(call)
    ) and any(_recovers(outer, part) for part, outer in outline.parents.items())


def _is_written(path: core.Term, call: core.Term, outline: Outline) -> bool:
    targets = [
        outline.definition(term.stdout[1])
        for term in outline.terms
        if isinstance(term, core.Redirect) and term.stdout and term.span < call.span
    ]
    return isinstance(path, core.Const) and any(
        isinstance(target, core.Const) and normpath(str(target.value)) == normpath(str(path.value))
        for target in targets
    )


def _recovers(outer: core.Term, part: core.Term) -> bool:
    if isinstance(outer, core.Try | core.Audit):
        return part is outer.body
    if isinstance(outer, core.Fallback):
        return part is not outer.alternatives[-1]
    return _builtin_called(outer) in _RECOVERING


def _is_certain(call: core.Term, outline: Outline) -> bool:
    return not any(
        isinstance(outer, core.If | core.Fallback | core.Pipeline | core.Binary)
        or (isinstance(part, core.Block) and not isinstance(outer, core.Force | core.Within | core.Grant))
        for outer, part in outline.around(call)
    )


def _setting(
    call: core.Term, changes: list[core.Term], outline: Outline
) -> Iterator[tuple[str, core.Term | None]]:
    around, is_certain = dict(outline.around(call)), _is_certain(call, outline)
    for change in changes:
        if isinstance(change, core.Within | core.Grant):
            for name, value in change.options:
                if around.get(change) is change.body and name in ("dir", "env", "fs"):
                    yield name, outline.definition(value)
                elif name == "dir" and not is_certain:
                    yield name, None
        elif isinstance(change, core.Apply) and _builtin_called(change) == "cd":
            is_before = change.span < call.span
            is_undone = any(
                isinstance(outer, core.Within) and "dir" in dict(outer.options) and outer not in around
                for outer, _ in outline.around(change)
            )
            if not is_undone and (is_before or not is_certain):
                is_known = is_before and _is_certain(change, outline)
                yield "dir", outline.definition(change.args[0]) if is_known else None
