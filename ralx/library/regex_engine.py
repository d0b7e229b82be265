"""Running a regular expression on Rust's engine, through `rurex`, in a place where it can be stopped.

One search takes at worst the text's length times the pattern's size, and cannot be interrupted. So a short
one runs on the calling thread, a longer one on a thread that can be left to finish, and the rest in a process
that can be killed.
"""

from __future__ import annotations

import marshal
import os
import sys
from array import array
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, Final

import rurex

from ralx.library import regex_search
from ralx.library.regex_syntax import ALPHABET, CAPTURE, TOO_LARGE, BadPattern, Parser
from ralx.library.strings import excerpt
from ralx.runtime.calls import EvalThread
from ralx.runtime.errors import Failure
from ralx.runtime.polling import decoded, sections
from ralx.runtime.process import orphans
from ralx.runtime.process.streams import FileSink, chunks
from ralx_workers import Cancellation, Cancelled

# In steps, which are bytes of text times states of the pattern. A step takes at most about 20 ns.
STEPS_HERE: Final = 10_000_000
STEPS_ON_A_THREAD: Final = 200_000_000
_HOLDS_GIL: Final = 4096
"""The library frees the GIL only for a search of more bytes than this."""

_MAX_MARKS: Final = 10_000_000
"""Of states times groups. The library keeps a table of that size, and aborts if it gets no memory."""

_ASCII: Final = r"&&\x00-\x7f"
_BOOT: Final = "import sys; sys.path += sys.argv[1:]; import ralx.library.regex_search as it; it.serve()"

_recent: dict[tuple[str, str], Regex] = {}


def parsed(pattern: str, who: str, scope: Cancellation) -> Regex:
    if (regex := _recent.get((pattern, who))) is None:
        if len(_recent) >= 256:
            _recent.clear()
        regex = _recent[pattern, who] = Regex(pattern, who, scope)
    return regex


class Regex:
    """A pattern, which fails in the name of the builtin `who`."""

    def __init__(self, pattern: str, who: str, scope: Cancellation) -> None:
        self._pattern, self._who = pattern, who
        parser = Parser(pattern, scope.check)
        try:
            self._translation, self._size = parser.parse()
        except BadPattern as problem:
            raise self._invalid(str(problem)) from None
        self.names, self.groups = parser.names, parser.groups
        self.last_template: Any = None

    def find(
        self,
        data: bytes,
        scope: Cancellation,
        *,
        groups: Sequence[int] = (),
        most: int | None = None,
        start: int = 0,
    ) -> array[int]:
        """See `regex_search.find`."""
        captures = bool(groups)
        if captures and self._size * self.groups > _MAX_MARKS:
            raise self._invalid(TOO_LARGE)
        if not (is_ascii := data.isascii()) and b"\xed" in data:
            data = _without_surrogates(data, scope)
        compiled = _compiled(self._translation, _ASCII if is_ascii else "", captures)
        if compiled is None and not is_ascii:
            scope.check()
            compiled = _compiled(self._translation, _alphabet(data, scope), captures)
        if compiled is None:
            raise self._invalid(TOO_LARGE)
        steps_a_byte = self._size * (1 + self.groups // 16 if captures else 1)
        if steps_a_byte * len(data) <= STEPS_HERE:
            return regex_search.find(compiled, data, groups, most, scope.check, start)
        if steps_a_byte * len(data) > STEPS_ON_A_THREAD or steps_a_byte * _HOLDS_GIL > STEPS_HERE:
            # A confined worker may not be allowed a process. It is killed itself if it does not stop.
            with suppress(PermissionError):
                return self._find_in_a_process(
                    (compiled.pattern, [*groups], most, len(data), start), data, scope
                )
        work = partial(regex_search.find, compiled, data, groups, most, scope.check, start)
        cuts: array[int] = EvalThread(work, scope).result_or_cancelled()
        return cuts

    def _find_in_a_process(self, request: Any, data: bytes, scope: Cancellation) -> array[int]:
        from subprocess import DEVNULL, PIPE, Popen

        folders = [__file__.rsplit(os.sep, 3)[0], rurex.__file__.rsplit(os.sep, 2)[0]]
        with orphans.Launch() as launch:
            command = [sys.executable, "-I", "-S", "-c", _BOOT, *folders]
            child = Popen(command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, start_new_session=True)
            launch.started(child.pid)
        assert child.stdin and child.stdout
        answer = bytearray()
        try:
            with suppress(Cancelled):  # Either the child has died, or reading will raise this again.
                for part in (marshal.dumps(request), data):
                    FileSink(child.stdin.fileno()).write(part, scope)
            for chunk in chunks(child.stdout.fileno(), scope):
                answer += chunk
        finally:
            with child:
                child.kill()
            orphans.reaped(child.pid)
        if not answer.endswith(regex_search.DONE):
            raise Failure(
                f"{self._who}: the process that was searching died", hint="it may have run out of memory"
            )
        return array("q", answer[: -len(regex_search.DONE)])

    def _invalid(self, problem: str) -> Failure:
        return Failure(f"{self._who}: invalid pattern {excerpt(self._pattern)}: {problem}")


@lru_cache(maxsize=256)
def _compiled(translation: str, alphabet: str, captures: bool) -> Any:
    """None if it is too large for the library."""
    text = translation.replace(CAPTURE, "(" if captures else "(?:").replace(ALPHABET, alphabet)
    try:
        return rurex.compile(f"(?u:{text})".encode())
    except rurex.error:
        return None


def _without_surrogates(data: bytes, scope: Cancellation) -> bytes:
    """The library matches no surrogate, so each becomes a private-use character, as it does in a pattern."""
    for second in (b"\xb2", b"\xb3"):
        scope.check()
        data = data.replace(b"\xed" + second, b"\xee" + second)
    return data


def _alphabet(data: bytes, scope: Cancellation) -> str:
    """The blocks of Unicode that a text uses. All of `\\w` is so large that `\\w{255}` would not fit."""
    text = decoded(data, scope)
    blocks = {ord(char) >> 7 for section in sections(len(text), scope) for char in set(text[section])}
    return "&&" + "".join(f"\\x{{{block << 7:x}}}-\\x{{{block << 7 | 127:x}}}" for block in sorted(blocks))
