"""Drives the real shell and writes what its screen shows to docs/reference/shell.svg."""

import re
import sys
import tempfile
from itertools import groupby
from pathlib import Path
from xml.sax.saxutils import escape

sys.path.insert(0, str(Path(__file__).parents[1]))

from shell.screen import Screen

PICTURE = Path(__file__).parents[2] / "docs/reference/shell.svg"
COLUMNS, ROWS = 88, 24
CELL, ROW, MARGIN = 8.4, 20, 16
COLOURS = {
    "default": "#d8dee9",
    "red": "#ff7b72",
    "green": "#7ee787",
    "brown": "#e3b341",
    "blue": "#79c0ff",
    "magenta": "#d2a8ff",
    "cyan": "#56d4dd",
    "black": "#8b949e",
}

# A small project for the shell to work on.
FILES = {
    "Makefile": 'all:\n\t@for n in $$(seq 240); do echo "[$$n/240] cc src/part$$n.c"; sleep 0.1; done\n'
    "lint:\n\t@sleep 2; echo \"src/parse.c:41: unused variable 'depth'\" >&2; exit 1\n",
    "serve": "#!/bin/sh\necho 'listening on port 8000'; sleep 2; echo 'GET /index.html 200'; sleep 60\n",
    "tests.ral": "sleep 2.5\nsurface `measure [label: 'passed', value: 128, max: 128]\n",
}


def play(screen: Screen) -> None:
    screen.run("cd project")
    screen.run("let build = spawn { make }")
    screen.run("let site = spawn { ./serve }")
    screen.run("let lint = spawn { make lint }")
    screen.run("let tests = spawn { use 'tests.ral' }")
    screen.run("ls")
    screen.send("git commit -m 'still typing")
    screen.wait(re.compile(r"'tests' finished\].*passed.*✓ 4 tests.*still typing$", re.DOTALL))


def picture(screen: Screen) -> str:
    emulator = screen.emulator
    width, height = COLUMNS * CELL + 2 * MARGIN, (emulator.cursor.y + 1) * ROW + 2 * MARGIN
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{height}" font-size="14"'
        ' font-family="DejaVu Sans Mono, Menlo, Consolas, monospace" xml:space="preserve">',
        f'<rect width="{width:.0f}" height="{height}" rx="8" fill="#161b22"/>',
    ]
    for y in range(emulator.cursor.y + 1):
        cells = [(x, emulator.buffer[y][x]) for x in range(COLUMNS)]
        # Each word is placed by itself, so that columns line up in any font.
        for (is_blank, colour, is_bold), run in groupby(
            cells, lambda c: (c[1].data == " ", c[1].fg, c[1].bold)
        ):
            columns, characters = zip(*run, strict=True)
            if not is_blank:
                fill = COLOURS.get(colour.removeprefix("bright"), f"#{colour}")
                weight = ' font-weight="bold"' if is_bold else ""
                place = f'x="{MARGIN + columns[0] * CELL:.1f}" y="{MARGIN + y * ROW + 15}"'
                text = escape("".join(character.data for character in characters))
                parts.append(f'<text {place} fill="{fill}"{weight}>{text}</text>')
    place = f'x="{MARGIN + emulator.cursor.x * CELL:.1f}" y="{MARGIN + emulator.cursor.y * ROW + 1}"'
    parts.append(f'<rect {place} width="{CELL}" height="{ROW - 2}" fill="{COLOURS["default"]}"/>')
    return "\n".join([*parts, "</svg>\n"])


def main() -> None:
    with tempfile.TemporaryDirectory() as home:
        (project := Path(home, "project")).mkdir()
        for name, text in FILES.items():
            (project / name).write_text(text)
        (project / "serve").chmod(0o755)
        with Screen(home, columns=COLUMNS, rows=ROWS) as screen:
            play(screen)
            PICTURE.write_text(picture(screen), encoding="utf-8")


if __name__ == "__main__":
    main()
