"""From the surface tree to core terms, in place: names resolved, named blocks ordered, sugar removed."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from ralx.checker import core
from ralx.checker.complaints import Complaints
from ralx.checker.names import Names, Scope
from ralx.checker.signatures import AS_WRITTEN, OPTIONS_AT
from ralx.syntax import tree
from ralx.syntax.source import Span
from ralx.syntax.values import MAX_RUN

_WITH_OPTIONS = {AS_WRITTEN[name]: name for name in OPTIONS_AT}


def _block_binder(statement: tree.Term) -> core.Binder | None:
    """The binder of a `let NAME = { … }`."""
    if isinstance(statement, tree.Let) and isinstance(statement.value, tree.Block):
        pattern = statement.pattern
        if isinstance(pattern, tree.Binder) and pattern.name != "_":
            return pattern
    return None


def _may_be_bash(arg: tree.Term, head: tree.Term) -> bool:
    word = arg.value if isinstance(arg, tree.Const) else None
    return isinstance(word, str) and (
        word.endswith("\\") or (word.startswith("-") and getattr(head, "value", "") in ("echo", "command"))
    )


class Elaboration:
    def __init__(self, names: Names, complaints: Complaints) -> None:
        self.names, self.complaints = names, complaints

    def program(self, program: tree.Program) -> core.Sequence:
        statements: list[core.Term] = []
        latest: dict[str, core.Binder] = {}
        for statement in self.statements(program.body):
            statements.append(statement)
            for binder in core.bound_by(statement):
                self.warn_if_hiding(binder)
                kept = latest.setdefault(binder.name, binder)
                if kept.span <= binder.span:
                    latest[binder.name] = binder
                elif binder.name != "_":
                    # Ordering put this after a later binding of its name, which the session must keep.
                    again = core.Binder(kept.name, kept.span)
                    statements.append(core.Let(kept.span, again, core.Var(kept.span, kept)))
        return core.Sequence(program.span, statements)

    def warn_if_hiding(self, binder: core.Binder) -> None:
        library = self.names.library
        if binder.name in library and library[binder.name].prelude and binder.name not in self.names.session:
            self.complaints.warn(
                "P0031",
                f"this binding hides the prelude's `{binder.name}`",
                binder.span,
                f"choose another name if the script also needs the prelude's `{binder.name}`",
            )

    def statements(self, body: list[tree.Term]) -> list[core.Term]:
        scope = Scope(body)
        named = [_block_binder(statement) for statement in body]
        for position, binder in enumerate(named):
            if binder:
                scope.blocks.setdefault(binder.name, (binder, position))
        self.names.scopes.append(scope)
        terms: list[core.Term] = []
        reads = []
        for position, statement in enumerate(body):
            scope.reads, scope.in_named_block = set(), named[position] is not None
            reads.append(scope.reads)
            if isinstance(statement, tree.Let):
                terms.append(self.let(statement, named[position], scope, position))
            else:
                terms.append(self.term(statement))
        self.names.scopes.pop()
        return self.ordered(terms, named, reads) if scope.blocks else terms

    def let(self, let: tree.Let, named: core.Binder | None, scope: Scope, position: int) -> core.Let:
        if named:
            self.bind(named, scope, position)  # The block can see itself.
        let.value, pattern = self.term(let.value), let.pattern
        self.bind(pattern, scope, position)
        if isinstance(let.value, core.Apply) and isinstance(pattern, core.Binder) and pattern.name != "_":
            let.value = self.labelled(let.value, core.Const(pattern.span, pattern.name))
        return let

    def labelled(self, call: core.Apply, label: core.Const) -> core.Term:
        """A spawn that has no label takes the name that it is bound to."""
        match call.function, call.args:
            case core.Builtin(name="spawn"), [block]:
                return self.apply(call.span, call.function, [label, block])
            case core.Builtin(name="_spawn-job"), [core.RecordOf(fields=fields), _]:
                if "label" not in dict(fields):
                    fields.append(("label", label))
        return call

    def ordered(
        self, terms: list[core.Term], named: list[core.Binder | None], reads: list[set[int]]
    ) -> list[core.Term]:
        from ralx.checker.ordering import schedule

        order, early = schedule([binder is not None for binder in named], reads)
        for use in early:
            block, value = core.bound_by(terms[use.block])[0], terms[use.value]
            needed = ", ".join(binder.name for binder in core.bound_by(value))
            self.complaints.add(
                "T0072",
                f"`{block.name}` is used here, but it needs `{needed}`, which is not bound yet",
                terms[use.statement].span,
                f"bind `{needed}` above this statement",
                (value.span, "bound here"),
            )
        result = []
        for group in order:
            first = terms[group[0]]
            if len(group) > 1 or group[0] in reads[group[0]]:
                bindings = []
                for position in group:
                    binder, let = named[position], terms[position]
                    assert binder and isinstance(let, core.Let) and isinstance(let.value, core.Block)
                    bindings.append((binder, let.value))
                first = core.LetRec(first.span, bindings)
            result.append(first)
        if named[-1] and not isinstance(result[-1], core.Let | core.LetRec):
            result.append(core.Const(terms[-1].span, None))
        return result

    def bind(self, pattern: core.Pattern, scope: Scope, position: int) -> None:
        for binder in core.binders(pattern):
            if binder.name != "_":
                scope.bound[binder.name] = (binder, position)

    def block(self, block: tree.Block) -> core.Block:
        params, scope = block.params, Scope([])
        for param in params:
            self.bind(param, scope, 0)
        self.names.scopes.append(scope)
        body = self.statements(block.body)
        self.names.scopes.pop()
        if len(body) == 1 and not isinstance(body[0], core.Let | core.LetRec):
            return core.Block(block.span, params, body[0])
        return core.Block(block.span, params, core.Sequence(block.span, body))

    def terms(self, terms: list[tree.Term]) -> list[core.Term]:
        return [self.term(term) for term in terms]

    def term(self, term: tree.Term) -> core.Term:
        span = term.span
        match term:
            case tree.Const():
                if term.quote == '"' and "$" in str(term.value):
                    from ralx.checker.lookalikes import check_text

                    check_text(term, self.complaints)
                return term
            case tree.Variable():
                return self.names.resolve(term.name, span) or self.unbound(term)
            case tree.Command():
                return self.command(term)
            case tree.Block():
                return self.block(term)
            case tree.Binary():
                return self.operators(term)
            case tree.Return():
                value = self.term(term.value)
                return core.Return(span, value) if isinstance(value, core.Force) else value
            case tree.Interpolation():
                return core.Interpolate(span, self.terms(term.parts))
            case tree.Home():
                return core.Force(span, core.Builtin(span, "home"))
            case tree.If():
                return self.conditional(term)
            case tree.RecordOf():
                self.refuse_repeats(zip([label for label, _ in term.fields], term.label_spans, strict=True))
            case tree.MapOf():
                keys = [entry[0] for entry in term.entries if isinstance(entry, tuple)]
                self.refuse_repeats((str(key.value), key.span) for key in keys if isinstance(key, tree.Const))
            case tree.Fallback():
                for later in term.alternatives[1:]:
                    if self.complaints.source.text[later.span.start - 1] == "?":
                        from ralx.checker.lookalikes import check_fallback

                        check_fallback(later, self.complaints)
        fields: tuple[str, ...] = term.__match_args__
        for name in fields[1:]:  # Every other form keeps its node, whose first field is the span.
            part = getattr(term, name)
            setattr(term, name, self.term(part) if isinstance(part, tree.Term) else self.parts(part))
        return term

    def parts(self, held: Any) -> Any:
        """A list or a pair, with each term in it elaborated, from left to right."""
        if type(held) not in (list, tuple):
            return held
        done = [self.term(part) if isinstance(part, tree.Term) else self.parts(part) for part in held]
        return type(held)(done)

    def operators(self, last: tree.Binary) -> core.Term:
        """A run of left-associated operators, cut into statements so that any length stays shallow."""
        run = [last]
        while isinstance(left := run[-1].left, tree.Binary):
            run.append(left)
        result = self.term(left)
        steps: list[core.Term] = []
        for done, link in enumerate(reversed(run)):
            if done and done % MAX_RUN == 0:
                so_far = core.Binder("_so_far", result.span)
                steps.append(core.Let(result.span, so_far, result))
                result = core.Var(result.span, so_far)
            result = core.Binary(link.span, link.op, result, self.term(link.right))
        return core.Sequence(last.span, [*steps, result]) if steps else result

    def unbound(self, variable: tree.Variable) -> core.Term:
        source, span = self.complaints.source, variable.span
        if variable.name != "SCRIPT":
            message = f"undefined variable: ${variable.name}"
            self.complaints.add("T0071", message, span, self.names.advice(variable, source))
            return core.Var(span, core.Binder(variable.name, span))
        if not source.is_file:
            message = "`$SCRIPT` names the script's file, and this program is not in a file"
            self.complaints.add("P0030", message, span, "save it as a script, or start from `!{cwd}`")
        return core.Const(span, source.name)

    def refuse_repeats(self, keys: Iterable[tuple[str, Span]]) -> None:
        first: dict[str, Span] = {}
        for key, span in keys:
            if first.setdefault(key, span) is not span:
                message = f"the key `{key}` is written twice in one literal"
                self.complaints.add("T0022", message, span, "keep one of them", (first[key], "first here"))

    def command(self, command: tree.Command) -> core.Term:
        span, head = command.span, command.head
        function: core.Term | None = None
        if command.form == "value":
            function = self.term(head)
        elif command.form == "bare" and isinstance(head, tree.Const):
            function = self.names.resolve(str(head.value), head.span)
        if function is None:
            if any(_may_be_bash(arg, head) for arg in command.args):
                from ralx.checker.lookalikes import check_arguments

                check_arguments(command, self.complaints)
            return core.Exec(span, self.term(head), command.form == "bare", self.terms(command.args))
        return self.apply(span, function, self.terms(command.args))

    def apply(self, span: Span, function: core.Term, args: list[core.Term]) -> core.Term:
        if isinstance(function, core.Builtin):
            if function.name in ("exit", "quit") and not args:
                args = [core.Const(span, 0)]
            elif with_options := self.with_options(function, args):
                function = with_options
            elif function.name == "spawn" and len(args) == 2 and "_spawn-labelled" in self.names.library:
                function = core.Builtin(function.span, "_spawn-labelled")
        return core.Apply(span, function, args) if args else core.Force(span, function)

    def with_options(self, function: core.Builtin, args: list[core.Term]) -> core.Builtin | None:
        """The builtin that a call stands for, if it has a written record of options. `[]` is one, too."""
        name = _WITH_OPTIONS.get(function.name)
        if name is None or name not in self.names.library:
            return None
        at = OPTIONS_AT[name]
        if at < len(args) and isinstance(empty := args[at], core.ListOf) and not empty.items:
            args[at] = core.RecordOf(empty.span, None, [])
        if at < len(args) and isinstance(record := args[at], core.RecordOf):
            return core.Builtin(function.span, name, is_checked="resume" in dict(record.fields))
        if at == 0 and len(args) > 1 and isinstance(args[1], core.RecordOf):
            hint = "a label is one of them: spawn [label: 'name', timeout: '2m'] { … }"
            self.complaints.add("T0077", "the options of `spawn` come first", args[1].span, hint)
            del args[1]
        elif 0 < at == len(args) - 1 and isinstance(args[0], core.RecordOf):
            message = f"the options of `{function.name}` come last"
            self.complaints.add("T0077", message, args[0].span, f"write {function.name} BLOCK LIST [jobs: 4]")
            args[:] = [*args[1:], core.Const(args[0].span, 0)]
        return None

    def conditional(self, form: tree.If) -> core.Term:
        branches = [(self.term(condition), self.arm(arm)) for condition, arm in form.branches]
        if form.otherwise:
            return core.If(form.span, branches, self.arm(form.otherwise))
        branches = [
            (condition, core.Sequence(arm.span, [arm, core.Const(arm.span, None)]))
            for condition, arm in branches
        ]
        return core.If(form.span, branches, core.Const(form.span, None))

    def arm(self, arm: tree.Term) -> core.Term:
        value = self.term(arm)
        return (
            value.body if isinstance(value, core.Block) and not value.params else core.Force(arm.span, value)
        )
