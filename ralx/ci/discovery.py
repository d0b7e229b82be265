"""Which scripts a job is to run, and what is wrong with them before they do."""

import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ralx.host.checking import check_script
from ralx.host.session import HostSession
from ralx.syntax.diagnostics import Diagnostic
from ralx.syntax.source import Location, NotUtf8, Source
from ralx_workers import Refused


class Shard(NamedTuple):
    number: int
    total: int

    def of(self, paths: Sequence[str]) -> list[str]:
        """Shards take scripts in turn by name, whatever the arguments' order or the checkout's place."""
        dealt = set(sorted(paths, key=os.path.relpath)[self.number - 1 :: self.total])
        return [path for path in paths if path in dealt]


class Script(NamedTuple):
    path: str
    text: str
    errors: tuple[Diagnostic, ...] = ()
    warnings: tuple[Diagnostic, ...] = ()


def parse_shard(text: str) -> Shard:
    """It raises `ValueError`."""
    match = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise ValueError(f"{text!r} is not a shard; write it like 2/4, counting from 1")
    return Shard(int(match[1]), int(match[2]))


def find(paths: Sequence[str]) -> list[str]:
    """Each script once, in the order given. One path without any is an error, since it may be a typo."""
    found: dict[str, str] = {}
    for path in paths:
        try:
            os.stat(path)
            scripts = list(_below(path)) if os.path.isdir(path) else [path]
        except OSError as error:
            raise Refused(f"cannot read {error.filename or repr(path)}: {error.strerror}") from None
        if not scripts:
            raise Refused(f"no scripts found in {path}: it holds no file named *.ral")
        for script in scripts:
            real = os.path.realpath(script)
            found[real] = min(found.get(real, script), script, key=os.path.relpath)
    return [path.removeprefix("./") if path[2:3] != "/" else path for path in found.values()]


def check(path: str, session: HostSession) -> Script:
    """The text is kept, so that what runs is what was checked."""
    try:
        source = Source.read(path, path)
    except NotUtf8 as error:
        place = Location(path, error.line, 1, 1, None)
        refusal = Diagnostic("R0001", "this line is not valid UTF-8", place, "save the script as UTF-8")
        return Script(path, "", (refusal,))
    except OSError as error:
        return Script(path, "", (Diagnostic("R0001", f"cannot read {path}: {error.strerror}"),))
    errors, warnings = check_script(session, source)
    return Script(path, source.text, tuple(errors), tuple(warnings))


def _below(folder: str) -> Iterator[str]:
    """Hidden names are skipped, and links to folders are not followed."""
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.startswith("."):
            continue
        if entry.is_dir(follow_symlinks=False):
            yield from _below(entry.path)
        elif entry.name.endswith(".ral") and (entry.is_file() or not os.path.exists(entry.path)):
            yield entry.path
