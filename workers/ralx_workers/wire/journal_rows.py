"""The rows of a named session's journal, format 1. The server uses this."""

from typing import TypeAlias

Key: TypeAlias = tuple[str, int, int]
"""A row's kind, the number of what it describes, and which part of that it is."""

Changes: TypeAlias = dict[Key, bytes | None]
"""None deletes a row."""
