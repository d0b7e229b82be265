"""The grammar of statements, stages and control forms, and `parse`, the way into this package."""

from collections.abc import Callable

from ralx.syntax import habits, tree
from ralx.syntax.cursor import ATOM_STARTS
from ralx.syntax.diagnostics import Diagnostic, StaticError
from ralx.syntax.lexer import Token
from ralx.syntax.patterns import pattern
from ralx.syntax.redirects import Redirects
from ralx.syntax.source import Source, Span
from ralx.syntax.values import ValueParser
from ralx.syntax.words import KEYWORDS, first_surrogate, is_home

_SCOPES: dict[str, tuple[Callable[..., tree.Term], str]] = {
    "try": (tree.Try, "try { body } { |error| handler }"),
    "guard": (tree.Guard, "guard { body } { cleanup }"),
    "audit": (tree.Audit, "audit { body }"),
    "within": (tree.Within, "within [dir: $path] { body }"),
    "grant": (tree.Grant, "grant [fs: [read: $places]] { body }"),
}
_CASE_SHAPE = "write case $value [`ok: { |x| … }, `err: { |e| … }]"


def parse(source: Source) -> tree.Program:
    """The tree of a whole source, or a `StaticError` with the first thing that is wrong in it."""
    if (at := first_surrogate(source.text)) is not None:
        location = source.locate(Span(at, at + 1))._replace(text=None)
        raise StaticError(
            [Diagnostic("L0006", "the source is not valid UTF-8", location, "save it as UTF-8")]
        )
    try:
        return _program(source)
    except StaticError as refusal:
        if cause := early_close(source, refusal.diagnostics[0]):
            raise StaticError([cause]) from None
        raise


def early_close(source: Source, error: Diagnostic | None = None) -> Diagnostic | None:
    """A raw string that its own text seems to close. `error` is why the source does not parse."""
    if source.text.count("'#") < 2:
        return None
    from ralx.syntax.fences import closed_early

    return closed_early(source, _program, error)


def _program(source: Source) -> tree.Program:
    return tree.Program(Span(0, len(source.text)), Parser(source).statements("end"))


