"""The protocol's methods, each handed to the module that answers it."""

import asyncio
import logging
from collections.abc import Callable
from typing import Any

from lsprotocol import types as lsp
from pygls.lsp.server import LanguageServer

from ralx import __version__
from ralx.host.session import HostSession
from ralx.lsp import colours, navigation
from ralx.lsp.completion import completion
from ralx.lsp.diagnostics import diagnostics
from ralx.lsp.document import Document
from ralx.lsp.workspace import Workspace

_PAUSE = 0.01
"""Seconds between a change and its check, so that changes which have queued up are checked once."""


class _OneLine(logging.Formatter):
    """pygls logs a traceback for each message that it refuses."""

    def format(self, record: logging.LogRecord) -> str:
        cause = f": {record.exc_info[1]!r}" if record.exc_info else ""
        return "ralx lsp: " + record.getMessage().partition("\n")[0] + cause


def serve(session: HostSession) -> int:
    """Serve on standard input and output. The status is 0 only if the editor asked for a shutdown."""
    log = logging.StreamHandler()
    log.setFormatter(_OneLine())
    logging.basicConfig(handlers=[log])
    # Under incremental sync pygls moves the ranges of a change to fit its own idea of a line.
    server = LanguageServer("ralx", __version__, lsp.TextDocumentSyncKind.Full)
    workspace, status = Workspace(session), 1
    due: dict[str, asyncio.TimerHandle] = {}

    def publish(uri: str) -> None:
        del due[uri]
        found, version = [], None
        if document := workspace.open.get(uri):
            found = diagnostics(workspace, document)
            version = server.workspace.get_text_document(uri).version
        server.text_document_publish_diagnostics(lsp.PublishDiagnosticsParams(uri, found, version))

    def check_soon(uri: str) -> None:
        if uri in due:
            due[uri].cancel()
        due[uri] = asyncio.get_running_loop().call_later(_PAUSE, publish, uri)

    def answer(method: str, reply: Callable[..., object], options: object = None) -> None:
        """`reply` gets the document, or for a request with a position, the workspace, document and offset."""

        @server.feature(method, options)
        def handle(params: Any) -> object:
            if (document := workspace.open.get(params.text_document.uri)) is None:
                return None
            if hasattr(params, "position"):
                return reply(workspace, document, document.offset(params.position))
            return reply(document)

    @server.feature(lsp.TEXT_DOCUMENT_DID_OPEN)
    def opened(params: lsp.DidOpenTextDocumentParams) -> None:
        uri, encoding = params.text_document.uri, server.workspace.position_encoding or "utf-16"
        workspace.open[uri] = Document(uri, params.text_document.text, encoding)
        check_soon(uri)

    @server.feature(lsp.TEXT_DOCUMENT_DID_CHANGE)
    def changed(params: lsp.DidChangeTextDocumentParams) -> None:
        if (uri := params.text_document.uri) in workspace.open:
            for change in params.content_changes:
                workspace.open[uri] = workspace.open[uri].changed(change)
            check_soon(uri)

    @server.feature(lsp.TEXT_DOCUMENT_DID_SAVE)
    def saved(params: lsp.DidSaveTextDocumentParams) -> None:
        for uri, document in workspace.open.items():
            if document.survey.modules:
                check_soon(uri)

    @server.feature(lsp.TEXT_DOCUMENT_DID_CLOSE)
    def closed(params: lsp.DidCloseTextDocumentParams) -> None:
        workspace.open.pop(params.text_document.uri, None)
        check_soon(params.text_document.uri)

    @server.feature(lsp.SHUTDOWN)
    def shutdown(params: None) -> None:
        nonlocal status
        status = 0

    answer(lsp.TEXT_DOCUMENT_HOVER, navigation.hover)
    answer(lsp.TEXT_DOCUMENT_DEFINITION, navigation.definition)
    answer(lsp.TEXT_DOCUMENT_COMPLETION, completion, lsp.CompletionOptions(trigger_characters=["$", "["]))
    answer(lsp.TEXT_DOCUMENT_SEMANTIC_TOKENS_FULL, colours.semantic_tokens, colours.LEGEND)
    answer(lsp.TEXT_DOCUMENT_DOCUMENT_SYMBOL, navigation.symbols)
    server.start_io()
    return status
