"""Reading a script from a file, and writing text as source."""

import pytest

from harness import ralx, run
from ralx.syntax.quoting import argument, quoted
from ralx.syntax.source import NotUtf8, Source


@pytest.mark.parametrize("ending", [b"\n", b"\r\n", b"\r"])
def test_a_bad_byte_is_placed_on_the_line_that_a_diagnostic_would_name(tmp_path, ending):
    (script := tmp_path / "s.ral").write_bytes(ending.join([b"\xef\xbb\xbfecho", b"", b"echo caf\xe9"]))
    with pytest.raises(NotUtf8, match="line 3 is not valid UTF-8"):
        Source.read(str(script), "s.ral")


@pytest.mark.parametrize(
    "argv", [["bad.ral"], ["-c", "use bad.ral"], ["--capabilities", "bad.ral", "-c", "echo ran"]]
)
def test_a_script_a_module_and_a_profile_name_the_bad_line(tmp_path, argv):
    (tmp_path / "bad.ral").write_bytes(b"\n\xff")
    ran = ralx(*argv, cwd=tmp_path)
    assert ran.status and not ran.stdout
    assert "bad.ral" in ran.stderr and "line 2 is not valid UTF-8; save the file as UTF-8" in ran.stderr


@pytest.mark.parametrize("quote", [argument, quoted])
@pytest.mark.parametrize("text", ["", "a/b", "a b", "it's", "~/x", "007", "true", "a\r\nb", "\x1b[2J", "$x!"])
def test_quoted_text_is_printable_and_reads_back(quote, text):
    assert quote(text).isprintable()
    assert run(f"to-string {quote(text)}") == (0, text, "")


def test_the_hint_of_a_denial_can_be_pasted_into_the_grant(tmp_path):
    (tmp_path / "it's\r").write_text("kept")
    script = """grant [fs: [read: [%s]]] { echo !{from-string < "it's\\r"} }"""
    place = run(script % "", cwd=tmp_path).stderr.partition("to allow it, add ")[2].partition(" to `fs")[0]
    assert run(script % place, cwd=tmp_path) == (0, "kept\n", "")
