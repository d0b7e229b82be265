"""The prompt's history, in prompt_toolkit's file format: a `# time` line, then each line after a `+`."""

import os
from collections.abc import Callable, Iterable
from datetime import datetime
from itertools import groupby

from prompt_toolkit.history import FileHistory, History, InMemoryHistory

from ralx.runtime.environment import expand
from ralx.runtime.errors import Failure


def open_history(
    warn: Callable[[str], None] = lambda _: None,
    name: str = "history",
    is_secret: Callable[[str], bool] = lambda _: False,
) -> History:
    """If the file cannot be used, `warn` hears of it once, and history lasts as long as the shell."""
    try:
        return _SharedHistory(expand(f"xdg:state/ralx/{name}", os.environ), warn, is_secret)
    except Failure as failure:
        warn(f"history will not be saved: {failure.message}")
        return InMemoryHistory()


class _SharedHistory(FileHistory):
    def __init__(self, path: str, warn: Callable[[str], None], is_secret: Callable[[str], bool]) -> None:
        super().__init__(path)
        self._path = path
        self._warn = warn
        self._is_secret = is_secret
        self._has_warned = False
        self._latest: str | None = None
        self._unsaved: list[str] = []
        self._append(b"")  # So that any complaint comes before the first prompt.

    def load_history_strings(self) -> Iterable[str]:
        try:
            saved = list(super().load_history_strings())
        except OSError:
            saved = []
        entries = [entry for entry, _ in groupby([*reversed(self._unsaved), *saved]) if entry.strip()]
        self._latest = entries[0] if entries else None
        return entries

    def append_string(self, string: str) -> None:
        if string.strip() and string != self._latest and not self._is_secret(string):
            self._latest = string
            super().append_string(string)

    def store_string(self, string: str) -> None:
        # The leading newline ends whatever line a crash left torn.
        record = f"\n# {datetime.now()}\n" + "".join(f"+{line}\n" for line in string.split("\n"))
        if not self._append(record.encode(errors="replace")):
            self._unsaved.append(string)

    def _append(self, record: bytes) -> bool:
        """One write to a file opened for appending, so that no other shell's entry lands inside it."""
        try:
            os.makedirs(os.path.dirname(self._path), 0o700, exist_ok=True)
            with open(self._path, "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                file.write(record)
        except OSError as error:
            if not self._has_warned:
                self._has_warned = True
                self._warn(f"history will not be saved in {self._path}: {error.strerror}")
            return False
        return True
