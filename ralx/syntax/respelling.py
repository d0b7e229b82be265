"""A user's own words from bash, as ral spells them. This is loaded only to explain a mistake."""

import re

from ralx.syntax.quoting import argument, escaped, fenced, quoted

_LONGEST = 300
_PIECE = (
    r"""(?P<raw>(?P<fence>\#*)'(?P<literal>[^\n]*?)'(?P=fence))|"(?P<double>(?:[^"\\\n]|\\.)*)"|\\(?P<escape>.)"""
    r"""|(?P<splice>\$\([^()\n]+\)|\$\{\w+\}|\$\[[^\]\n]*\]|(?:\$[A-Za-z_]\w*|!\{[^{}\n]*\})(?:\[[\w$-]+\])*)"""
    r"""|(?P<plain>\{[^\s{}'"$]*\}|\[[^\s\[\]'"$]*\]|[^\s;|<>(){}\[\]'"\\$`])"""
)
_INHERITED = r"(?<!\\)\$\{?(HOME|PATH|USER|TMPDIR|PYTHONPATH|VIRTUAL_ENV|PWD)\b\}?"
_ASSIGNMENT = r"([A-Za-z_]\w*)="


def one_word(text: str, start: int = 0) -> tuple[str, int] | None:
    """The word that bash would read at `start` as one ral string, and where it ends."""
    plain, spliced, has_splice, at = "", "", False, start
    while piece := re.compile(_PIECE).match(text, at, start + _LONGEST):
        at = piece.end()
        code = piece["splice"] or piece["double"]
        if code and re.search(r"[$\\]|!\{", code):
            has_splice = True
            part = _splices(code)
        else:
            part = code or piece["literal"] or piece["escape"] or piece["plain"] or ""
            plain, part = plain + part, escaped(part)
        if re.match(r"[\w[-]", part):
            spliced = re.sub(r"(?<!\\)\$([\w-]+)$", r"$(\1)", spliced)
        spliced += part
    if at == start or at == start + _LONGEST or not re.match(r"[\s;|<>)}\]]|$", text[at : at + 1]):
        return None
    if has_splice:
        return f'"{spliced}"', at
    return fenced(plain) if plain.isprintable() else quoted(plain), at


def _splices(code: str) -> str:
    code = re.sub(_INHERITED, lambda name: "!{cwd}" if name[1] == "PWD" else f"!{{env}}[{name[1]}]", code)
    code = re.sub(r"(?<!\\)\$\((pwd|date|nproc|whoami|mktemp|[\w./-]+ [^()]*)\)", r"!{\1}", code)
    return re.sub(r"(?<!\\)\$\{(\w+)\}", r"$(\1)", code)


def joined(text: str, start: int) -> str | None:
    """Advice for the touching words at `start`, if bash would read them as one."""
    before = text[text.rfind("\n", 0, start) + 1 : start]
    if re.search(r"(?:^|[;{])\s*(?:export\s+)?$", before) and (
        hint := assignments(text[start:].partition("\n")[0], is_exported=before.rstrip().endswith("export"))
    ):
        return hint
    if not (found := one_word(text, start)):
        return None
    word, written = found[0], text[start : found[1]]
    braces = re.fullmatch(r"([^{}]*)\{([^{}]*,[^{}]*)\}([^{}]*)", written)
    if braces and not re.search(r"""['"$!\\]""", written):
        words = " ".join(argument(braces[1] + part + braces[3]) for part in braces[2].split(","))
        return f"braces are not expanded: write `{words}`, or `{word}` for the text itself"
    bare = [piece["plain"] or "" for piece in re.finditer(_PIECE, written)]
    if word[1] != "-" and any(re.search(r"\*|\[.+\]", part) for part in bare):
        return f"write `{word}` for one word, or `...!{{glob {word}}}` for the files that match it"
    return f"write `{word}` for one word, or put a space between them for two"