class Parser(ValueParser):
    def statements(self, closer: str) -> list[tree.Term]:
        body: list[tree.Term] = []
        while (kind := self.token.kind) != closer:
            if kind in ("newline", ";"):
                self.take()
                continue
            body.append(self.statement(body, closer))
        return body

    def statement(self, earlier: list[tree.Term], closer: str) -> tree.Term:
        if self.at_word("do") and earlier:
            self._check_not_bash_loop(earlier[-1])
        statement = self._binding() if self.at_word("let") else self._chain_of_stages()
        self.end_statement(closer)
        return statement

    def end_statement(self, closer: str) -> None:
        if self.token.kind not in ("newline", ";", closer):
            hint = "separate statements with a newline or `;`" if self.token.kind in ATOM_STARTS else None
            self.expected("the end of the statement", hint)

    def _check_not_bash_loop(self, previous: tree.Term) -> None:
        """`for x in …; do` is well formed as two commands, but is never meant as that."""
        match previous:
            case tree.Command(form="bare", head=tree.Const(value="for" | "while" | "until" as keyword)):
                self.refuse(previous.span, "P0004", f"ral has no `{keyword} …; do` loop", habits.LOOP)

    def block(self) -> tree.Block:
        start = self.enter().start
        self.accept("newline")
        params = []
        bar = self.token
        if bar.kind == "||" or bar.kind == self.following.kind == "|":
            hint = "a block without parameters has no bars: `{ … }`"
            self.refuse(bar, "P0005", "there is no parameter between these bars", hint)
        if self.accept("|"):
            while not self.accept("|"):
                if self.token.kind in ("newline", ";", "}"):
                    self.expected("a `|` to end the parameters", "write `{ |a b| … }`")
                at = self.token.start
                params.append(pattern(self))
                if self.token.value != ",":
                    self.end_word(at)
        body = self.statements("}")
        self.leave("}")
        return tree.Block(self.since(start), params, body)

    def _binding(self) -> tree.Let:
        start = self.take().start
        target = pattern(self)
        if not self.at_word("="):
            self.expected("`=`", "write `let name = value`, with a space on each side of the `=`")
        self.take()
        self._await_more("a value or a command after `=`")
        value = self._chain_of_stages()
        return tree.Let(self.since(start), target, value)

    def _await_more(self, what: str, hint: str | None = None) -> None:
        """Go on to something that may start on a later line."""
        self.accept("newline")
        if self.token.kind not in ATOM_STARTS and self.token.kind != "^":
            self.expected(what, hint, can_continue=True)

    def _chain_of_stages(self) -> tree.Term:
        alternatives: list[tree.Term] = []
        chain_start = self.token.start
        while True:
            start = self.token.start
            stages = [self._stage()]
            while self.continues("|"):
                self._await_more("a command after `|`")
                stages.append(self._stage())
            alternatives.append(tree.Pipeline(self.since(start), stages) if len(stages) > 1 else stages[0])
            if not self.continues("?"):
                break
            self._await_more("a command after `?`", "`a ? b` runs `b` if `a` fails; as text, quote it: '?'")
        return (
            tree.Fallback(self.since(chain_start), alternatives) if len(alternatives) > 1 else alternatives[0]
        )

    def _stage(self) -> tree.Term:
        first = self.token
        command = None
        body: tree.Term
        if first.kind == "word" and first.value in KEYWORDS:
            self._check_starts_a_stage(first)
            self.take()
            self.end_word(first.start)
            if first.value == "return":
                body = self._return(first)
            elif first.value == "if":
                body = self._conditional(first)
            elif first.value == "case":
                body = self._case(first)
            else:
                body = self._scope(first)
        elif self.accept("^"):
            body = command = self._caret(first)
        else:
            if first.kind not in ATOM_STARTS:
                self._refuse_as_head(first)
            body = command = _command(first, self.atom())
        redirects = None
        while True:
            kind = self.token.kind
            if kind == "redirect":
                redirects = redirects or Redirects(self)
                redirects.read()
            elif command and (kind in ATOM_STARTS or kind == "..."):
                command.args.append(self.spread() if kind == "..." else self.atom())
                command.span = self.since(first.start)
            else:
                break
        if command and command.form == "value" and not command.args:
            body = command.head
        return redirects.around(body, first.start) if redirects else body

    def _check_starts_a_stage(self, keyword: Token) -> None:
        if keyword.value == "let":
            hint = "bind the whole of it instead: `let x = a | b`, or `let x = a ? b`"
            self.refuse(
                keyword, "P0009", "`let` starts a statement, so it cannot follow `|`, `?` or `=`", hint
            )
        if keyword.value in ("elsif", "else"):
            hint = "it comes straight after the block of an `if`, with no `;` or redirect between"
            self.refuse(keyword, "P0009", f"this `{keyword.value}` belongs to no `if`", hint)

    def _refuse_as_head(self, token: Token) -> None:
        hint = None
        if token.kind in ("|", "?"):
            hint = f"`{token.kind}` joins two commands, and only a newline, not `;`, may come before it"
        elif token.kind == "redirect":
            hint = "a redirect comes after its command: `cmd > file`"
        self.expected("a command", hint)

    def _caret(self, caret: Token) -> tree.Command:
        self.attach("`^name` runs the external command of that name")
        name = self.token
        if name.kind != "word" or "/" in name.value or is_home(name.value):
            self.expected("the plain name of a command after `^`", "a path runs as it is, without `^`")
        self.take()
        self.end_word(caret.start)
        head = tree.Const(self.since(name.start), name.value)
        return tree.Command(self.since(caret.start), "caret", head, [])

    def _return(self, keyword: Token) -> tree.Return:
        if self.token.kind not in ATOM_STARTS:
            span = self.since(keyword.start)
            return tree.Return(span, tree.Const(span, None))
        value = self.atom()
        if self.token.kind in ATOM_STARTS:
            hint = "return a call as `return !{f $x}`, arithmetic as `return $[$a + 1]`, several as a list"
            self.refuse(self.token, "P0009", "`return` takes at most one value", hint)
        return tree.Return(self.since(keyword.start), value)

    def _conditional(self, keyword: Token) -> tree.If:
        branches: list[tuple[tree.Term, tree.Term]] = []
        while not branches or self.continues("word", "elsif"):
            self.end_word(self.last.start)
            self._await_more("a condition", habits.CONDITIONAL)
            condition = self.atom()
            self._await_more("a block after the condition", habits.CONDITIONAL)
            branches.append((condition, self._check_arm(self.atom())))
        otherwise = None
        if self.continues("word", "else"):
            self.end_word(self.last.start)
            self._await_more("a block after `else`")
            if self.at_word("if"):
                self.expected("a block after `else`", "write `elsif` for `else if`")
            otherwise = self._check_arm(self.atom())
        elif self.token.kind in ATOM_STARTS:
            self.expected("`elsif`, `else` or the end of the statement", habits.CONDITIONAL)
        return tree.If(self.since(keyword.start), branches, otherwise)

    def _check_arm(self, arm: tree.Term) -> tree.Term:
        if not isinstance(arm, (tree.Block, tree.Variable)):
            if isinstance(arm, (tree.Index, tree.Force)):
                hint = f"it would run before the choice: bind it first, `let arm = {self.quoted(arm.span)}`"
            else:
                hint = "put it in braces; a condition is one value, such as `$[$n > 0]` or `!{is-file $path}`"
            self.refuse(arm.span, "P0009", "an arm must be a block, or a `$name` that holds one", hint)
        return arm

    def _case(self, keyword: Token) -> tree.Case:
        self._await_more("a variant after `case`", _CASE_SHAPE)
        subject = self.atom()
        self.accept("newline")
        if self.token.kind != "[":
            self.expected("the arms of `case`, written out in `[…]`", _CASE_SHAPE, can_continue=True)
        start = self.token.start
        arms, seen = [], dict[str, Span]()
        for _ in self.entries():
            tag = self.token
            if tag.kind == "...":
                self.refuse(
                    tag, "P0009", "`case` takes no spread: write out an arm for each tag", _CASE_SHAPE
                )
            if not self.accept("tag"):
                self.expected("a tag to start an arm", _CASE_SHAPE)
            self._check_new(tag, seen, "`case` already has an arm for")
            self.colon("the tag")
            arms.append((tag.value, self._check_arm(self.atom("an arm"))))
        if not arms:
            self.refuse(self.since(start), "P0009", "`case` needs at least one arm", _CASE_SHAPE)
        return tree.Case(self.since(keyword.start), subject, arms)

    def _check_new(self, name: Token, seen: dict[str, Span], complaint: str) -> None:
        if seen.setdefault(name.value, name.span) != name.span:
            first = (seen[name.value], "first written here")
            self.refuse(
                name, "P0009", f"{complaint} {self.quoted(name)}", "keep one of the two", related=first
            )

    def _scope(self, keyword: Token) -> tree.Term:
        form = keyword.value
        shape = f"write `{_SCOPES[form][1]}`, starting each part on the line where the one before ends"
        options = [self._options(form)] if form in ("within", "grant") else []
        operands: list[tree.Term] = []
        for _ in range(2 if form in ("try", "guard") else 1):
            if self.token.kind not in ATOM_STARTS:
                self.expected(f"{'a second' if operands else 'a'} block for `{form}`", shape)
            operands.append(self.atom())
        if self.token.kind in ATOM_STARTS:
            self.refuse(self.token, "P0009", f"this is one operand too many for `{form}`", shape)
        return _SCOPES[form][0](self.since(keyword.start), *options, *operands)

    def _options(self, form: str) -> list[tuple[str, tree.Term]]:
        hint = f"write each option's name, and compute only its value: `{_SCOPES[form][1]}`; `[]` sets none"
        if self.token.kind != "[":
            self.expected(f"the options of `{form}`, written out in `[…]`", hint)
        start = self.token.start
        options, seen = [], dict[str, Span]()
        for _ in self.entries():
            token = self.token
            if token.kind == "...":
                self.refuse(token, "P0009", f"options cannot be spread into `{form}`", hint)
            name = self.label(token)
            if name is None:
                self.expected(f"the name of an option of `{form}`", hint)
            self.take()
            self._check_new(token, seen, f"`{form}` already has the option")
            self.colon("the option's name")
            value = self.atom()
            if form == "within" and name == "handlers":
                value = self._handlers(value)
            options.append((name, value))
        self.end_word(start)
        return options

    def _handlers(self, table: tree.Term) -> tree.RecordOf:
        if isinstance(table, tree.ListOf) and not table.items:
            return tree.RecordOf(table.span, None, [])
        if not isinstance(table, tree.RecordOf) or table.base is not None:
            hint = "write `handlers: [git: { |args| … }, 'g++': $arm]`, with no spread or computed key"
            self.refuse(table.span, "P0009", "`handlers` must name its commands in the text itself", hint)
        return table


def _command(first: Token, head: tree.Term) -> tree.Command:
    """A command with no arguments yet, whose form is decided by how its head is spelled."""
    if first.kind == "word":
        if isinstance(head, tree.Interpolation):
            return tree.Command(head.span, "path", head, [])
        if isinstance(head, tree.Const) and isinstance(head.value, str):
            return tree.Command(head.span, "path" if "/" in head.value else "bare", head, [])
    return tree.Command(Span(first.start, head.span.end), "value", head, [])
