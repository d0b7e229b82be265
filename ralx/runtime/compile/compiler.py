"""The typed tree as Python code: bindings, blocks, calls and control.

A block becomes a function of `(cx, depth, *params)`. A binding becomes a variable with a unique name, so
ral's closures are Python's. A run's top level is module code, whose variables are globals.
"""

import ast
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from ralx.checker import core
from ralx.runtime import audit, control
from ralx.runtime.bindings import Bindings
from ralx.runtime.calls import apply
from ralx.runtime.compile import accumulators
from ralx.runtime.compile.expressions import Expressions
from ralx.runtime.process import commands
from ralx.runtime.process.pipelines import pipeline, relayed_pipeline
from ralx.runtime.process.redirects import Redirects, redirect
from ralx.runtime.values import BARE, Native, operators, ropes
from ralx.runtime.values.text import block_doc
from ralx.syntax.source import Source, Span

RESULT = "result"

_OPENING = 32
_PIECE = 64
"""How many Python statements of the top level are compiled together. A syntax tree is far larger than its
code, so a long script is never held as one."""


class Compiler(Expressions):
    def __init__(self, source: Source, natives: Mapping[str, Native], bindings: Bindings) -> None:
        super().__init__(source)
        self._text = source.text
        self._natives = natives
        self._bindings = bindings
        self._blocks: dict[core.Binder, core.Block] = {}
        self._growing: dict[core.Binder, dict[int, core.Pattern]] = {}
        """The accumulators of each recursive block, by their position in a call, whose head is at 0."""
        self._folded: core.Pattern | None = None
        """The accumulator, while the function being emitted is the step of a fold that grows text."""
        self._is_copying = False
        """No copy of a named block holds another, or a block that folds with itself would have no end."""

    def program(self, body: core.Sequence) -> Iterator[ast.Module]:
        """Pieces of module code. Run in order, they leave the run's value in the global `RESULT`."""
        py = self.py
        statements, last = _split(body)
        for statement in statements:
            for binder in self._statement(statement):
                if binder.name != "_":
                    define = partial(self._bindings.define, binder.name, binder.scheme)
                    py.discard(py.call(define, py.name(self.variable(binder))))
            if len(py.statements) >= _PIECE:
                yield py.take_module()
        py.assign(RESULT, self.value(last))
        yield py.take_module()

    def deliver(self, term: core.Term, target: str | None) -> None:
        """Put a term's value in the variable `target` or, in tail position, return it or a tail call."""
        py = self.py
        while isinstance(term := _inlined(term), core.Sequence):
            statements, term = _split(term)
            for statement in statements:
                self._statement(statement)
        outer = py.move_to(term.span)
        if isinstance(term, core.If):
            self._choose(term, target)
        elif isinstance(term, core.Case):
            self._match(term, target)
        elif target is not None:
            py.assign(target, self.value(term))
        elif isinstance(term, (core.Apply, core.Force, core.Try, core.Fallback)):
            py.give_back(getattr(self, f"_{type(term).__name__.lower()}")(term, is_tail=True))
        else:
            py.give_back(self._grown(term, self._folded))
        py.at = outer

    # Bindings and blocks

    def _statement(self, statement: core.Term) -> list[core.Binder]:
        """Emit a statement whose value is not wanted, and give what it binds."""
        py = self.py
        if isinstance(statement, core.Let):
            if isinstance(statement.pattern, core.Binder) and isinstance(statement.value, core.Block):
                self._blocks[statement.pattern] = statement.value
            return self._bind(statement.pattern, self.value(statement.value))
        if isinstance(statement, core.LetRec):
            return self._let_rec(statement)
        py.discard(self.value(statement))
        if not isinstance(statement, core.Exec):
            is_cancelled = py.compare(py.attribute(py.name("cx"), "limit"), ast.Lt(), py.literal(0))
            with py.into(py.branch(is_cancelled).body):
                py.discard(py.call(control.poll, py.name("cx")))
        return []

    def _let_rec(self, group: core.LetRec) -> list[core.Binder]:
        for binder, block in group.bindings:
            self._blocks[binder] = block
            if found := dict(accumulators.of_recursion(binder, block)):
                self._growing[binder] = {at + 1: param for at, param in found.items()}
                self._accumulators.update(found.values())
                self._tested_only.update(accumulators.tested_only(block))
        for binder, block in group.bindings:
            self._bind(binder, self.value(block))
        return [binder for binder, _ in group.bindings]

    def _bind(self, pattern: core.Pattern, value: ast.expr) -> list[core.Binder]:
        py = self.py
        if isinstance(pattern, core.Binder):
            py.assign(self.variable(pattern), value)
            return [pattern]
        outer = py.move_to(pattern.span)
        parts: list[tuple[core.Pattern, ast.expr]]
        if isinstance(pattern, core.ListPattern):
            shape = py.literal(len(pattern.items)), py.literal(pattern.rest is not None)
            items = py.atom(py.call(operators.unpack, value, *shape))
            inner = [*pattern.items, *([pattern.rest] if pattern.rest else [])]
            parts = [(part, py.item(items, at)) for at, part in enumerate(inner)]
        else:
            value = py.atom(value)
            parts = [(part, py.call(operators.index, value, py.literal(key))) for key, part in pattern.fields]
        py.at = outer
        return [binder for part, item in parts for binder in self._bind(part, item)]

    def _block(self, block: core.Block, folded: core.Pattern | None = None) -> ast.expr:
        py = self.py
        names = [self.variable(p) if isinstance(p, core.Binder) else py.fresh() for p in block.params]
        written = [self._one_line(param.span) for param in block.params]
        doc = block_doc(written, self._opening(block))
        definition = py.function(["cx", "depth", *names], doc)
        with py.into(definition.body):
            for param, name in zip(block.params, names, strict=True):
                if not isinstance(param, core.Binder):
                    self._bind(param, py.name(name))
            outer = self._folded, self._runs_once
            self._folded, self._runs_once = folded, False
            self.deliver(block.body, None)
            self._folded, self._runs_once = outer
        return py.name(definition.name)

    def _one_line(self, span: Span) -> str:
        return " ".join(self._text[span.start : min(span.end, span.start + 400)].split())

    def _opening(self, block: core.Block) -> str:
        text = self._one_line(block.span)
        if text.startswith("{"):
            text = text[1:].removesuffix("}").strip()
        return text if len(text) <= _OPENING else text[: _OPENING - 1].rstrip() + "…"

    def _suspended(self, term: core.Term) -> ast.expr:
        return self._block(core.Block(term.span, [], term))

    # Calls

    def _form(self, function: Callable[..., Any], *args: ast.expr) -> ast.expr:
        """Call a function of `(cx, depth, …)`, one level deeper."""
        return self.py.call(function, self.py.name("cx"), self._deeper(), *args)

    def _deeper(self) -> ast.expr:
        return ast.BinOp(self.py.name("depth"), ast.Add(), self.py.literal(1), **self.py.at)

    def _followed(self, value: ast.expr, is_tail: bool) -> ast.expr:
        """`value` may be a tail call. Outside tail position, follow it."""
        py = self.py
        if is_tail:
            return value
        py.assign(name := py.fresh(), value)
        is_call = py.compare(py.call(py.name("type"), py.name(name)), ast.Is(), py.name("tuple"))
        with py.into(py.branch(is_call).body):
            py.assign(name, self._form(apply, py.item(py.name(name), 0), py.item(py.name(name), 1)))
        return py.name(name)

    def _force(self, term: core.Force, is_tail: bool = False) -> ast.expr:
        if (inner := _inlined(term)) is not term:
            return self.value(inner)
        return self._call(term.value, [], is_tail)

    def _apply(self, term: core.Apply, is_tail: bool = False) -> ast.expr:
        return self._call(term.function, term.args, is_tail)

    def _call(self, function: core.Term, terms: list[core.Term], is_tail: bool) -> ast.expr:
        py = self.py
        if isinstance(function, core.Builtin) and (native := self._native(function)).arity == len(terms):
            step = self._growing_step(terms[0]) if native.name in accumulators.FOLDS else None
            args = [
                py.atom(arg) for arg in ([step, *self._values(terms[1:])] if step else self._values(terms))
            ]
            py.set_attribute(py.name("cx"), "depth", py.name("depth"))
            result = py.call(native.function, py.name("cx"), *args)
            return py.call(ropes.flat, result) if step else result
        name = function.binder if isinstance(function, core.Var) else None
        is_exact = name in self._blocks and len(self._blocks[name].params) == len(terms)
        callee, *args = self._values(
            [function, *terms], self._growing.get(name) if name and is_exact else None
        )
        if is_tail:
            return py.tuple_of([callee, py.tuple_of(args)])
        if not is_exact:
            return self._form(apply, callee, py.tuple_of(args))
        args = [py.atom(arg) for arg in args]
        has_room = py.compare(py.name("depth"), ast.Lt(), py.attribute(py.name("cx"), "limit"))
        direct = py.call(callee, py.name("cx"), self._deeper(), *args)
        deferred = py.tuple_of([callee, py.tuple_of(args)])
        return self._followed(ast.IfExp(has_room, direct, deferred, **py.at), False)

    def _growing_step(self, term: core.Term) -> ast.expr | None:
        """A fold's block, if it grows text. A named one is compiled again, as other callers want no rope."""
        was_copying = self._is_copying
        block = self._blocks.get(term.binder) if isinstance(term, core.Var) and not was_copying else term
        if not isinstance(block, core.Block) or not (accumulator := accumulators.of_fold(block)):
            return None
        self._accumulators.add(accumulator)
        self._tested_only.update(accumulators.tested_only(block))
        self._is_copying = was_copying or block is not term
        step = self._block(block, accumulator)
        self._is_copying = was_copying
        return step

    def _native(self, term: core.Builtin) -> Native:
        native = self._natives[term.name]
        if not native.extras:
            return native
        supplied = {"site": term.site, "bindings": self._bindings}
        function = partial(native.function, **{name: supplied[name] for name in native.extras})
        return Native(native.name, function, native.arity)

    def _builtin(self, term: core.Builtin) -> ast.expr:
        return self.py.known(self._native(term))

    def _exec(self, term: core.Exec) -> ast.expr:
        head, args = self._command_line(term)
        if term.bare:
            return self._command(term, commands.dispatch, self._deeper(), head, args)
        return self._command(term, commands.external, head, args)

    def _command(self, term: core.Exec, run: Callable[..., Any], *args: ast.expr) -> ast.expr:
        """Call a function of `(cx, …)`. Only a command with a bare wildcard pays for the warning about it."""
        py = self.py
        words = [self._bare_word(arg) for arg in term.args]
        if any("*" in word or "?" in word for word in words):
            from ralx.runtime.process import wildcards

            if patterns := wildcards.patterns(words):
                name = py.literal(self._one_line(term.head.span))
                about = py.known(self._natives["glob"]), name, py.tuple_of([*map(py.literal, patterns)])
                return py.call(wildcards.run_with_patterns, py.name("cx"), *about, py.known(run), *args)
        return py.call(run, py.name("cx"), *args)

    def _bare_word(self, arg: core.Term) -> str:
        is_word = isinstance(arg, core.Const | core.Interpolate) and self._text[arg.span.start] not in "'\"#"
        return self._text[arg.span.start : arg.span.end] if is_word else ""

    def _command_line(self, term: core.Exec) -> tuple[ast.expr, ast.expr]:
        py = self.py
        head, *args = self._values([term.head, *term.args])
        return head, py.list_of(
            [py.starred(a) if isinstance(t, core.Spread) else a for t, a in zip(term.args, args, strict=True)]
        )

    # Control

    def _sequence(self, term: core.Term) -> ast.expr:
        self.deliver(term, name := self.py.fresh())
        return self.py.name(name)

    _if = _case = _sequence

    def _choose(self, term: core.If, target: str | None) -> None:
        """The generated branches follow each other and never nest, however many `elsif`s there are."""
        py = self.py
        if target is None:
            for condition, body in term.branches:
                with py.into(py.branch(self.value(condition)).body):
                    self.deliver(body, None)
            self.deliver(term.otherwise, None)
            return
        py.assign(undecided := py.fresh(), py.literal(True))
        for condition, body in term.branches:
            with py.into(py.branch(py.name(undecided)).body), py.into(py.branch(self.value(condition)).body):
                py.assign(undecided, py.literal(False))
                self.deliver(body, target)
        with py.into(py.branch(py.name(undecided)).body):
            self.deliver(term.otherwise, target)

    def _match(self, term: core.Case, target: str | None) -> None:
        py = self.py
        subject = py.atom(self.value(term.subject))
        given = py.attribute(subject, "payload")
        is_bare = py.compare(given, ast.Is(), py.literal(BARE))
        payload = core.Binder("payload", term.span)
        self._bind(payload, ast.IfExp(is_bare, py.literal(None), given, **py.at))
        read = core.Var(term.span, payload)
        for tag, arm in term.arms:
            with py.into(py.branch(py.compare(py.attribute(subject, "tag"), ast.Eq(), py.literal(tag))).body):
                if isinstance(arm, core.Block) and len(arm.params) == 1:
                    self._bind(arm.params[0], self.value(read))
                    self.deliver(arm.body, target)
                else:
                    self.deliver(core.Apply(arm.span, arm, [read]), target)

    def _try(self, term: core.Try, is_tail: bool = False) -> ast.expr:
        return self._followed(self._form(control.recover, *self._values([term.body, term.handler])), is_tail)

    def _fallback(self, term: core.Fallback, is_tail: bool = False) -> ast.expr:
        return self._followed(
            self._form(control.fall_back, *map(self._suspended, term.alternatives)), is_tail
        )

    def _guard(self, term: core.Guard) -> ast.expr:
        return self._form(control.guard, *self._values([term.body, term.cleanup]))

    def _within(self, term: core.Within) -> ast.expr:
        options = core.RecordOf(term.span, None, term.options)
        return self._form(control.within, *self._values([options, term.body]))

    def _grant(self, term: core.Grant) -> ast.expr:
        from ralx.runtime.grants.form import grant

        return self._form(grant, *self._values([core.RecordOf(term.span, None, term.options), term.body]))

    def _audit(self, term: core.Audit) -> ast.expr:
        return self._form(audit.audit, self.value(term.body))

    def _capture(self, term: core.Capture) -> ast.expr:
        return self._form(control.capture, self._suspended(term.body))

    def _pipeline(self, term: core.Pipeline) -> ast.expr:
        later = [stage.body if isinstance(stage, core.Redirect) else stage for stage in term.stages[1:]]
        relays = all(
            isinstance(each, core.Exec) and self._bare_word(each.head) in ("tee", "cat") for each in later
        )
        return self._form(relayed_pipeline if relays else pipeline, *map(self._suspended, term.stages))

    def _redirect(self, term: core.Redirect) -> ast.expr:
        """A command's arguments are evaluated before its targets, and outside them."""
        py, body = self.py, term.body
        if isinstance(body, core.Exec):
            head, args = map(py.atom, self._command_line(body))
            rest = head, args, py.literal(body.bare), self._targets(term)
            return self._command(body, commands.redirected, self._deeper(), *rest)
        if isinstance(body, core.Apply):
            body = core.Apply(body.span, self._early(body.function), [self._early(arg) for arg in body.args])
        targets = self._targets(term)
        return self._form(redirect, self._suspended(body), targets)

    def _targets(self, term: core.Redirect) -> ast.expr:
        py = self.py
        streams = (term.stdin, term.stdout, term.stderr)
        paths = iter(self._values([stream[1] for stream in streams if stream]))
        targets = [
            py.tuple_of([py.literal(s[0]), py.atom(next(paths))]) if s else py.literal(None) for s in streams
        ]
        return py.call(Redirects, *targets, py.literal(term.merge))

    def _early(self, operand: core.Term) -> core.Term:
        """Evaluate an operand now, and give a term that reads the result."""
        if isinstance(operand, (core.Const, core.Var, core.Builtin, core.Block)):
            return operand
        self._bind(binder := core.Binder("operand", operand.span), self.value(operand))
        return core.Var(operand.span, binder)


def _split(sequence: core.Sequence) -> tuple[list[core.Term], core.Term]:
    """The statements that run for their effects, and the term that gives the sequence its value."""
    statements = sequence.statements
    if not statements or isinstance(statements[-1], (core.Let, core.LetRec)):
        return statements, core.Const(sequence.span, None)
    return statements[:-1], statements[-1]


def _inlined(term: core.Term) -> core.Term:
    """A block that is forced where it is written can be replaced by its body, since all names are unique."""
    while isinstance(term, core.Force) and isinstance(term.value, core.Block) and not term.value.params:
        term = term.value.body
    return term
