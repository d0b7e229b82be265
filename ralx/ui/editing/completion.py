"""What Tab offers. It reads the session and the file system, and never runs anything."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

from prompt_toolkit.buffer import Buffer
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document

from ralx.host.session import HostSession
from ralx.library.discovery import topics
from ralx.runtime.environment import is_text, lookup
from ralx.runtime.values import BLOCKS, MAPS, List, Value, describe
from ralx.syntax import quoting
from ralx.syntax.lexer import Token
from ralx.syntax.words import KEYWORDS, is_home, word_value
from ralx.ui.editing.offers import PROBE, Offer, index_path, key_offer, matching, option_offers, up_to_cursor
from ralx.ui.editing.roles import Placed
from ralx.ui.layout import visible
from ralx_workers import Refused

MOST_OFFERS = 2000


class RalCompleter(Completer):
    """Names that start with what was typed or, if there are none, names that have its letters in order."""

    def __init__(self, session: HostSession, slash_commands: Mapping[str, str]) -> None:
        """`slash_commands` has each one's help line, under its name with or without the slash."""
        self._session = session
        self._slash_commands = {"/" + name.lstrip("/"): note for name, note in slash_commands.items()}
        self._builtins = {name: topic.summary for name, topic in topics().items()}

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        start, offers = self._offers(document.text_before_cursor, document.text_after_cursor)
        for offer in offers[:MOST_OFFERS]:
            yield Completion(
                offer.written, start - document.cursor_position, visible(offer.name), visible(offer.note)
            )

    def _offers(self, before: str, after: str) -> tuple[int, list[Offer]]:
        """Where the text to be replaced starts, and what may replace it."""
        if named := re.fullmatch(r"\s*/(tab|cancel|log|restart)[ \t]+(.*)", before):
            return named.start(2), matching(named[2], self._workers(named[1] != "cancel"), private="")
        text, items = before + PROBE, up_to_cursor(before)
        tokens = [item.token for item in items]
        last = tokens[-1]
        if last.kind == "variable":
            return last.start, matching(last.value[:-1], self._variables("$", ""))
        if last.kind == "error" and text.startswith("$(", last.start):
            return last.start, matching(before[last.start + 2 :], self._variables("$(", ")", after))
        if (typed := _typed(text, items)) is None:
            return 0, []
        first, stem = typed
        token, role, inside = items[first]
        if (indexed := self._indexed(tokens[:first])) is not None:
            return token.start, matching(stem, _keys(indexed, after))
        if options := option_offers(items[:first]):
            return token.start, matching(stem, options)
        if role == "pattern" or inside == "$[":
            return 0, []
        is_bare = token.kind == "word"
        if role == "command" and is_bare and "/" not in stem and not stem.startswith((".", "~")):
            external = first > 0 and tokens[first - 1].kind == "^"
            return token.start, matching(stem, self._commands(external)) or self._paths(stem, True, True)
        slashed = [name for name in sorted(self._slash_commands) if name.startswith(stem)]
        if first == 0 and stem and slashed:
            return token.start, [Offer(name, name, self._slash_commands[name]) for name in slashed]
        head = tokens[first - 1].value if first and items[first - 1].role == "command" else ""
        if head == "explain":
            return token.start, matching(stem, self._commands(False))
        if head == "unalias":
            return token.start, matching(
                stem, [Offer(name, quoting.argument(name)) for name in self._aliases()]
            )
        expands = is_bare or any(part.kind == "~" for part in tokens[first:])
        offers = self._paths(stem, expands, is_bare and role == "command", only_folders=head == "cd")
        if token.kind in ("quote", "error") and after.startswith(mark := text[token.start]):
            # The closing quote is there already.
            offers = [offer._replace(written=_left_open(offer.written, mark)) for offer in offers]
        return token.start, offers

    def _variables(self, opener: str, closer: str, after: str = "") -> Iterator[Offer]:
        closer = "" if after.startswith(closer) else closer
        for name, value in self._session.bindings.values.items():
            yield Offer(name, opener + name + closer, describe(value))

    def _workers(self, with_finished: bool) -> Iterator[Offer]:
        """Each label once, since it means its newest worker. A label that cannot be typed gives the id."""
        try:
            workers = [*self._session.running(), *(self._session.finished() if with_finished else [])]
        except Refused:
            return
        for label, id in {worker.label: worker.id for worker in sorted(workers, key=lambda w: w.id)}.items():
            is_plain = label.isprintable() and label == label.strip("'\"$ ") and not label.isdigit()
            yield Offer(label, label if is_plain else str(id), str(id))

    def _aliases(self) -> list[str]:
        return [name for frame in self._session.shell.handlers for name in frame.named]

    def _commands(self, only_external: bool) -> Iterator[Offer]:
        """Where a name has several meanings, the note is that of the one which would run."""
        shell = self._session.shell
        notes: dict[str, str] = {}
        for directory in dict.fromkeys(shell.env.get("PATH", "").split(":")):
            for entry in _entries(os.path.join(shell.cwd, directory)):
                if os.access(entry.path, os.X_OK) and not _is_folder(entry):
                    notes[entry.name] = ""
        if not only_external:
            notes |= dict.fromkeys(self._aliases(), "alias") | self._builtins
            for name, value in self._session.bindings.values.items():
                if isinstance(value, BLOCKS):
                    notes[name] = "a block"
            notes |= dict.fromkeys(KEYWORDS, "keyword")
        return (
            Offer(name, name, note)
            for name, note in notes.items()
            if quoting.argument(name) == name or name in ("true", "false")
        )

    def _indexed(self, tokens: list[Token]) -> Value:
        """What these tokens end by opening an index on, as `$r[a][0][` does; None if they don't."""
        if not (path := index_path(tokens)):
            return None
        values = self._session.bindings.values
        value: Value = values.get(path[0].value)
        for token in path[1:]:
            key: Value = token.value
            if token.kind != "string":
                key = word_value(key) if token.kind == "word" else values.get(key)
            if isinstance(value, MAPS) and isinstance(key, str):
                value = value.get(key)
            else:
                is_held = isinstance(value, List) and type(key) is int and 0 <= key < len(value)
                value = value[key] if is_held else None
        return {} if value is None else value

    def _paths(self, stem: str, expands: bool, to_run: bool, *, only_folders: bool = False) -> list[Offer]:
        """`expands` says that a leading `~` is the home directory."""
        shell = self._session.shell
        in_home = expands and is_home(stem)
        if in_home and stem == "~":
            return [Offer("~/", "~/")]
        folder, slash, name = stem.rpartition("/")
        folder += slash
        place = (lookup(shell.env, "HOME") or "~") + folder[1:] if in_home else folder
        if to_run and not folder:
            folder = "./"
        found = [Offer("../", "../")] if name == ".." else []
        for entry in _entries(os.path.join(shell.cwd, place)):
            if entry.name.startswith(".") and not name.startswith("."):
                continue
            if _is_folder(entry):
                found.append(Offer(entry.name + "/", entry.name + "/"))
            elif not only_folders and (not to_run or os.access(entry.path, os.X_OK)):
                found.append(Offer(entry.name, entry.name))
        return [
            offer._replace(written=_path_word(folder + offer.name, in_home))
            for offer in matching(name, found, private="")[:MOST_OFFERS]
        ]


