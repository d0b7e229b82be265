"""What `string-replace` says when its text is not there exactly once."""

import pytest

from harness import run
from ralx.library.near_text import explain

CODE = "import os\n\ndef load(path):\n    data = read(path)\n    return data\n\ndef save(path):\n    pass\n"
OLD = "def load(path):\n    data = read(path)\n"


@pytest.mark.parametrize(
    ("old", "text", "said"),
    [
        (OLD, CODE.replace("\n", "\r\n"), "line 3 ends in CRLF, and yours in LF"),
        (OLD.replace("\n", "\r\n"), CODE, "line 3 ends in LF, and yours in CRLF"),
        (OLD, CODE.replace("    ", "\t"), "line 4 differs in indentation: it has 1 tab, and yours 4 spaces"),
        (OLD.replace("    ", "  "), CODE, "line 4 differs in indentation: it has 4 spaces, and yours 2"),
        (OLD, CODE.replace(":\n", ":  \n"), "line 3 differs in trailing spaces: it ends in 2 spaces"),
        ("data  = read", CODE, "line 4 differs in spaces"),
        ("data =\tread", CODE, "line 4 differs in tabs and spaces"),
        ("\ufeffimport os", CODE, "line 1 differs by a byte-order mark"),
        ("data = read", CODE.replace("= ", "=\xa0"), "it has U+00A0 (no-break space)"),
        ("say(\u2018hello\u2019)", CODE + "say('hello')", "line 9 differs in a look-alike character: yours"),
        ("name = 1", CODE + "n\u0430me = 1", "it has U+0430 (cyrillic small letter a)"),
        ("caf\xe9 = 1", CODE + "cafe\u0301 = 1", "line 9 differs in a look-alike character"),
        ("Return Data", CODE, "line 5 differs in upper and lower case"),
        ("def save(file):\n    pass", CODE, "line 7 differs\n    7 | def save(path):"),
        ("    return data\ndef save(path):", CODE, "line 6 is blank, and yours is not"),
        ("    pass\n", CODE.rstrip(), "the text has no newline at its end"),
        ("    pass\nx", CODE.rstrip(), "the text ends before it does"),
        ("quux", CODE, "nothing in the text is like it"),
        ("needle  = 1", "x;" * 50_000 + "needle = 1" + ";y" * 50_000, "x;needle = 1;y"),
        ("title = 'x'", "title = '\x1b]0;x\x07'", r"title = '\e]0;x\u{7}'"),
        ("needle", "hay\n" * 1_100_000, "only the first 1,000,001 lines were searched"),
    ],
    ids=lambda value: ascii(value[:20]),
)
def test_the_difference_is_named(old, text, said):
    hint = explain(old, text, lambda: None)
    assert said in hint and len(hint) < 1500 and hint.replace("\n", "").isprintable()


def test_the_nearest_line_can_be_copied(tmp_path):
    (tmp_path / "f").write_text(CODE)
    edit = "to-string !{string-replace '%s' '' !{from-string < f}} > f"
    shown = run(edit % "data = read( path )", cwd=tmp_path).stderr.partition("    4 | ")[2].partition("\n")[0]
    assert run(edit % shown, cwd=tmp_path).status == 0
    assert (tmp_path / "f").read_text() == CODE.replace("    data = read(path)", "")


def test_each_occurrence_has_its_line():
    assert "(line 1, line 3, then line 4)" in run(r'string-replace a b "a\n\na\na"').stderr
    assert "then line 10, and more)" in run('string-replace a b "' + r"a\n" * 11 + '"').stderr
