"""`ralx lsp`, driven over its pipes by pygls's client."""

import asyncio
import os
import subprocess
import sys

import pytest
from lsprotocol import types as lsp
from pygls.lsp.client import LanguageClient

from harness import RALX


class Editor:
    """In a text that is given to it, `‸` is the cursor."""

    def __init__(self, folder):
        self.folder, self.version = folder, 0
        self.run = (loop := asyncio.new_event_loop()).run_until_complete
        self.loop, self.published = loop, asyncio.Queue()
        self.client = LanguageClient("test", "1")
        self.client.feature(lsp.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)(
            lambda params: self.published.put_nowait(params)
        )
        self.file = lsp.TextDocumentIdentifier((folder / "main é.ral").as_uri())
        self.run(self.client.start_io(RALX, "lsp", cwd=folder))
        self.ask("initialize", lsp.InitializeParams(lsp.ClientCapabilities()))
        self.client.text_document_did_open(
            lsp.DidOpenTextDocumentParams(lsp.TextDocumentItem(self.file.uri, "ral", 0, ""))
        )
        self.diagnostics()

    def ask(self, method, params):
        async def request():
            return await self.client.protocol.send_request_async(method, params)

        return self.run(request())

    def diagnostics(self):
        published = self.run(self.published.get())
        assert published.version == self.version
        return published.diagnostics

    def write(self, text):
        self.version += 1
        file = lsp.VersionedTextDocumentIdentifier(self.version, self.file.uri)
        change = lsp.TextDocumentContentChangeWholeDocument(text.replace("‸", ""))
        self.client.text_document_did_change(lsp.DidChangeTextDocumentParams(file, [change]))
        return self.diagnostics()

    def at(self, method, text):
        self.write(text)
        lines = text.partition("‸")[0].split("\n")
        position = lsp.Position(len(lines) - 1, len(lines[-1].encode("utf-16-le")) // 2)
        return self.ask(
            f"textDocument/{method}", getattr(lsp, f"{method.title()}Params")(self.file, position)
        )


@pytest.fixture(scope="module")
def editor(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    (folder / "lib.ral").write_text("let _own = 1\nlet double = { |n| $[$n * 2] }\nlet port = 80\n")
    (folder / "bad.ral").write_text("\necho $nowhere\n")
    (folder / "via.ral").write_text("use 'bad.ral'\n")
    os.mkfifo(folder / "fifo.ral")
    editor = Editor(folder)
    yield editor
    editor.ask("shutdown", None)
    editor.client.exit(None)
    editor.run(editor.client.stop())
    editor.loop.close()
    assert editor.client._server.returncode == 0


def place(found):
    return found.range.start.line, found.range.start.character, found.range.end.character


def test_errors_and_warnings_come_together_in_the_editors_columns(editor):
    text = "\ufeffecho '😀é' $a\r\n# \u2028\f\r\nlet for = 1\r\nlet total = 1; echo '😀' $totl\r\n"
    first, second, warning = editor.write(text)
    assert [place(first), place(second), place(warning)] == [(0, 12, 14), (3, 25, 30), (2, 4, 7)]
    assert second.message == "undefined variable: $totl\nhint: did you mean `$total`?"
    assert (second.severity, warning.severity, warning.code) == (1, 2, "P0031")
    assert len(editor.write("echo $a\n" * 30)) == 30
    assert not editor.write("echo mended")


@pytest.mark.parametrize(
    "broken",
    [
        "let b = [1, ",
        "let b = 'x",
        'let b = "x',
        "let b = $[1 +",
        "let b = { |x| echo $x[ }",
        "let b",
        "let b = a && c",
    ],
)
@pytest.mark.parametrize("around", ["%s", "let f = {\n%s\n}"])
def test_a_broken_statement_hides_no_other_error_and_causes_none(editor, broken, around):
    lines = ["let a = 1", broken, "echo $a $b $missing", "echo 2>&3"]
    found = editor.write(around % "\n".join(f"    {line}" for line in lines) + "\necho $beyond\n")
    assert [each.message.split("\n")[0] for each in found if each.code[0] == "T"] == [
        "undefined variable: $missing",
        "undefined variable: $beyond",
    ]
    assert len(found) == 4


def test_modules_are_checked_and_nothing_is_run(editor):
    text = "touch ran\nlet lib = use 'lib.ral'\nuse 'via.ral'\nuse 'fifo.ral'\nuse 'none.ral'"
    inner, fifo, missing = editor.write(text)
    assert (place(inner), place(inner.related_information[0].location)) == ((2, 4, 13), (1, 5, 13))
    assert inner.message.startswith("bad.ral:2: undefined variable: $nowhere")
    assert (fifo.message, missing.code) == ("use: fifo.ral: not a regular file", "P0033")
    assert editor.at("definition", "use 'fi‸fo.ral'") is None
    assert not (editor.folder / "ran").exists()


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("let n‸ame = whoami", "name: String"),
        ("let n = 1\nlet bad = [\necho '😀😀😀😀' $‸n", "n: Integer"),
        ("let f = { |‸xs| $[$xs[0] + 1] }", "xs: [Integer]"),
        ("let f = { |x| $[$x + 1] }\nlet g = {\n  let h = {\n    ‸f 1", "f: {Integer -> Returns Integer}"),
        ("let r = [a: [b: 1.5]]\necho $r[a][‸b]", "b: Float"),
        ("let m = use 'lib.ral'\n$m[dou‸ble] 2", "double: {Integer -> Returns Integer}"),
        ("ec‸ho hi", "Write the arguments"),
        ("expl‸ain x", "explain: String -> Command"),
    ],
)
def test_hover(editor, text, shown):
    assert shown in editor.at("hover", text).contents.value


