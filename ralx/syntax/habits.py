"""Advice for mistakes that come from other shells: the ral spelling of what was probably meant."""

import re

OPERATORS = {
    "&&": (
        "ral has no `&&` between commands",
        "write `a; b`, since a failure already stops what follows; to combine Booleans, `$[$a && $b]`",
    ),
    "||": (
        "ral has no `||` between commands",
        "write `a ? b` to run `b` only if `a` fails; to combine Booleans, `$[$a || $b]`",
    ),
    "&": (
        "ral has no `&` to put a command in the background",
        "write `let job = spawn { cmd }`, and later `await $job`; to use it as text, quote it: '&'",
    ),
    "&>": ("ral has no `&>`", "write `> file 2>&1`"),
    "|&": ("ral has no `|&`", "write `a 2>&1 | b`"),
}
"""The message and hint for each operator that is refused wherever it stands."""

STRAY = {
    ":": "a colon before a space is punctuation; to use it as text, quote the word: 'note:'",
    "^": "`^name` runs an external command and only starts one; to use it as text, quote the word",
    "...": "`...` spreads a list, among a command's arguments or inside `[…]`",
    ",": "each comma needs an entry before it",
}
"""Hints for punctuation that stands where it has no meaning."""

STATUS = "a failure carries its own status: `try { cmd } { |error| echo $error[status] }`"
LOOP = "loop over a list with `for $items { |item| … }`, and over lines with `cmd | each-line { |line| … }`"
CONDITIONAL = (
    "write `if $[$n > 0] { … } elsif !{is-file $path} { … } else { … }`; "
    "to ask whether a command worked, `if !{succeeds { cmd }} { … }`"
)

_BASH_LINES = (
    (r"^\s*(?:if|elif)\s+\[\[?\s|;\s*then(?:\s|$)", CONDITIONAL),
    (r"^\s*(?:while|until)\s+\[\[?\s|;\s*do(?:\s|$)", LOOP),
    (r"^\s*(?:function\s+)?[\w-]+\(\)\s*(?:\{|$)", "a function is a named block: `let name = { |arg| … }`"),
)


def bash_line(line: str) -> str | None:
    """Advice on a whole line in bash's grammar, which beats advice on the token where parsing stopped."""
    from ralx.syntax.respelling import bash_command

    code = re.sub(r"""'[^']*'|"[^"]*"|\s#.*""", "''", line)
    return next((hint for pattern, hint in _BASH_LINES if re.search(pattern, code)), None) or (
        bash_command(code, line) if len(line) < 1000 else None
    )


def missing_comma(entry: str) -> str:
    if re.match(r"[\w-]+:\S", entry):
        return "a key needs a space after its colon, and entries need commas between them: `[a: 1, b: 2]`"
    return f"entries are separated by commas, even across lines: put one after `{entry}`"


def touching(left: str, right: str, text: str, start: int) -> str:
    """Advice for two words written with nothing between them; `right` is the second one's first token."""
    from ralx.syntax.respelling import joined

    is_key = left[-1] == ":" and left[0] != "-" and "=" not in left
    is_missing_space = right == "," or right[0] == ":" or is_key or right == "..." or left[0] == "{"
    if not is_missing_space and (hint := joined(text, start)):
        return hint
    if re.fullmatch(r"[A-Za-z_]\w*=", left):
        return f'to bind a name, write `let {left[:-1]} = …`; to make one word, use double quotes: "{left}…"'
    if right == "(":
        return "arguments follow a function after spaces, `f $a $b`; parentheses as text need quotes"
    if right in ("!", "^"):
        return f"`{right}` cannot be part of a bare word: put the whole word in single quotes"
    if right == ",":
        return "arguments are separated by spaces, not commas"
    if right[0] == ":" or left[-1] == ":":
        return "a key needs a space after its colon, `[key: $value]`; to make one word, use double quotes"
    if right in ("{", "[", "...") or left[-1] in "}]":
        return "put a space between them; to make one word, put it all in quotes"
    if "'" in left + right or '"' in left + right or right == "$[":
        return "put a space between them for two words, or put it all in one pair of double quotes"
    if left[0] == "$" and (right[0].isalnum() or right[0] in "_-"):
        left = f"$({left[1:].strip('()')})"
    return f'write "{left}{right}" for one word, or `{left} {right}` for two'
