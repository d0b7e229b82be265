"""Reads a project's AGENTS.md files for the system prompt. The host does this once, under the grant."""

import codecs
import os
import stat
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ralx.host.session import HostSession
from ralx.runtime.context import Context
from ralx.runtime.errors import Failure
from ralx.runtime.files import readable
from ralx.runtime.grants.paths import working_tree
from ralx_workers import Cancellation

LONGEST = 32 * 1024
"""Bytes of one file."""

_OPENING = """
## The project's instructions

Follow these files from the project. Where they differ, a later one wins, since it is nearer to your \
directory; what the user asks wins over all. Their commands are probably bash, so put them into ral. Before \
you work in another folder, look for an AGENTS.md there.
"""


class Instructions(NamedTuple):
    paths: list[str]
    """The files that have something to say, from the root down."""
    text: str
    """A section of the system prompt, or nothing."""


def read_instructions(session: HostSession, warn: Callable[[str], None]) -> Instructions:
    here = Path(os.path.realpath(session.shell.cwd))
    root = working_tree(str(here)) or here
    folders = [folder for folder in [*reversed(here.parents), here] if folder.is_relative_to(root)]
    texts = {}
    with Cancellation() as scope:
        cx = session.context(session.shell, scope)
        for path in filter(os.path.lexists, (str(folder / "AGENTS.md") for folder in folders)):
            try:
                texts[path] = _text(path, _start_of(cx, path), warn)
            except (Failure, OSError) as error:
                warn(f"{path} is left out: {error.strerror if isinstance(error, OSError) else error}")
    files = {path: f"\n<file path={path!r}>\n{text}\n</file>\n" for path, text in texts.items() if text}
    return Instructions([*files], "".join([_OPENING, *files.values()]) if files else "")


def _start_of(cx: Context, path: str) -> bytes:
    """Only a regular file is opened: a FIFO would hold up the start, and a terminal would lose its input."""
    with readable(cx, path) as allowed:
        if not stat.S_ISREG(os.stat(allowed).st_mode):
            raise Failure("it is not a regular file")
        with open(os.open(allowed, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            return file.read(LONGEST + 1) or b""


def _text(path: str, data: bytes, warn: Callable[[str], None]) -> str:
    is_whole = len(data) <= LONGEST
    encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    decoder = codecs.getincrementaldecoder(encoding)
    try:
        text = decoder().decode(data[:LONGEST], is_whole)
    except UnicodeError:
        text = decoder("replace").decode(data[:LONGEST], is_whole)
        if "\0" not in text:
            warn(f"{path} is not valid {encoding.removesuffix('-sig').upper()}; its bad bytes are replaced")
    if "\0" in text:
        raise Failure("it is not text; save it as UTF-8")
    text = text.replace("\r\n", "\n").strip()
    if is_whole:
        return text
    size = f"{LONGEST // 1024} KiB"
    warn(f"{path} is over {size}; the model gets that much, and is told to read the rest")
    return f"{text}\n[This is only the first {size}. Read the rest from the file.]"
