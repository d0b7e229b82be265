"""Warnings for words that are sound ral, but were almost surely written for what bash makes of them."""

import re

from ralx.checker.complaints import Complaints
from ralx.syntax import habits, tree

_ECHO_OPTIONS = {
    "-n": r"printf '%s' …",
    "-e": r"printf '%b\n' …",
    "-ne": r"printf '%b' …",
    "-en": r"printf '%b' …",
}
_FOR_A_SHELL = r"""(?:\b(?:(?:ba|da|z|k)?sh [^\n;|"]*(?:-[a-z]*c|<<)|ssh [^\n;|"]*) *)(?:"[^"]*)?\Z"""
"""What comes before text that another shell expands."""


def check_arguments(command: tree.Command, complaints: Complaints) -> None:
    if getattr(command.head, "value", "") == "command":
        _check_lookup(command, complaints)
    for arg in command.args:
        if not isinstance(arg, tree.Const) or arg.quote or not isinstance(word := arg.value, str):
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


def _check_lookup(command: tree.Command, complaints: Complaints) -> None:
    """A test with `command -v` is asked so that its failure is caught, and then nobody sees the hint."""
    from shutil import which

    option, *names = (complaints.source.text[arg.span.start : arg.span.end] for arg in command.args)
    if option in ("-v", "-V") and names and not which("command"):
        message = "`command` is bash's own, so this fails whether or not the program is there"
        complaints.warn("P0036", message, command.span, f"write `which {' '.join(names)}`")


def check_text(text: tree.Const, complaints: Complaints) -> None:
    """`text` stands between double quotes."""
    source, start = complaints.source.text, text.span.start
    if re.search(_FOR_A_SHELL, source[max(start - 200, 0) : start]):
        return
    written = source[start : text.span.end]
    if found := re.search(r"(?<!\\)\$(?:\{([A-Za-z_]\w*)\}|\?)", written):
        if name := found[1]:
            hint = f"write `!{{env}}[{name}]`" if name.isupper() else f"write `$({name})`"
        else:
            hint = habits.STATUS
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
