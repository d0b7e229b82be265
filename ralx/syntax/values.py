"""The grammar of atoms: words, strings, variables, tags, forces, indexes, collections and `$[…]`."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from ralx.syntax import tree
from ralx.syntax.cursor import ATOM_STARTS, Cursor
from ralx.syntax.lexer import Token
from ralx.syntax.patterns import TAG_AS_KEY
from ralx.syntax.source import Source, Span
from ralx.syntax.words import is_home, is_name, is_numeral, number_text, word_value

MAX_CHAIN = 256
"""Operators and indexes deepen the tree without nesting, and every later pass recurses over that depth."""
MAX_RUN = 64
"""Elaboration names the result so far after this many operators in a row, so a longer run is no deeper."""

_LEVELS = (("||",), ("&&",), ("==", "!=", "<", ">", "<=", ">="), ("+", "-"), ("*", "/", "%"))
_PRECEDENCE = {op: level for level, ops in enumerate(_LEVELS) for op in ops}
_ANY_OPERANDS = ("||", "&&", "==", "!=")


class ValueParser(Cursor, ABC):
    """Each level of nesting costs at most ten Python frames, so 64 fit the default recursion limit."""

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._chain = 0
        """The most operators and indexes on any path through what the current atom has read so far."""
        self._primaries: dict[str, Callable[[], tree.Term]] = {
            "word": self._word,
            "string": self._string,
            "quote": self._interpolation,
            "variable": self._variable,
            "enclosed": self._variable,
            "tag": self._tagged,
            "!": self._force,
            "$[": self._expression,
            "{": self.block,
            "[": self._collection,
            "(": self._unit,
        }

    @abstractmethod
    def block(self) -> tree.Block: ...

    def atom(self, what: str = "a value", *, in_string: bool = False) -> tree.Term:
        start = self.token.start
        primary = self._primaries.get(self.token.kind)
        if primary is None:
            self.expected(what)
        outer, self._chain = self._chain, 0
        value = primary()
        if self.token.start == self.last.end:
            value = self._indexes(value, start)
            if not in_string:
                self.end_word(start)
        self._chain = max(outer, self._chain)
        return value

    def spread(self) -> tree.Spread:
        start = self.take().start
        self.attach("spread a list with `...$items`")
        value = self.atom()
        return tree.Spread(self.since(start), value)

    def _indexes(self, target: tree.Term, start: int) -> tree.Term:
        while self.token.kind == "[" and self.touches() and self.last.kind != "enclosed":
            bracket = self.enter()
            if self.token.kind in ("{", "[", "(", "]"):
                self.expected("a key", "index with a label, a number or a variable: `$r[name]`, `$xs[0]`")
            key = self.atom("a key")
            self.leave("]", "an index is one key; compute it with `$xs[$[$i + 1]]`")
            self._lengthen_chain(bracket)
            target = tree.Index(self.since(start), target, key)
        return target

    def _lengthen_chain(self, link: Token) -> None:
        self._chain += 1
        if self._chain > MAX_CHAIN:
            message = f"more than {MAX_CHAIN} operators or indexes apply one inside another here"
            self.refuse(link, "P0002", message, "split the expression, naming its parts with `let`")

    def _word(self) -> tree.Term:
        token = self.take()
        span, word = token.span, token.value
        if not is_home(word):
            value = word_value(word)
            is_respelled = not isinstance(value, (str, bool)) and number_text(value) != word
            return tree.Const(span, value, "", word if is_respelled else None)
        home = tree.Home(Span(span.start, span.start + 1))
        if word == "~":
            return home
        return tree.Interpolation(span, [home, tree.Const(Span(span.start + 1, span.end), word[1:], '"')])

    def _string(self) -> tree.Term:
        token = self.take()
        return tree.Const(token.span, token.value, "'")

    def _variable(self) -> tree.Term:
        token = self.take()
        return tree.Variable(token.span, token.value, token.kind == "enclosed")

    def _unit(self) -> tree.Term:
        opener = self.take()
        if not self.accept(")"):
            hint = "run a command for its value with `!{cmd args}`, and compute with `$[($a + 1) * 2]`"
            self.refuse(opener, "P0001", "parentheses group only inside `$[…]`", hint)
        return tree.Const(self.since(opener.start), None)

    def _interpolation(self) -> tree.Term:
        start = self.take().start
        parts: list[tree.Term] = []
        while not self.accept("unquote"):
            at = self.token.start
            if self.token.kind == "text":
                pieces = []
                while self.token.kind == "text":
                    pieces.append(self.take().value)
                if text := "".join(pieces):
                    parts.append(tree.Const(self.since(at), text, '"'))
            elif self.accept("~"):
                parts.append(tree.Home(self.since(at)))
            else:
                parts.append(self.atom(in_string=True))
        span = self.since(start)
        match parts:
            case []:
                return tree.Const(span, "", '"')
            case [tree.Const(value=str(text), quote='"')]:
                return tree.Const(span, text, '"')
        return tree.Interpolation(span, parts)

    def _tagged(self) -> tree.Term:
        tag = self.token
        payload = None
        if self.following.kind in ATOM_STARTS and self.following.start > tag.end:
            self.enter()
            payload = self.atom()
            self.nesting -= 1
        else:
            self.take()
            self.end_word(tag.start)
        return tree.Tagged(self.since(tag.start), tag.value, payload)

    def _force(self) -> tree.Term:
        # `!{…}` is one form, which its block counts.
        nests = self.following.kind not in ("{", "variable", "enclosed")
        start = (self.enter() if nests else self.take()).start
        self.attach("`!{…}` and `!$block` run a block, and a Boolean is negated with `$[not $b]`")
        operand = self.token
        value = self._primaries[operand.kind]()
        if operand.kind == "variable":
            value = self._indexes(value, operand.start)
        self.nesting -= nests
        return tree.Force(self.since(start), value)

    def _collection(self) -> tree.Term:
        start = self.token.start
        entries: list[tree.Term | tuple[tree.Term, tree.Term]] = []
        is_map = False
        for _ in self.entries():
            first = self.token
            if first.kind == "...":
                entries.append(self.spread())
            elif first.kind == ":" and not entries and not is_map:
                self.take()
                if self.token.kind != "]":
                    self.expected("`]`", '`[:]` is the empty map; any other has data keys: `["a": 1]`')
                is_map = True
            elif self.following.kind == ":" and (label := self.label(first)) is not None:
                self.take()
                key = tree.Const(self.since(first.start), label, "'" if first.kind == "string" else "")
                self.take()
                entries.append((key, self.atom()))
            else:
                item = self.atom()
                if self.accept(":"):
                    self._check_data_key(first, item)
                    is_map = True
                    entries.append((item, self.atom()))
                else:
                    entries.append(item)
        span = self.since(start)
        items = [entry for entry in entries if not isinstance(entry, tuple)]
        if len(items) == len(entries) and not is_map:
            return tree.ListOf(span, items)
        for item in items:
            if not isinstance(item, tree.Spread):
                hint = "give every entry a key, `[a: 1, b: 2]`, or none, `[1, 2]`"
                self.refuse(item.span, "P0006", "this entry has no key, but others here do", hint)
        keyed = [entry for entry in entries if isinstance(entry, (tuple, tree.Spread))]
        return tree.MapOf(span, keyed) if is_map else self._record(span, keyed)

    def _check_data_key(self, first: Token, key: tree.Term) -> None:
        if first.kind == "tag":
            self.refuse(first, "P0006", *TAG_AS_KEY)
        if first.kind not in ("quote", "variable", "enclosed", "!", "$["):
            hint = "a key is a name, a quoted string or a `$variable`: put this one in quotes"
            self.refuse(key.span, "P0006", f"`{self.quoted(key.span)}` cannot be a key", hint)

    def _record(self, span: Span, entries: list[tuple[tree.Term, tree.Term] | tree.Spread]) -> tree.RecordOf:
        base, fields, labels = None, [], []
        for entry in entries:
            if isinstance(entry, tuple):
                key, value = entry
                assert isinstance(key, tree.Const)
                fields.append((str(key.value), value))
                labels.append(key.span)
            elif fields:
                hint = "write the spread first, `[...$base, field: 1]`; the fields after it replace its own"
                self.refuse(entry.span, "P0006", "a record's spread must come before its fields", hint)
            elif base is not None:
                hint = 'a record updates one base; maps can merge several: `[...$a, ...$b, "key": 1]`'
                self.refuse(entry.span, "P0006", "a record can have only one spread", hint)
            else:
                base = entry.value
        return tree.RecordOf(span, base, fields, labels)

    def _expression(self) -> tree.Term:
        """`$[…]`, or parentheses inside one. A stack stands in for a function per level of precedence."""
        closer = ")" if self.enter().kind == "(" else "]"
        outer = self._chain
        waiting: list[tuple[int, tree.Term, int, Token, int]] = []
        while True:
            start, self._chain, run = self.token.start, 0, 0
            right = self._operand()
            level = _PRECEDENCE.get(self.token.value, -1) if self.token.kind == "operator" else -1
            while waiting and _PRECEDENCE[waiting[-1][3].value] >= level:
                start, left, left_chain, op, run = waiting.pop()
                if op.value not in _ANY_OPERANDS:
                    self._check_not_word(left, op)
                    self._check_not_word(right, op)
                if run < MAX_RUN:
                    self._chain = max(self._chain, left_chain)
                else:
                    self._chain = max(self._chain + MAX_RUN, left_chain) - 1
                self._lengthen_chain(op)
                run += 1
                right = tree.Binary(self.since(start), op.value, left, right)
            if level < 0:
                break
            waiting.append((start, right, self._chain, self.take(), run))
        if self.token.kind != closer:
            self.expected(f"an operator or `{closer}`", self._operator_advice())
        self.leave(closer)
        self._chain = max(outer, self._chain)
        return right

    def _operator_advice(self) -> str | None:
        if self.token.value == "=":
            return "compare with `==`"
        if self.token.value in ("and", "or"):
            return "the Boolean operators are `&&`, `||` and `not`"
        if self.token.kind in ATOM_STARTS:
            return "to call a function inside `$[…]`, run it in a block: `$[!{length $xs} / 2]`"
        return None

    def _operand(self) -> tree.Term:
        token, following = self.token, self.following
        if token.kind == "(" and following.kind != ")":
            return self._expression()
        sign = token.value if token.kind == "operator" and token.value in ("+", "-") else ""
        if sign and following.kind == "word" and following.start == token.end:
            # The least Int has no positive counterpart to negate, so a sign belongs to its numeral.
            number = word_value(sign + following.value)
            if not isinstance(number, str):
                self.take()
                self.take()
                return tree.Const(self.since(token.start), number)
        if sign != "-" and not self.at_word("not"):
            operand = self.atom("an operand")
            if isinstance(operand, tree.Const):
                operand.spelling = None
            return operand
        self.enter()
        operand = self._operand()
        self.nesting -= 1
        if sign:
            self._check_not_word(operand, token)
        return tree.Unary(self.since(token.start), "-" if sign else "not", operand)

    def _check_not_word(self, operand: tree.Term, op: Token) -> None:
        if not (isinstance(operand, tree.Const) and isinstance(operand.value, str) and not operand.quote):
            return
        word = self.quoted(operand.span)
        if is_name(operand.value):
            hint = f"did you mean `${word}`?"
        elif is_numeral(operand.value):
            hint = "it is out of range: an Int has 64 bits, and a Float must be finite"
        else:
            hint = "numbers are decimal, without separators, and an exponent needs a point: `1.0e6`"
        message = f"the bare word `{word}` is text, so `{op.value}` cannot take it"
        self.refuse(operand.span, "P0007", message, hint)
