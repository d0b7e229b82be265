"""Text to tokens with spans.

The lexer never raises and never recurses. Whatever is wrong becomes an `error` token, and scanning goes on,
so that half-typed input can be highlighted. Tokens come in order, and only blanks lie between them.
"""

import re
from collections.abc import Iterable, Iterator
from functools import cache

from ralx.syntax import habits
from ralx.syntax.node import node
from ralx.syntax.source import Span
from ralx.syntax.words import NAME, Mode, word_pattern


@node
class Fault:
    """What an `error` token has to say."""

    code: str
    message: str
    hint: str
    opener: Span | None = None
    """The delimiter that was left open."""
    unfinished: bool = False


@node
class Token:
    """`kind` is the spelling itself for punctuation, and otherwise one of:

    word, operator (in `$[…]`), redirect, comment   `value` is the spelling
    variable, enclosed (`$(name)`), tag             `value` is the name
    string (single-quoted or raw), text             `value` is the contents
    quote, unquote                                  around the `text`, `~` and splices of a "…" string
    newline, end, error
    """

    kind: str
    start: int
    end: int
    value: str = ""
    fault: Fault | None = None

    @property
    def span(self) -> Span:
        return Span(self.start, self.end)


_compiled = cache(re.compile)
"""A pattern is compiled only for a text that needs it, and `re`'s own cache is slower to ask."""

_CLOSERS = {"{": "}", "[": "]", "$[": "]", "(": ")", "quote": '"'}
_MODES: dict[str, Mode | None] = {"{": "commands", "[": "brackets", "$[": "expression", "quote": None}
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "0": "\0", "e": "\x1b", "\n": ""} | {c: c for c in '\\"$!~'}
_SPECIAL_PARAMETERS = {
    **dict.fromkeys("@*", "the arguments are the list `!{args}`; pass them on with `...!{args}`"),
    "#": "count the arguments with `length !{args}`",
    "0": "the path of the running script is `$SCRIPT`",
    "?": habits.STATUS,
}


def tokenize(text: str, start: int = 0, inside: Iterable[Token] = ()) -> Iterator[Token]:
    """The tokens of a `Source`'s text, ending with `end`. `inside` has the delimiters open at `start`."""
    lexer = _Lexer(text)
    for opener in inside:
        lexer.push(opener.kind, opener.start, opener.end)
    return lexer.tokens(start)


