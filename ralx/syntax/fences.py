"""Finding a raw string that a `'#` in its own text closed early.

The rest of the text is then read as code. That fails in any way and at any distance, or does not fail at all.
The sign is a closing fence which no string opened, and a program that parses once the string reaches it.
"""

import re
from collections.abc import Callable

from ralx.syntax.diagnostics import Diagnostic, StaticError
from ralx.syntax.lexer import Token, tokenize
from ralx.syntax.quoting import fence_for
from ralx.syntax.source import Source, Span

_MOST_TRIALS = 16
"""Each trial parses the whole source again."""
_ENDS_A_WORD = r"(?![^\s;|}\]),<>])"


def closed_early(
    source: Source, parse: Callable[[Source], object], error: Diagnostic | None = None
) -> Diagnostic | None:
    """`error` is why the source does not parse. Without one, only a repair that parses whole is believed."""
    text, trials = source.text, 0
    for token in tokenize(text):
        if token.kind != "string" or text[token.start] != "#":
            continue
        if error and error.location and source.locate(token.span)[1:3] > error.location[1:3]:
            break
        hashes = text.index("'", token.start) - token.start
        is_glued = not re.compile(_ENDS_A_WORD).match(text, token.end)
        # Text that is glued on, or has raw strings of its own, may go on past other raw strings.
        goes_far = is_glued or f"{'#' * hashes}'" in token.value
        if (trials := trials + goes_far) > _MOST_TRIALS:
            return None
        for closer in reversed(_stray_closers(text, token, hashes, goes_far)):
            if (trials := trials + 1) > _MOST_TRIALS:
                return None
            body = text[token.start + hashes + 1 : closer.start]
            fence = fence_for(body)
            repaired = f"{text[: token.start]}{fence}'{body}'{fence}{text[closer.end :]}"
            try:
                parse(Source(repaired, source.name))
            except StaticError as refusal:
                other = refusal.diagnostics[0]
                is_later = other.location and other.location.line > source.locate(closer).line
                if not error or not (is_glued or (is_later and not other.unfinished)):
                    continue
            return Diagnostic(
                "L0007",
                f"this `'{'#' * hashes}` closes the raw string early, so the rest is read as code",
                source.locate(Span(token.end - hashes - 1, token.end)),
                f"use a longer fence at both ends: `{fence}'…'{fence}`",
                ((source.locate(Span(token.start, token.start + hashes + 1)), "opened here"),),
                bool(error and error.unfinished),
            )
    return None


def _stray_closers(text: str, string: Token, hashes: int, goes_far: bool) -> list[Span]:
    """The fences that could end `string`, up to the next raw string unless it `goes_far`."""
    closers: list[Span] = []
    marks = re.compile(rf"(?<=[\s\[{{,])#+'|('#{{{hashes}}}){_ENDS_A_WORD}")
    at = string.end
    while mark := marks.search(text, at):
        at = mark.end()
        if not mark[1]:
            if closers or not goes_far or (at := text.find(mark[0][::-1], at)) < 0:
                break
            at += len(mark[0])
            continue
        line = text.rfind("\n", string.end, mark.start()) + 1
        is_prose = (
            line and re.compile(r"[ \t]*#").match(text, line) and re.compile(r",? \w").match(text, mark.end())
        )
        if not is_prose:
            closers.append(Span(*mark.span()))
    return closers
