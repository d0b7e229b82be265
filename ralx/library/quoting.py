"""Text as one word of ral or of `sh`, and a line of `sh` as its words."""

import re
from typing import Final

from ralx.library.registry import builtin
from ralx.runtime.context import Context
from ralx.runtime.errors import Failure
from ralx.runtime.polling import polled
from ralx.runtime.values import List
from ralx.syntax.quoting import fenced, needs_quotes, quoted

# Neither kind of quote holds a character that some shell would act on there, as csh does on `!`.
_POSIX_PIECES: Final = (("", r"[A-Za-z0-9+\-./:@\]_]*"), ("'", r"\^?[^'\\^]*"), ('"', r"[^`$!^]*"))

_POSIX_TOKEN: Final = r"""(?xs)
    (?P<blank> [ \t\n]+ ) | (?P<joint> \\\n ) | \\ (?P<escaped> . ) | (?P<plain> [^ \t\n\\'"]+ )
    | ' (?P<single> [^']* ) ' | " (?P<double> (?: [^"\\]+ | \\. )*+ ) "
"""


@builtin(
    "ral-quote", "String -> String", "Text as one ral word that reads back the same, quoted only if need be."
)
def ral_quote(cx: Context, text: str) -> str:
    if not needs_quotes(text):
        return text
    return quoted(text) if "\r" in text else fenced(text)


@builtin("posix-quote", "String -> String", "Text as one word for `sh`, quoted only if need be.")
def posix_quote(cx: Context, text: str) -> str:
    if "\0" in text:
        raise Failure("posix-quote: no shell word can hold a NUL character")
    pieces = []
    at = 0
    while at < len(text):
        cx.scope.check()
        runs = [
            (found[0], quote) for quote, run in _POSIX_PIECES if (found := re.compile(run).match(text, at))
        ]
        piece, quote = max(runs, key=lambda run: len(run[0]))
        at += len(piece)
        pieces.append(quote + (re.sub(r'["\\]', r"\\\g<0>", piece) if quote == '"' else piece) + quote)
    return "".join(pieces) or "''"


@builtin(
    "posix-split",
    "String -> [String]",
    "Split a line into words by the quoting rules of `sh`, expanding nothing.",
)
def posix_split(cx: Context, line: str) -> List:
    token = re.compile(_POSIX_TOKEN)
    words: list[list[str]] = [[]]
    at = 0
    while at < len(line):
        cx.scope.check()
        if line[at] == "#" and not words[-1]:
            at = line.find("\n", at) + 1 or len(line)
            continue
        if not (found := token.match(line, at)):
            problem = "escapes nothing" if line[at] == "\\" else "is never closed"
            raise Failure(f"posix-split: the {line[at]} at position {at} {problem}")
        at = found.end()
        if found["blank"]:
            words.append([])
        elif found["double"] is not None:
            words[-1].append(re.sub(r'\\(?:([$`"\\])|\n)', r"\1", found["double"]))
        elif not found["joint"]:
            words[-1].append(found["escaped"] or found["plain"] or found["single"])
    return List(["".join(pieces) for pieces in polled(words, cx.scope) if pieces])