@pytest.mark.parametrize(
    ("text", "file", "where"),
    [
        ("let x = 1\nlet f = { |x| echo $‸x }", "main%20%C3%A9.ral", (1, 11, 12)),
        ("let f = { ‸g }\nlet g = { echo }", "main%20%C3%A9.ral", (1, 4, 5)),
        ("let m = use 'lib.ral'\nlet n = $m\n$n[dou‸ble] 2", "lib.ral", (1, 4, 10)),
        ("let [port: p] = use 'lib.ral'\necho $‸p", "lib.ral", (2, 4, 8)),
        ("use 'li‸b.ral'", "lib.ral", (0, 0, 0)),
    ],
)
def test_definition(editor, text, file, where):
    found = editor.at("definition", text)
    assert (found.uri.rpartition("/")[2], place(found)) == (file, where)


@pytest.mark.parametrize(
    ("text", "written"),
    [
        ("let a = 1\nlet f = { |hid| echo }\nmap { |b| echo $‸ } []\nlet later = 2", ["$a", "$b", "$f"]),
        ('let abc = 1\necho "$(a‸', ["$(abc)"]),
        ("let zebra = { echo }\nlet zebu = 1\nzeb‸", ["zebra"]),
        ("let f = {\n  zeb‸\n}\nlet zebra = { echo }", ["zebra"]),
        ("from-js‸", ["from-json", "from-json-at", "from-jsonl"]),
        ("let r = [a: [b: 1, 'c d': 2]]\necho $r[a][‸\necho more", ["b]", "'c d']"]),
        ("let rs = [[b: 1]]\nlet f = { |x|\n  echo $rs[0][‸]\n}", ["b"]),
        ("let m = use 'lib.ral'\n$m[‸", ["double]", "port]"]),
        ("let m = use 'lib.ral'\n$m[d‸ouble]", ["double"]),
        ("let h = spawn [retries: 2, re‸", ["ready: ", "ready-timeout: ", "resources: "]),
        ("par { |x| echo $x } $r[xs] [j‸]", ["jobs: "]),
        ("par { |x| echo $x } [j‸]", []),
        ("spawn [needs: [‸", []),
        ("within [\n  d‸", ["dir: "]),
        ("# ec‸", []),
    ],
)
def test_completion(editor, text, written):
    assert [item.text_edit.new_text for item in editor.at("completion", text).items] == written


