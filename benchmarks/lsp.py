"""From a change in a 1,000-line script to its diagnostics, through a real client. The target is 300 ms."""

import asyncio
import statistics
import sys
import tempfile
import time
from pathlib import Path

from lsprotocol import types as lsp
from pygls.lsp.client import LanguageClient

PART = """\
let settings-N = [name: 'step N', retries: 2, paths: [src, tests]]
let run-N = { |target|
    let files = filter { |path| is-dir $path } $settings-N[paths]
    if $[!{length $files} > 0] {
        echo "checking $target: $settings-N[name]"
        git ls-files ...$files | wc -l
    } else { echo nothing }
}
let job-N = spawn [retries: $settings-N[retries], timeout: '2m'] { run-N all }
let result-N = await $job-N
"""
CHANGES = {
    "no error": ("echo fine", 0),
    "a type error": ("echo $missing", 1),
    "half typed": ("let half = [1, ", 1),
    "with a module": ("let lib = use 'lib.ral'", 0),
}


async def main(folder):
    (folder / "lib.ral").write_text("let port = 80\n")
    client, published = LanguageClient("benchmark", "1"), asyncio.Queue()
    client.feature(lsp.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)(lambda params: published.put_nowait(params))
    await client.start_io(str(Path(sys.executable).with_name("ralx")), "lsp")
    await client.initialize_async(lsp.InitializeParams(lsp.ClientCapabilities()))
    uri, version = (folder / "main.ral").as_uri(), 0
    client.text_document_did_open(lsp.DidOpenTextDocumentParams(lsp.TextDocumentItem(uri, "ral", 0, "")))
    await published.get()
    parts = [PART.replace("N", str(number)) for number in range(100)]
    for name, (line, errors) in CHANGES.items():
        change = lsp.TextDocumentContentChangeWholeDocument("".join([*parts[:50], line, "\n", *parts[50:]]))
        times = []
        for _ in range(15):
            version += 1
            file, start = lsp.VersionedTextDocumentIdentifier(version, uri), time.perf_counter()
            client.text_document_did_change(lsp.DidChangeTextDocumentParams(file, [change]))
            found = (await published.get()).diagnostics
            times.append(1000 * (time.perf_counter() - start))
            assert len(found) == errors, found
        print(f"{name:14} median {statistics.median(times):4.0f} ms, worst {max(times):4.0f} ms")
    await client.shutdown_async(None)
    client.exit(None)
    await client.stop()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        asyncio.run(main(Path(temporary)))
