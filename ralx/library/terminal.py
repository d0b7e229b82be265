"""Speaking to the person at the terminal."""

import os
from typing import Final

from ralx.library.reading import utf8
from ralx.library.registry import builtin, prelude
from ralx.library.strings import excerpt
from ralx.runtime.context import Context
from ralx.runtime.errors import Failure
from ralx.runtime.process.streams import FileSink, chunks, without_terminator
from ralx.runtime.values.text import to_bytes
from ralx_workers.system import closing_fd

_STYLES: Final = {
    "reset": "0",
    "bold": "1",
    "dim": "2",
    "red": "0;31",
    "green": "0;32",
    "yellow": "0;33",
    "blue": "0;34",
    "magenta": "0;35",
    "cyan": "0;36",
}


@builtin("warn", "String -> Unit", "Write a line to standard error.")
def warn(cx: Context, message: str) -> None:
    cx.warn(message)


@builtin("ask", "String -> String", "Prompt on the terminal and read one line there, whatever is redirected.")
def ask(cx: Context, prompt: str) -> str:
    try:
        terminal = os.open("/dev/tty", os.O_RDWR | os.O_NOCTTY)
    except OSError:
        raise Failure(
            "ask: there is no terminal to ask on", hint="read standard input with `from-line` instead"
        ) from None
    answer = b""
    with closing_fd(terminal), cx.reading(terminal):
        FileSink(terminal).write(to_bytes(prompt), cx.scope)
        for chunk in chunks(terminal, cx.scope):
            answer += chunk
            if answer.endswith(b"\n"):
                break
    if not answer:
        raise Failure("ask: the input ended (EOF) before any answer")
    return utf8(without_terminator(answer), "ask")


@prelude(
    "styled",
    "String -> String -> String",
    f"Text in a style, if output is a colour terminal: {', '.join(_STYLES)}.",
)
def styled(cx: Context, style: str, text: str) -> str:
    if not _shows_colour(cx):
        return text
    if style not in _STYLES:
        raise Failure(f"styled: unknown style {excerpt(style)}", status=2, hint=f"use {', '.join(_STYLES)}")
    return f"\x1b[{_STYLES[style]}m{text}\x1b[0m"


@builtin("clear", "Command", "Wipe the screen and its scrollback.")
def clear(cx: Context) -> None:
    cx.write(b"\x1b[H\x1b[2J\x1b[3J")


@builtin("reset", "Command", "Return the terminal to its initial state.")
def reset(cx: Context) -> None:
    cx.write(b"\x1bc")


def _shows_colour(cx: Context) -> bool:
    plain = cx.env.get("TERM") == "dumb" or cx.env.get("RAL_INTERACTIVE_MODE") == "minimal"
    return not plain and not cx.env.get("NO_COLOR") and cx.stdout.fd is not None and os.isatty(cx.stdout.fd)
