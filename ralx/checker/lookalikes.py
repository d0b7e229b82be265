"""Warnings for words that are sound ral, but were almost surely written for what bash makes of them."""

import re

from ralx.checker.complaints import Complaints
from ralx.syntax import tree

_ECHO_OPTIONS = {
    "-n": r"printf '%s' …",
    "-e": r"printf '%b\n' …",
    "-ne": r"printf '%b' …",
    "-en": r"printf '%b' …",
}


def check_arguments(command: tree.Command, complaints: Complaints) -> None:
    for arg in command.args:
        if not isinstance(arg, tree.Literal) or arg.quote or not isinstance(word := arg.value, str):
            continue
        if word.endswith("\\"):
            after = complaints.source.text[arg.span.end : arg.span.end + 1]
            if after == "\n":
                hint = (
                    "no line is continued: write the command on one line, or spread a list, `cmd ...[a, b]`"
                )
            else:
                hint = "quote the word instead, as in `';'` or `'a b'`; a backslash itself is `'\\'`"
            complaints.warn("P0036", "this backslash escapes nothing, and is passed on", arg.span, hint)
        elif (
            word in _ECHO_OPTIONS and arg is command.args[0] and getattr(command.head, "value", "") == "echo"
        ):
            hint = f"write `{_ECHO_OPTIONS[word]}`, or quote it to print it: '{word}'"
            complaints.warn("P0036", f"`echo` takes no options, so it prints `{word}`", arg.span, hint)


def check_text(text: tree.Literal, complaints: Complaints) -> None:
    """`text` stands between double quotes."""
    written = complaints.source.text[text.span.start : text.span.end]
    if found := re.search(r"(?<!\\)\$(?:\{([A-Za-z_]\w*)\}|\?)", written):
        if name := found[1]:
            hint = f"write `!{{env}}[{name}]`" if name.isupper() else f"write `$({name})`"
        else:
            hint = "a failure carries its own status: `try { cmd } { |error| echo $error[status] }`"
        message = f"`{found[0]}` is plain text in ral"
        complaints.warn("P0036", message, text.span, f"{hint}; if the text is meant, `\\{found[0]}`")


def check_fallback(alternative: tree.Term, complaints: Complaints) -> None:
    """`alternative` touches the `?` before it, as in `rm ?.tmp`."""
    if isinstance(alternative, tree.Command) and alternative.form in ("bare", "path"):
        word = "?" + complaints.source.text[alternative.head.span.start : alternative.head.span.end]
        hint = (
            f"for the files that match, write `...!{{glob '{word}'}}`; for a command, put a space after `?`"
        )
        complaints.warn(
            "P0036",
            "a `?` that starts a word starts a command to run on failure",
            alternative.head.span,
            hint,
        )
