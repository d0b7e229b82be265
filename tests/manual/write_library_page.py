"""Writes docs/reference/library.md from the table of builtins. Run it after changing a name, type or help line."""

# A row of a Markdown table cannot wrap.
# ruff: noqa: E501

from pathlib import Path

from ralx.library import jsontext, limits, regex_syntax
from ralx.library.discovery import topics

PAGE = Path(__file__).parents[2] / "docs/reference/library.md"

OPENING = """\
# The library

Look up any builtin here, or in the shell with `help` and `explain NAME`. [A script](../../tests/manual/write_library_page.py) writes this page.

```ral
echo !{map $upper !{words 'to do'}}
# [TO, DO]
```

| In a type | Means |
|---|---|
| `[a]`, `Map a`, `[k: T, ...]` | a list; a map from text; a record with at least the field `k` |
| `<some a, none>`, or `Option a` | a variant, here `` `some `` of a value or `` `none `` |
| `{a -> b}` | a block of one parameter |
| `Command` | it writes its result, which a `let` captures as text |
| `graded a` | either a command, or something that returns an `a` |
| `c`, `z`, `d` | a number or text; text, bytes, a list or a map; any value with no block or handle inside |
| `Done a` | `[value: a, stdout: Bytes, stderr: Bytes]` |
| `Report a`, `CommandRecord`, `Error` | what `audit` returns; one command in its trail; what a `try` handler gets |
| `FileKind` | `<file, dir, symlink, other>` |

A name marked † belongs to the prelude. "Fails" means a failure of status 1, which `try` and `?` can catch.
"""

TITLES = {
    "iteration": "Iteration",
    "lists": "Lists",
    "maps": "Maps and sizes",
    "comparison": "Comparing and sorting",
    "strings": "Strings",
    "numbers": "Numbers",
    "quoting": "Quoting",
    "regexes": "Regular expressions",
    "paths": "Paths",
    "files": "Files",
    "codecs": "Bytes and text",
    "lines": "Streams of lines",
    "formats": "JSON and CSV",
    "failure": "Failure",
    "concurrency": "Workers",
    "jobs": "Jobs",
    "parallel": "A job for each item",
    "modules": "Modules",
    "session": "The session",
    "terminal": "The terminal",
    "discovery": "Help",
}

