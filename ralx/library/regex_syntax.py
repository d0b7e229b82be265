"""Reading a regular expression: what is wrong with it, what it costs, and its spelling for Rust's engine.

ral's dialect is that engine's own, except that `(?-u)` never splits a character. The library cannot be given
the pattern as written, because nothing can interrupt it, so the cost must be known first.
"""

import re
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Final, NamedTuple

import rurex

MAX_NESTING: Final = 50
MAX_COUNT: Final = 1_000_000
TOO_LARGE: Final = "it is too large: use smaller counts, or several shorter patterns"

SCRIPTS: Final = """
    arabic armenian bengali cyrillic devanagari georgian greek han hangul hebrew hiragana katakana latin tamil
    thai
"""
_CATEGORIES: Final = """
    l letter  lu uppercaseletter  ll lowercaseletter  lt titlecaseletter  lm modifierletter  lo otherletter
    m mark  mn nonspacingmark  mc spacingmark  me enclosingmark  n number  nd decimalnumber digit
    nl letternumber  no othernumber  p punctuation punct  pc connectorpunctuation  pd dashpunctuation
    ps openpunctuation  pe closepunctuation  pi initialpunctuation  pf finalpunctuation  po otherpunctuation
    s symbol  sm mathsymbol  sc currencysymbol  sk modifiersymbol  so othersymbol  z separator
    zs spaceseparator  zl lineseparator  zp paragraphseparator  c other  cc control cntrl  cf format
    co privateuse  cn unassigned
"""
_PROPERTIES: Final = """
    any ascii assigned lc casedletter alphabetic alpha uppercase upper lowercase lower whitespace space wspace
    asciihexdigit ahex
"""
_NAMES: Final = {
    "": _CATEGORIES + SCRIPTS + _PROPERTIES,
    **dict.fromkeys(("gc", "generalcategory"), _CATEGORIES),
    **dict.fromkeys(("sc", "script"), SCRIPTS),
}
_POSIX: Final = "alnum|alpha|ascii|blank|cntrl|digit|graph|lower|print|punct|space|upper|word|xdigit"
_ASCII_SHORTHANDS: Final = {"d": "digit", "s": "space", "w": "word"}
_CONTROLS: Final = {"a": "\a", "t": "\t", "n": "\n", "v": "\v", "f": "\f", "r": "\r"}
_NOTHING: Final = "[a&&b]"
_HEX_WIDTHS: Final = {"x": 2, "u": 4, "U": 8}

# About how many microseconds the library takes to read each kind of part, during which it holds the GIL.
_CHARACTER_COST, _PART_COST, _CLASS_COST, _MAX_COST = 1, 8, 50, 250_000

CAPTURE: Final = "\0"
"""In a translation, this opens each capturing group. It becomes `(`, or `(?:` if no group is wanted."""
ALPHABET: Final = "\1"
"""In a translation, this ends each class. It becomes nothing, or `&&` and the characters that can occur."""


class Translation(NamedTuple):
    text: str
    size: int
    """How many states a search may have to keep at once."""


class BadPattern(Exception):
    """The text says what is wrong with it."""