def complete(buffer: Buffer) -> None:
    """Take a sole match outright. prompt_toolkit would open a menu for one that adds a quote or is fuzzy."""
    found = list(buffer.completer.get_completions(buffer.document, CompleteEvent(completion_requested=True)))
    if len(found) == 1:
        buffer.apply_completion(found[0])
    elif found:
        buffer.start_completion(insert_common_part=True)


def _typed(text: str, items: list[Placed]) -> tuple[int, str] | None:
    """The first token of the word at the cursor, and the text that the word stands for so far.

    A quoted part and a bare one that touches it count as one word, since people type on after a folder
    has been completed in quotes.
    """
    at, stem = len(items) - 1, ""
    token = items[at].token
    if token.fault and token.fault.unfinished and token.fault.opener:
        return at, text[token.fault.opener.end : -1]
    if token.kind == "word":
        stem, previous = token.value, items[at - 1].token
        if not at or previous.end != token.start or previous.kind not in ("string", "unquote"):
            return at, stem[:-1]
        if previous.kind == "string":
            return at - 1, previous.value + stem[:-1]
        at -= 2
    while (token := items[at].token).kind in ("text", "~"):
        stem = ("~" if token.kind == "~" else token.value) + stem
        at -= 1
    return (at, stem[:-1]) if token.kind == "quote" else None


def _keys(value: Value, after: str) -> Iterator[Offer]:
    if isinstance(value, MAPS):
        for key, item in value.items():
            yield key_offer(key, describe(item), after)


def _path_word(path: str, in_home: bool) -> str:
    if not in_home:
        return quoting.argument(path)
    rest = path.removeprefix("~")
    return path if quoting.argument(rest) == rest else f'"~{quoting.escaped(rest)}"'


def _left_open(written: str, mark: str) -> str:
    """A word as it is written before a closing quote that has been typed."""
    if written[0] == mark:
        return written[:-1]
    if written[0] not in "'\"":
        return mark + written
    return mark + quoting.escaped(written[1:-1]) if mark == '"' else written


def _entries(directory: str) -> list[os.DirEntry[str]]:
    """A name that is not UTF-8 cannot be written in ral, so it is left out."""
    with suppress(OSError, ValueError), os.scandir(directory) as entries:
        return [entry for entry in entries if is_text(entry.name)]
    return []


def _is_folder(entry: os.DirEntry[str]) -> bool:
    with suppress(OSError):
        return entry.is_dir()
    return False