NOTES = {
    "Lists": f"`range`, `concat` and `cross` fail rather than build a list of over {limits.MAX_ITEMS:,} items.",
    "Strings": f"""\
When `string-replace` finds no match, its hint shows the nearest lines in the first 4 million characters, and names a difference in
indentation, spaces, line ends or look-alike characters. When it finds several, it gives the lines of the first ten.

Positions and lengths count code points. `repeat`, `indent`, `intercalate` and the two pads fail rather than
build a string of over {limits.MAX_CHARACTERS:,} characters.""",
    "Regular expressions": f"""\
Patterns are in the dialect of Rust's `regex` crate, whose engine runs them.
Finding a match takes time linear in the text, whatever the pattern. Ctrl-C and timeouts stop it.

- `$` and `\\z` match only at the very end. Under `(?m)`, `$` also matches before each LF.
- `\\d`, `\\w`, `\\s` and `\\b` follow Unicode, and `[[:alpha:]]` is ASCII. Classes nest, and combine with `&&`, `--` and `~~`.
- `\\p{{…}}` takes any general category, Alphabetic, Lowercase, Uppercase and White_Space. Of the scripts it takes only
  {", ".join(regex_syntax.SCRIPTS.title().split())}.
- The flags are `i m s x u U R`. One holds from `(?i)` to the end of the enclosing group, or within `(?i:…)`.
- An empty match that touches the previous match is skipped.

ralx refuses look-around, back-references, and nesting deeper than {regex_syntax.MAX_NESTING}. It also refuses a pattern of over about 200,000
characters, or 100,000 once its counts are multiplied out.

A replacement may hold `$1`, `$name`, `${{1}}`, and `$$` for a dollar. `$1a` names a group `1a`, so write `${{1}}a`. A missing group
inserts nothing, and `\\1` is plain text. A text may grow by at most {limits.MAX_CHARACTERS:,} bytes.

```ral
echo !{{re-replace-all '(?<key>\\w+)=(\\d+)' '$2:${{key}}' 'a=1 b=2'}}
# 1:a 2:b
```""",
    "Paths": """\
In a glob, `[!…]` negates a set and braces are ordinary characters. `**` stands for any number of directories,
so `src/**/*` is everything under `src`, and `src/**` only the directories. Even `.h*` finds no dotfile: use
`list-dir`. A match that starts with `-`, `~/` or `xdg:NAME/` gets `./` in front, so that it means only that file.

Builtins and redirects read a path by these rules:

- `~` or `~/x`, written bare or in double quotes, is always the home directory.
- Any other leading `~`, `xdg:config`, `xdg:data`, `xdg:cache`, `xdg:state` or `xdg:bin` means that directory, unless the working
  directory has an entry of that very name.
- `..` after a link is the parent of the link's target, as for any command. But `cd` and `within` go back through the link if they
  can, as bash does, and `absolute-path` folds `link/..` by its spelling.
- Bytes that are not UTF-8 are kept. The name opens its file, and `echo` and the text encoders write the same bytes. Cards, messages
  and the event log spell byte `e9` as `\\udce9`, and `to-json` fails.""",
    "Streams of lines": """\
A line ends at LF or CRLF, and the last line needs neither. Each result is written before the next line is
waited for. With the terminal as input these fail, as `from-lines` and `from-jsonl` do.""",
    "JSON and CSV": f"""\
The decoders skip a leading byte order mark, and refuse UTF-16 by name. A signal or a timeout stops them partway,
but the JSON parser notices one only at a number or at the end of an object.

| JSON input | Result |
|---|---|
| `3`; `3.0` or `3e0` | an Int; a Float |
| an integer below -2^63 or from 2^64 up | the nearest Float |
| an integer from 2^63 to 2^64 - 1, or a number too large for a Float | see below |
| a repeated key | the last one wins |
| `NaN`, `Infinity`, a lone `\\ud800` | fails |
| nesting deeper than {jsontext.MAX_DEPTH} | fails |

Such a large number fails if the script picks it out, as a field that it reads or an item of a list that it goes through. Elsewhere
it is kept, and `to-json` and `echo` write it unchanged.

`to-json` writes Bytes as an array of numbers, and `` `ok 1 `` as `{{"payload":1,"tag":"ok"}}`.

| CSV input | Result |
|---|---|
| LF, CRLF or CR line ends | the same rows |
| a blank line, or one of only separators | skipped; `to-csv` writes a row of empty fields as `"",` so that it survives |
| a short row | filled with `''` |
| a long row, a repeated column name, an unclosed quote, a title above the header | fails, naming the line |
| a header split by semicolons, or by tabs | read with that separator |
| bars between the columns | fails |
| a first line such as `sep=;` | names the separator, whatever follows |

If a header has several kinds of separator, commas win if they outnumber the others. Next comes the one kind that makes every row as
wide as the header. After that, commas win if no kind outnumbers them. Otherwise `from-csv` fails.

```ral
let rows = !{{ echo 'item;price'; echo 'tea;2,50' }} | from-csv
echo $rows[0][price]
# 2,50
```""",
}


def page() -> str:
    sections = [OPENING]
    for family, title in TITLES.items():
        rows = [
            (f"`{topic.call}`{' †' * topic.signature.prelude}", f"`{topic.signature.type}`", topic.summary)
            for topic in topics().values()
            if topic.family == family
        ]
        table = "".join("| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |\n" for row in rows)
        sections.append(f"## {title}\n\n| Call | Type | What it does |\n|---|---|---|\n{table}")
        if title in NOTES:
            sections.append(NOTES[title] + "\n")
    return "\n".join(sections)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