def test_semantic_tokens_are_cut_at_line_ends(editor):
    editor.write("let s = '😀\r\nb' # c")
    data = editor.ask("textDocument/semanticTokens/full", lsp.SemanticTokensParams(editor.file)).data
    assert [tuple(data[at : at + 4]) for at in range(0, len(data), 5)] == [
        (0, 0, 3, 1),
        (0, 4, 1, 3),
        (0, 4, 3, 2),
        (1, 0, 2, 2),
        (0, 3, 3, 6),
    ]


def test_outline(editor):
    editor.write("let f = { |x|\n  let inner = 1\n}\nlet [a, b] = [\nlet last = 2")
    symbols = editor.ask("textDocument/documentSymbol", lsp.DocumentSymbolParams(editor.file))
    assert [(each.name, each.kind.name, [c.name for c in each.children]) for each in symbols] == [
        ("f", "Function", ["inner"]),
        ("a", "Variable", []),
        ("b", "Variable", []),
        ("last", "Variable", []),
    ]


@pytest.mark.parametrize(("encoding", "column"), [("utf-8", 9), ("utf-16", 4), ("utf-32", 3)])
def test_position_encodings(encoding, column):
    from ralx.lsp.document import Document

    document = Document("untitled:1", "\ufeff😀éx\r\n", encoding)
    assert document.position(2) == lsp.Position(0, column)
    assert [document.offset(lsp.Position(*at)) for at in [(0, column), (0, 99), (9, 0)]] == [2, 3, 4]


def test_without_the_extra_one_line_says_how_to_get_it():
    code = "import sys; sys.modules['lsprotocol'] = None; from ralx.cli.main import main; main()"
    done = subprocess.run([sys.executable, "-c", code, "lsp"], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "pip install '.[lsp]'" in done.stderr


def test_ranges_are_changed_in_order_as_the_editor_counts(editor):
    editor.write("\ufefflet a = '😀\u2028'; echo $a\r\necho b\r\n")
    edits = [((0, 22), (0, 23), "zz"), ((1, 5), (1, 99), "é\r\necho "), ((9, 0), (9, 0), "echo $no")]
    changes = [
        lsp.TextDocumentContentChangePartial(lsp.Range(lsp.Position(*start), lsp.Position(*end)), text)
        for start, end, text in edits
    ]
    file = lsp.VersionedTextDocumentIdentifier(editor.version, editor.file.uri)
    editor.client.text_document_did_change(lsp.DidChangeTextDocumentParams(file, changes))
    assert [str(each.range) for each in editor.diagnostics()] == ["0:21-0:24", "3:5-3:8"]


def test_names_are_known_in_a_statement_that_does_not_parse(editor):
    assert "n: Integer" in editor.at("hover", "let n = 1\nif $[$n‸ > ").contents.value
    assert "map f items" in editor.at("hover", "ma‸p [1,").contents.value
    assert str(editor.at("definition", 'let n = 1\necho $n‸ "abc').range) == "0:4-0:5"
    assert editor.at("hover", "^ma‸p a") is None


@pytest.mark.parametrize("opening", ["let z = [a: ", "case `a 1 [\n  `a: "])
def test_a_parameter_is_completed_inside_unclosed_brackets(editor, opening):
    assert [item.label for item in editor.at("completion", opening + "{ |item| echo $it‸").items] == ["item"]


def test_a_path_with_a_nul_is_no_file():
    from ralx.lsp.document import Document

    assert Document("file:///a%00b.ral", "", "utf-16").path == ""


def test_a_refused_message_is_logged_without_a_traceback(editor):
    message = b'{"jsonrpc": "2.0", "method": "textDocument/didOpen", "params": {}}'
    editor.client._server.stdin.write(b"Content-Length: %d\r\n\r\n%s" % (len(message), message))
    assert not editor.write("echo a")
    logged = editor.run(editor.client._server.stderr.read(1 << 16))
    assert {line[:10] for line in logged.splitlines()} == {b"ralx lsp: "}
    assert b"Invalid Params" in logged and b"Traceback" not in logged
