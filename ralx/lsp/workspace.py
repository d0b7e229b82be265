"""The files that the editor has open, and the modules that they name."""

import os
from contextlib import suppress

from pygls.uris import from_fs_path

from ralx.host.session import HostSession
from ralx.library import modules
from ralx.lsp.document import Document
from ralx.runtime.errors import Failure
from ralx.syntax.source import Source
from ralx_workers import Cancellation


class Workspace:
    def __init__(self, session: HostSession) -> None:
        self.session = session
        """Modules are found and checked in it, as under `--check`. Nothing is run in it."""
        self.open: dict[str, Document] = {}

    def module(self, loader: Document, path: str) -> Document | None:
        """What `use` would load, as the editor has it if it is open. Only a regular file is found."""
        with suppress(Failure, OSError, ValueError), Cancellation() as scope:
            cx = self.session.context(self.session.shell, scope)
            file = modules.find(cx, path, loader.path and os.path.realpath(loader.path))
            for document in self.open.values():
                if document.path and os.path.realpath(document.path) == file:
                    return document
            return Document(uri_of(file), Source.read(file, file).text, loader.encoding)
        return None


def uri_of(file: str) -> str:
    return from_fs_path(os.path.abspath(file)) or file