class Parser:
    def __init__(self, pattern: str, check: Callable[[], None]) -> None:
        self.groups = 0
        self.names: dict[str, int] = {}
        self._pattern = pattern
        self._check = check
        self._at = 0
        self._depth = 0
        self._cost = 0
        self._flags = frozenset("u")

    def parse(self) -> Translation:
        self._spend(_CHARACTER_COST * len(self._pattern))
        whole = self._choice()
        if self._at < len(self._pattern):
            raise BadPattern("a `)` closes no group")
        return whole

    def _spend(self, cost: int) -> None:
        self._cost += cost
        if self._cost > _MAX_COST:
            raise BadPattern(TOO_LARGE)

    def _take(self, expected: str) -> re.Match[str] | None:
        if found := re.compile(expected, re.DOTALL).match(self._pattern, self._at):
            self._at = found.end()
        return found

    def _peek(self) -> str:
        self._check()
        if "x" in self._flags:
            self._take(r"(?:\s|#[^\n]*)*")
        return self._pattern[self._at : self._at + 1]

    def _next(self) -> str:
        char = self._peek()
        self._at += len(char)
        return char

    def _descend(self, levels: int) -> None:
        self._depth += levels
        if self._depth > MAX_NESTING:
            raise BadPattern(f"it is nested more than {MAX_NESTING} levels deep")

    def _choice(self) -> Translation:
        branches = [self._sequence()]
        while self._peek() == "|":
            self._at += 1
            branches.append(self._sequence())
        if branches[1:] and any(sign in branches[0].text for sign in "{|"):
            # The library would turn `a+a|a+c` into `a+(?:a|c)`, which prefers another match.
            branches.append(Translation(_NOTHING, 1))
        return _joined("|", branches)

    def _sequence(self) -> Translation:
        parts = []
        while self._peek() not in ("", "|", ")"):
            if switch := self._take(r"\(\?([A-Za-z-]+)\)"):
                self._set_flags(switch[1])
                continue
            part, depth, is_repeated = self._atom(), self._depth, False
            while self._peek() in ("*", "+", "?", "{"):
                part = self._repeat(Translation(f"(?:{part.text})", part.size) if is_repeated else part)
                self._descend(is_repeated)
                is_repeated = True
            self._depth = depth
            parts.append(part)
        return _joined("", parts)

    def _repeat(self, body: Translation) -> Translation:
        most: int | None
        if (sign := self._next()) != "{":
            least, most = int(sign == "+"), 1 if sign == "?" else None
        elif counts := self._take(r"\s*([0-9]{1,10})\s*(,\s*([0-9]{0,10})\s*+)?\}"):
            least = int(counts[1])
            most = int(counts[3]) if counts[3] else None if counts[2] else least
        else:
            raise BadPattern("a count is written `{n}`, `{n,}` or `{n,m}`, and a literal brace `\\{`")
        if most is not None and most < least:
            raise BadPattern(f"the count {{{least},{most}}} runs backwards")
        if (most or least) > MAX_COUNT:
            raise BadPattern(f"a count may not be above {MAX_COUNT:,}")
        self._spend(_PART_COST)
        lazy = "?" * (bool(self._take(r"\?")) != ("U" in self._flags))
        if most == 0:  # The library would forget the groups inside.
            return Translation(f"(?:|{_NOTHING}{body.text})", body.size + 2)
        text = f"{body.text}{{{least},{'' if most is None else most}}}{lazy}"
        return Translation(text, (body.size + 1) * (most or least or 1))

    def _atom(self) -> Translation:
        match char := self._next():
            case "(":
                return self._group()
            case "[":
                text = _narrowed(self._class())
            case "\\":
                text = self._assertion() or _narrowed(self._shorthand()) or self._literal(self._escape())
            case ".":
                self._spend(_PART_COST)
                ends = _NOTHING if "s" in self._flags else r"\r\n" if "R" in self._flags else r"\n"
                text = _narrowed(f"[^{ends}]")
            case "^" | "$":
                text = f"(?{''.join(sorted(self._flags & {'m', 'R'}))}:{char})"
            case "*" | "+" | "?" | "{":
                raise BadPattern(f"`{char}` has nothing to repeat; `\\{char}` matches it literally")
            case _:
                text = self._literal(char)
        return Translation(text, 1)

    def _group(self) -> Translation:
        outer, opening = self._flags, "(?:"
        if self._take(r"\?<?[=!]"):
            raise BadPattern("look-ahead and look-behind are not supported")
        if self._take(r"\?P="):
            raise BadPattern("back-references are not supported")
        if switch := self._take(r"\?([A-Za-z-]*):"):
            self._set_flags(switch[1])
        else:
            opening = CAPTURE
            self.groups += 1
            if name := self._take(r"\?P?<([^\W\d][\w.\[\]]*)>"):
                if self.names.setdefault(name[1], self.groups) != self.groups:
                    raise BadPattern(f"two groups are named `{name[1]}`")
            elif self._peek() == "?":
                raise BadPattern("`(?` must open `(?:…)`, `(?<name>…)` or flags such as `(?i)`")
        self._descend(1)
        body = self._choice()
        self._descend(-1)
        if self._next() != ")":
            raise BadPattern("a `(` is never closed")
        self._flags = outer
        return Translation(f"{opening}{body.text})", body.size + 2)

    def _set_flags(self, written: str) -> None:
        if not re.fullmatch("[imsxuUR]*(-[imsxuUR]+)?", written) or len(set(written)) < len(written):
            raise BadPattern(f"`{written}` is not a set of the flags i, m, s, x, u, U and R")
        on, _, off = written.partition("-")
        self._flags = self._flags.union(on).difference(off)

    def _assertion(self) -> str:
        found = self._take(r"b\{(?:start|end)(?:-half)?\}|[AzbB<>]")
        return f"(?{'' if 'u' in self._flags else '-u'}:\\{found[0]})" if found else ""

    def _shorthand(self) -> str:
        """The class that follows a backslash, if one does."""
        if letter := self._take("[dswDSW]"):
            if "u" not in self._flags:
                return f"[[:{'^' * letter[0].isupper()}{_ASCII_SHORTHANDS[letter[0].lower()]}:]]"
            self._spend(_CLASS_COST)
            return "\\" + letter[0]
        if not (found := self._take(r"([pP])(?:\{([^}]*)\}|([^{]))")):
            return ""
        written = found[2] or found[3] or ""
        kind, _, name = re.sub("[ _-]", "", re.sub("!=|:", "=", written).lower()).rpartition("=")
        if (name := name.removeprefix("is")) not in _NAMES.get(kind, "").split():
            raise BadPattern(f"the Unicode class `{written}` is unknown, or is not supported")
        self._spend(_CLASS_COST)
        negation = "^" * ((found[1] == "P") != ("!=" in written))
        return "[" + negation + self._cased(f"\\p{{{name}}}") + "]"

    def _escape(self) -> str:
        """The character that follows a backslash."""
        if not (found := self._take(".")):
            raise BadPattern("it ends in a backslash")
        if (char := found[0]) in _HEX_WIDTHS:
            digits = self._take(rf"\{{[0-9A-Fa-f]+\}}|[0-9A-Fa-f]{{{_HEX_WIDTHS[char]}}}")
            code = int(digits[0].strip("{}"), 16) if digits else -1
            if not 0 <= code <= 0x10FFFF or 0xD800 <= code <= 0xDFFF:
                raise BadPattern(f"`\\{char}` needs a character's number in hexadecimal, as in `\\x{{e9}}`")
            return chr(code)
        if char in "0123456789k":
            raise BadPattern("back-references are not supported")
        if char not in _CONTROLS and (char.isalnum() or char in "<>" or not char.isascii()):
            raise BadPattern(f"`\\{char}` is not an escape here")
        return _CONTROLS.get(char, char)

    def _literal(self, char: str) -> str:
        if "i" not in self._flags:
            return _spelled(char)
        self._spend(4 * _CHARACTER_COST)
        return f"(?i:{_spelled(char)})" if "u" in self._flags else f"[{self._cased(_spelled(char))}]"

    def _cased(self, members: str) -> str:
        if "i" not in self._flags:
            return members
        others = _other_cases(members, "u" in self._flags)
        self._spend(_PART_COST * len(others))
        return members + others

    def _class(self) -> str:
        self._descend(1)
        negation = self._next() if self._peek() == "^" else ""
        leading = ""
        while self._peek() == "-":
            leading = _spelled(self._next())
        if not leading and self._peek() == "]":
            leading = _spelled(self._next())
        members = self._union(leading)
        while operator := self._take("&&|--|~~"):
            self._spend(_CLASS_COST)
            members += operator[0] + self._union("")
        self._next()
        self._descend(-1)
        return f"[{negation}{members}]"

    def _union(self, members: str) -> str:
        while self._peek() != "]" and not self._pattern.startswith(("&&", "--", "~~"), self._at):
            if posix := self._take(rf"\[:(\^?)({_POSIX}):\]"):
                members += f"[{posix[1]}{self._cased(f'[:{posix[2]}:]')}]"
            elif self._take(r"\["):
                members += self._class()
            elif self._take(r"\\(?=[dswDSWpP])"):
                members += self._shorthand() or self._escape()
                if self._range_follows():
                    raise BadPattern("a range cannot start at a class; `\\-` matches a hyphen")
            else:
                low = self._member()
                high = self._member() if self._range_follows() else low
                if high < low:
                    raise BadPattern(f"the range {low}-{high} runs backwards")
                self._spend(_PART_COST)
                members += self._cased(f"{_spelled(low)}-{_spelled(high)}")
        return members or _NOTHING

    def _range_follows(self) -> bool:
        return self._peek() == "-" and bool(self._take(r"-(?![\]-])"))

    def _member(self) -> str:
        if not (char := self._next()):
            raise BadPattern("a `[` is never closed")
        return self._escape() if char == "\\" else char


def _spelled(char: str) -> str:
    """Not as `\\x{…}`, which the binding takes for a count. A surrogate moves into private use."""
    code = ord(char) + 0x1000 * ("\ud800" <= char <= "\udfff")
    return char if char.isalnum() else f"\\U{code:08x}"


def _narrowed(members: str) -> str:
    return members and f"[{members}{ALPHABET}]"


@lru_cache(maxsize=256)
def _other_cases(members: str, is_unicode: bool) -> str:
    """What `(?i)` adds to a class. The library's own way takes up to 20 ms for each class of a pattern."""
    return "".join(rurex.findall(f"(?i)[{members}]", rurex.sub(f"[{members}]", "", _letters(is_unicode))))


@cache
def _letters(is_unicode: bool) -> str:
    """Every character that has another case."""
    codes = (*range(0xD800), *range(0xE000, 0x20000)) if is_unicode else range(0x80)
    return "".join(rurex.findall(r"\p{Changes_When_Casemapped}+", "".join(map(chr, codes))))


def _joined(separator: str, parts: list[Translation]) -> Translation:
    return Translation(separator.join(part.text for part in parts), sum(part.size for part in parts) + 1)
