"""Telling the author of `rm *.tmp` that the star reached the program. Other commands never come here."""

import re
from collections.abc import Callable

from ralx.runtime.context import Context
from ralx.runtime.errors import Failure, here
from ralx.runtime.values import Native, Value
from ralx_workers import Cancelled, one_line

SEARCH_SECONDS = 0.25

_TAKES_A_PATTERN = (
    r"-i?(?:l?name|path|wholename|regex)|--(?:include|exclude|exclude-dir|i?glob|ignore|match|list|regexp)"
)
_LONGEST_NAME = 80


def patterns(words: list[str]) -> tuple[str, ...]:
    """The bare words that bash would expand, and that are not meant for the program to match."""
    return tuple(
        word
        for before, word in zip(["", *words], words, strict=False)
        if ("*" in word or "?" in word)
        and not re.search("^-|=|://", word)
        and not re.fullmatch(_TAKES_A_PATTERN, before)
    )


def run_with_patterns(
    cx: Context, glob: Native, name: str, words: tuple[str, ...], run: Callable[..., Value], *args: Value
) -> Value:
    """The files are looked for first, since the command may remove or make some."""
    for word in words:
        if word not in cx.remarks.made and (word, cx.cwd) not in cx.remarks.made:
            cx.remarks.made.add((word, cx.cwd))
            if found := _would_match(cx, glob, word):
                cx.remarks.made.add(word)
                _warn(cx, name, word, found)
    try:
        return run(cx, *args)
    except Failure as failure:
        # A word that matches no file, and has `.*` or only `?`, is more likely a regular expression or text.
        suspects = [word for word in words if word in cx.remarks.made]
        suspects += [word for word in words if "*" in word.replace(".*", "")]
        if suspects and failure.reason.tag == "exited" and not failure.hint:
            failure.hint = f"ral expands no wildcard: for the files that match, write {_spread(suspects[0])}"
        raise


def _would_match(cx: Context, glob: Native, word: str) -> str | None:
    """What the word matches, in words. `glob` shows only what the grant allows."""
    outer = cx.scope
    try:
        with outer.with_timeout(SEARCH_SECONDS) as cx.scope:
            paths = [path for path in glob.function(cx, _as_glob(word)) if path != word]
    except Cancelled:
        outer.check()
        return "the files that it may match"
    except (Failure, OSError):
        return None
    finally:
        cx.scope = outer
    if not paths:
        return None
    return one_line(paths[0], _LONGEST_NAME) + (f" and {len(paths) - 1:,} more" if paths[1:] else "")


def _as_glob(word: str) -> str:
    """Within a name, bash reads `**` as `*`, and `glob` refuses it."""
    return "/".join(part if part == "**" else re.sub(r"\*+", "*", part) for part in word.split("/"))


def _spread(word: str) -> str:
    return f"`...!{{glob '{one_line(_as_glob(word), 200)}'}}`"


def _warn(cx: Context, name: str, word: str, found: str) -> None:
    place, shown = here(), one_line(word, _LONGEST_NAME)
    own = "git then matches it in subdirectories too; " if name == "git" else ""
    line = (
        f"ralx: warning: {f'line {place.line}: ' if place else ''}{one_line(name, _LONGEST_NAME)} gets "
        f"`{shown}` as it is, and not {found}; {own}"
        f"write {_spread(word)} for the files, or '{shown}' for the text"
    )
    cx.remark(line, cx.remarks.sink)