def assignments(command: str, *, is_exported: bool = False) -> str | None:
    """Advice for `X=1`, `export X=1` and `X=1 cmd`."""
    settings, at = [], 0
    while name := re.compile(_ASSIGNMENT).match(command, at):
        value, at = one_word(command, name.end()) or ("''", name.end())
        if not re.match(r"[\s;}]|$", command[at : at + 1]):
            return None
        settings.append((name[1], value))
        at = len(command) - len(command[at:].lstrip())
    if not settings:
        return None
    rest = command[at:].strip()
    within = f"within [env: [{', '.join(f'{name}: {value}' for name, value in settings)}]]"
    if is_exported:
        return f"set variables for a block with `{within} {{ … }}`"
    if rest[:1] not in ";}&":
        body = rest if len(rest) < _LONGEST and not re.search(r"[;|&{}#]", rest) else "…"
        return f"write `{within} {{ {body} }}`"
    first, value = settings[0]
    return f"write `let {first} = {value}`, or for a command to see it, `{within} {{ … }}`"


def sourcing(file: str) -> str:
    """Advice for `source FILE`."""
    if venv := re.fullmatch(r"(?:(.*)/)?bin/activate", file := file.strip("'\"")):
        folder = venv[1] or "."
        root = folder if folder[0] in "/~$" else f"!{{cwd}}/{folder.removeprefix('./')}"
        return (
            f"nothing is activated: run its programs by path, as `{folder}/bin/python`; or for a block, "
            f'`within [env: [VIRTUAL_ENV: "{root}", PATH: "{root}/bin:!{{env}}[PATH]"]] {{ … }}`'
        )
    if file.endswith(".ral"):
        return f"load a file with `let module = use {quoted(file)}`"
    script = fenced(f"set -a; . {file if '/' in file else './' + file}; …")
    return f"only bash reads its files: `bash -c {script}`; load ral with `let module = use 'file.ral'`"


def heredoc(line: str) -> str:
    """Advice for a line that opens a heredoc."""
    mark = r"""\s*<<-?\s*(['"]?)\w+\1"""
    if written := re.fullmatch(r"\s*cat\s*(>>?\s*\S+)\s*", re.sub(mark, "", line)):
        return f"write `to-string #'…'# {written[1]}`, with the lines in place of the dots, and no end mark"
    command = re.sub(mark, " << #'…'#", line, count=1).strip() if len(line) < _LONGEST else "cmd << #'…'#"
    return f"`<<` feeds a string, which may span lines: write `{command}`, with no end mark"


def bash_command(code: str, line: str) -> str | None:
    """Advice on a line that does not parse. `code` is the line without its strings."""
    if found := re.search(r"(?:^|;|&&)\s*(?:source|\.)\s+(\S*bin/activate)\b", code):
        return sourcing(found[1]) + ("; write `a; b` for `a && b`" if "&&" in code else "")
    if (found := re.fullmatch(r"\s*(.+?)\s*\|\|\s*(?:true|:)\s*", line)) and not re.search(
        r"[;&{]|\|\|.*\|\|", code.replace("2>&1", "")
    ):
        return f"to go on after a failure, write `attempt {{ {found[1]} }}`"
    if found := re.match(r"\s*\[\[? +((?:! +)?-[a-zA-Z] +[^\s,]+) +\]", line):
        test = found[1].replace("! ", "'!' ")
        return f"brackets make a list; write `if !{{succeeds {{ test {test} }}}} {{ … }}`"
    if found := re.fullmatch(r"\s*\(\s*cd +([^\s;&]+) *(?:;|&&) *([^()&]{1,200}?)\s*\)\s*", line):
        return f"write `within [dir: {found[1]}] {{ {found[2]} }}`"
    if found := re.fullmatch(r"\s*! +([^;&|#]{1,200})", line):
        return f"to ask whether a command fails, write `$[not !{{succeeds {{ {found[1]} }}}}]`"
    if re.search(r"\s<\(", code):
        return "ral has no `<(…)`: write the output to a file first, or use `bash -c '…'`"
    return None