class _Lexer:
    def __init__(self, text: str) -> None:
        self.text = text
        self.open: list[tuple[Token, Mode | None]] = []
        """Each open delimiter, with the mode outside it."""
        self.mode: Mode | None = "commands"
        """None inside a double-quoted string."""

    def tokens(self, start: int) -> Iterator[Token]:
        text, size = self.text, len(self.text)
        token = Token("newline", start, start)
        while (at := token.end) < size:
            if self.mode is None:
                token = self.in_string(at, token.kind)
            else:
                match = word_pattern(self.mode).match(text, at)
                assert match is not None
                at = match.end()
                if word := match[1]:
                    token = Token("word", at - len(word), at, word)
                elif at < size:
                    token = self.punctuation(at)
                else:
                    break
            yield token
        if self.open:
            opener = self.open[-1][0]
            message = f"this `{text[opener.start : opener.end]}` is never closed"
            hint = f"close it with `{_CLOSERS[opener.kind]}`"
            yield Token("error", size, size, "", Fault("L0001", message, hint, opener.span, True))
        yield Token("end", size, size)

    def punctuation(self, at: int) -> Token:
        text = self.text
        char, pair = text[at], text[at : at + 2]
        if char == "\n":
            return Token("newline", at, at + 1)
        if char == "$":
            return self.splice(at) or self.stray_dollar(at)
        if char in "{[(":
            return self.push(char, at, at + 1)
        if char in "}])":
            return self.pop(char, at)
        if char == '"':
            return self.push("quote", at, at + 1)
        if char in "'#":
            return self.literal_or_comment(at)
        if char == "`":
            if name := self.match(NAME, at + 1):
                return Token("tag", at, at + 1 + len(name), name)
            hint = "a backtick starts a tag, as in `ok; for a command's output, write !{cmd args}"
            return _error(at, at + 1, "L0005", "this backtick has no tag name after it", hint)
        if char == "\0":
            hint = 'if the file is UTF-16, save it as UTF-8; in a string, write "\\0"'
            return _error(at, at + 1, "L0006", "the source contains a NUL character", hint)
        if self.mode == "expression":
            if pair in ("<=", ">=", "==", "!=", "&&", "||"):
                return Token("operator", at, at + 2, pair)
            if char in "<>+-*/%=":
                return Token("operator", at, at + 1, char)
        elif char in "<>0123456789":
            # `>~/log` is `>` and a path under the home directory, never a stream into `/log`.
            spelling = self.match(r"[0-9]*(?:[<>]&[0-9]*|<<<?|<|>>|>~(?!/)|>)", at)
            return Token("redirect", at, at + len(spelling), spelling)
        elif pair in ("&&", "||", "&>", "|&"):
            return Token(pair, at, at + 2)
        elif char == ".":
            return Token("...", at, at + 3)
        return Token(char, at, at + 1)

    def match(self, pattern: str, at: int) -> str:
        match = _compiled(pattern).match(self.text, at)
        return match[0] if match else ""

    def push(self, kind: str, start: int, end: int) -> Token:
        token = Token(kind, start, end)
        self.open.append((token, self.mode))
        self.mode = _MODES.get(kind, self.mode)
        return token

    def pop(self, closer: str, at: int) -> Token:
        if not self.open:
            hint = f"remove it, or quote it to make it text: '{closer}'"
            return _error(at, at + 1, "L0002", f"this `{closer}` closes nothing", hint)
        opener, outer = self.open[-1]
        if (due := _CLOSERS[opener.kind]) != closer:
            message = f"found `{closer}` while a `{opener.kind}` is still open"
            fault = Fault("L0002", message, f"close that with `{due}` first", opener.span)
            return Token("error", at, at + 1, "", fault)
        self.open.pop()
        self.mode = outer
        return Token("unquote" if closer == '"' else closer, at, at + 1)

    def literal_or_comment(self, at: int) -> Token:
        text = self.text
        quote = at if text[at] == "'" else at + len(self.match("#+", at))
        if not text.startswith("'", quote):
            end = text.find("\n", at)
            end = len(text) if end < 0 else end
            return Token("comment", at, end, text[at:end])
        fence = "'" + text[at:quote]
        end = text.find(fence, quote + 1)
        if end >= 0:
            return Token("string", at, end + len(fence), text[quote + 1 : end])
        hint = f"close it with `{fence}`"
        if fence == "'":
            hint += "; text that contains a quote goes between fences: #'it's'#"
        fault = Fault("L0001", "this string is never closed", hint, Span(at, quote + 1), True)
        return Token("error", at, len(text), "", fault)

    def splice(self, at: int) -> Token | None:
        """What a `$` opens, if anything."""
        text = self.text
        if name := self.match(NAME, at + 1):
            if self.mode in (None, "expression"):
                # Here a final hyphen is text or a minus, as in "$os-$arch" and $[$a-$b].
                name = name.rstrip("-")
            return Token("variable", at, at + 1 + len(name), name)
        if text.startswith("$[", at):
            return self.push("$[", at, at + 2)
        if not text.startswith("$(", at):
            return None
        name = self.match(NAME, at + 2)
        end = at + 2 + len(name)
        if name and text.startswith(")", end):
            return Token("enclosed", at, end + 1, name)
        if text.startswith("$((", at):
            hint = "arithmetic is written `$[$a + $b]`"
        else:
            command = self.match(r"[^()\n]{1,200}\)", at + 2)[:-1].strip() or "cmd args"
            hint = f"for a command's output, write `!{{{command}}}`"
        if self.mode is None:
            hint += "; for a plain dollar sign, write `\\$`"
        return _error(at, end, "L0004", "`$(…)` holds the name of a variable and nothing else", hint)

    def stray_dollar(self, at: int) -> Token:
        after = self.text[at + 1 : at + 2]
        if after in _SPECIAL_PARAMETERS:
            return _error(at, at + 2, "L0004", f"ral has no `${after}`", _SPECIAL_PARAMETERS[after])
        if "1" <= after <= "9":
            hint = f"the arguments are a list that counts from 0: `!{{args}}[{int(after) - 1}]`"
            return _error(at, at + 2, "L0004", f"ral has no `${after}`", hint)
        if after == "{":
            name = self.match(NAME, at + 2) or "name"
            hint = f"write `${name}` or `$({name})`; an environment variable is `!{{env}}[{name}]`"
            return _error(at, at + 1, "L0004", "ral has no `${…}`", hint)
        if after == "'":
            return _error(
                at, at + 1, "L0004", "ral has no `$'…'`", 'double quotes know the escapes: "a\\tb\\n"'
            )
        hint = "write `$name`, `$(name)` or `$[…]`; for a plain dollar sign, quote it: '$'"
        return _error(at, at + 1, "L0004", "this `$` has no name after it", hint)

    def in_string(self, at: int, previous: str) -> Token:
        text = self.text
        char = text[at]
        if char == '"':
            return self.pop(char, at)
        if char == "\\":
            return self.escape(at)
        if char == "$" and (token := self.splice(at)):
            return token
        if char == "!" and self.match(r"!(?:\{|\$\(?[A-Za-z_])", at):
            return Token("!", at, at + 1)
        if (char == "{" and previous == "!") or (char == "[" and previous in ("variable", "]", "}")):
            return self.push(char, at, at + 1)
        if previous == "quote" and text.startswith(("~/", '~"'), at):
            return Token("~", at, at + 1)
        plain = char + self.match(r'[^"\\$!]*', at + 1)
        return Token("text", at, at + len(plain), plain)

    def escape(self, at: int) -> Token:
        letter = self.text[at + 1 : at + 2]
        if not letter:
            return Token("text", at, at + 1)
        if letter in _ESCAPES:
            return Token("text", at, at + 2, _ESCAPES[letter])
        if letter == "x":
            if digits := self.match("[0-7][0-9A-Fa-f]", at + 2):
                return Token("text", at, at + 4, chr(int(digits, 16)))
            message = "`\\x` takes two hexadecimal digits, from 00 to 7F"
            hint = "beyond ASCII, write `\\u{E9}` for a character, or use `ints-to-bytes` for bytes"
        elif letter == "u":
            braced = self.match(r"\{[0-9A-Fa-f]{1,6}\}", at + 2)
            if braced and (code := int(braced[1:-1], 16)) <= 0x10FFFF and not 0xD800 <= code <= 0xDFFF:
                return Token("text", at, at + 2 + len(braced), chr(code))
            message = "`\\u` takes the number of a Unicode character, in braces"
            hint = "write one to six hexadecimal digits, as in `\\u{E9}`: at most 10FFFF, and no surrogate"
        else:
            message = f"`\\{letter}` is not an escape"
            hint = "write `\\\\` for a backslash, or use single quotes, where nothing is escaped"
        return _error(at, at + 2, "L0003", message, hint)


def _error(start: int, end: int, code: str, message: str, hint: str) -> Token:
    return Token("error", start, end, "", Fault(code, message, hint))
