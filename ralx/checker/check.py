"""The checker's entry point. It turns source text into a typed program, or raises `StaticError`."""

from __future__ import annotations

from collections.abc import Container, Mapping

from ralx.checker import core, options
from ralx.checker import types as t
from ralx.checker.complaints import Complaints
from ralx.checker.elaborate import Elaboration
from ralx.checker.infer import Inference, TooLarge
from ralx.checker.names import Names
from ralx.checker.schemes import Scheme, Site, freeze, generalise, thaw
from ralx.checker.signatures import Signature
from ralx.checker.types import Type, find
from ralx.syntax import tree
from ralx.syntax.diagnostics import StaticError
from ralx.syntax.parser import early_close, parse
from ralx.syntax.source import Source

_OPERANDS = ("Int", "Float", "String", "Bool")


def check(
    source: Source,
    library: Mapping[str, Signature],
    session: Mapping[str, Scheme],
    handled: Container[str] = (),
    is_profile: bool = False,
) -> core.CheckedProgram:
    """Parse, elaborate and type one run.

    `session` has the schemes of earlier runs' top-level bindings. `handled` has the command names that an
    alias stands in for already, which may therefore be given arguments that a program could not take.
    """
    parsed = parse(source)
    complaints, names = Complaints(source), Names(library, session)
    inference = Inference(library, handled, complaints)
    return solve(parsed, Elaboration(names, complaints), inference, is_profile)


def solve(
    parsed: tree.Program, elaboration: Elaboration, inference: Inference, is_profile: bool = False
) -> core.CheckedProgram:
    """Elaborate and type a tree. After a `StaticError`, the two passes keep what they have learnt."""
    names, complaints, source = elaboration.names, inference.complaints, inference.complaints.source
    try:
        body = elaboration.program(parsed)
        undecided = [binder for binder in names.imports.values() if _import(inference, binder)]
        result = inference.sequence(body)
        if body.statements:
            returned = inference.ready(result, body.statements[-1])
            if is_profile:
                options.profile(inference, body.statements[-1], returned)
    except (RecursionError, TooLarge):
        message = "this statement, or a type in it, is too large or too deeply nested to check"
        complaints.add("T0002", message, inference.statement_at, "build the value from fewer nested layers")
    if cut_short := early_close(source):
        if complaints.errors:
            raise StaticError([cut_short])
        complaints.warnings.append(cut_short)
    complaints.refuse_if_any()
    _refuse_undecided_indexes(inference)
    if inference.respelled:
        from ralx.checker.numerals import keep_or_warn

        keep_or_warn(body, inference.respelled, inference.numeric, complaints)

    for operator, operands in inference.operators:
        operator.operands = head if (head := find(operands).head) in _OPERANDS else None
    binders = [binder for statement in body.statements for binder in core.bound_by(statement)]
    shapes, roots = freeze([inference.types[binder] for binder in binders])
    for binder, root in zip(binders, roots, strict=True):
        binder.scheme = Scheme(shapes, root)
    recheck = _place_sites(inference, undecided)
    return core.CheckedProgram(body, list(names.imports.values()), recheck, complaints.warnings, result)


def _import(inference: Inference, binder: core.Binder) -> bool:
    """Give a session binding its type. Says whether it is data that this run must check again."""
    shapes, root = binder.scheme
    nodes = thaw(shapes, root)
    generalise(nodes[root], t.TOP)
    inference.types[binder] = nodes[root]
    return shapes[root].head != t.BLOCK and any(shapes[place].weak for place in nodes)


def _refuse_undecided_indexes(inference: Inference) -> None:
    reported: set[Type] = set()
    for index in inference.unifier.deferred:
        container = find(index.container)
        if container.head == t.VAR and container not in reported:
            reported.add(container)
            message = f"nothing says whether `{inference.text(index.span)}` reads a list or a map"
            hint = (
                'use it on a list or a map somewhere, or fix the key: `$[$i + 0]` is an Int, `"$k"` is text'
            )
            inference.complaints.add("T0075", message, index.span, hint)
    inference.complaints.refuse_if_any()


def _place_sites(inference: Inference, undecided: list[core.Binder]) -> list[tuple[core.Binder, Site]]:
    """Freeze what the solved program expects of each checked result, and of each undecided import."""
    expected = [inference.types[binder] for binder in undecided]
    expected += [found for _, found in inference.checked_results]
    shapes, roots = freeze(expected, inference.complaints.source)
    agreed: dict[int, bool] = {}
    for (builtin, _), root in zip(inference.checked_results, roots[len(undecided) :], strict=True):
        builtin.site = Site(shapes, root, inference.library[builtin.name].decoder, agreed)
    return [
        (binder, Site(shapes, root, False, agreed)) for binder, root in zip(undecided, roots, strict=False)
    ]
