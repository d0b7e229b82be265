"""The protocol's methods, each handed to the module that answers it."""

import asyncio
import logging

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

    def cursor(
        params: lsp.HoverParams | lsp.DefinitionParams | lsp.CompletionParams,
    ) -> tuple[Document, int] | None:
        document = workspace.open.get(params.text_document.uri)
        return (document, document.offset(params.position)) if document else None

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

    @server.feature(lsp.TEXT_DOCUMENT_HOVER)
    def hover(params: lsp.HoverParams) -> lsp.Hover | None:
        return navigation.hover(workspace, *at) if (at := cursor(params)) else None

    @server.feature(lsp.TEXT_DOCUMENT_DEFINITION)
    def definition(params: lsp.DefinitionParams) -> lsp.Location | None:
        return navigation.definition(workspace, *at) if (at := cursor(params)) else None

    @server.feature(lsp.TEXT_DOCUMENT_COMPLETION, lsp.CompletionOptions(trigger_characters=["$", "["]))
    def complete(params: lsp.CompletionParams) -> lsp.CompletionList | None:
        return completion(workspace, *at) if (at := cursor(params)) else None

    @server.feature(lsp.TEXT_DOCUMENT_SEMANTIC_TOKENS_FULL, colours.LEGEND)
    def tokens(params: lsp.SemanticTokensParams) -> lsp.SemanticTokens | None:
        document = workspace.open.get(params.text_document.uri)
        return colours.semantic_tokens(document) if document else None

    @server.feature(lsp.TEXT_DOCUMENT_DOCUMENT_SYMBOL)
    def symbols(params: lsp.DocumentSymbolParams) -> list[lsp.DocumentSymbol] | None:
        document = workspace.open.get(params.text_document.uri)
        return navigation.symbols(document) if document else None

    @server.feature(lsp.SHUTDOWN)
    def shutdown(params: None) -> None:
        nonlocal status
        status = 0

    server.start_io()
    return status
