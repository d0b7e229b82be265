"""Completes a program's arguments by asking carapace, fish or bash. The front end waits for none of them."""

import asyncio
import os
import re
import shutil
import signal
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import suppress

from prompt_toolkit.application import get_app
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document

from ralx.host.session import HostSession
from ralx.library.discovery import topics
from ralx.runtime.environment import is_text
from ralx.runtime.process import orphans
from ralx.runtime.values import BLOCKS
from ralx.syntax import quoting
from ralx.ui.editing.completion import MOST_OFFERS, complete
from ralx.ui.editing.offers import PROBE
from ralx.ui.editing.roles import CLOSERS, OPENERS, SEPARATORS, placed
from ralx.ui.layout import visible
from ralx_workers import system

_PATIENCE = 3.0
_MOST_BYTES = 1 << 20

_INERT = re.compile(r"[\w@%+=:,./-]*")
"""Many completion scripts pass the line to `eval`. So they get only words that no shell would expand."""
_UNKNOWN = "_"
"""Stands for any other word."""

# Each script prints a NUL, to end what a startup file printed, and then lines of `word<Tab>description`.
_FISH = r"""
set -l found (complete --do-complete "$argv")
printf '\0'
complete --command (string replace -r '.*/' '' -- $argv[1]) | string length --quiet; and printf '%s\n' $found
"""
_BASH = r"""
COMP_LINE=$1 COMP_POINT=${#1} COMP_TYPE=9 COMP_KEY=9 _ralx_word=$2 _ralx_name=${3##*/}
shift 2
COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
IFS=: read -ra _ralx_roots <<<"${XDG_DATA_DIRS:-/usr/local/share:/usr/share}"
_ralx_roots=("${_ralx_roots[@]/%//bash-completion}")
_ralx_own=${BASH_COMPLETION_USER_DIR:-${XDG_DATA_HOME:-$HOME/.local/share}/bash-completion}
shopt -s extglob
for _ralx_root in "${_ralx_roots[@]}"; do
    [[ -r $_ralx_root/bash_completion ]] && { . "$_ralx_root/bash_completion"; break; }
done
for _ralx_root in "$_ralx_own" "${_ralx_roots[@]}"; do
    for _ralx_file in "$_ralx_root/completions/$_ralx_name"{,.bash}; do
        [[ -f $_ralx_file ]] && { . "$_ralx_file"; break 2; }
    done
done
_ralx_spec=$(complete -p -- "$_ralx_name") ||
    { __load_completion "$_ralx_name"; _ralx_spec=$(complete -p -- "$_ralx_name"); } || exit
_ralx_args=("$1" "$_ralx_word" "${COMP_WORDS[COMP_CWORD - 1]}") _ralx_rest=() COMPREPLY=()
compopt() { local IFS=" "; [[ $* == *"-o filenames"* ]] && _ralx_spec+=" $*"; return 0; }
eval "set -- ${_ralx_spec#complete }"
while (($# > 1)); do
    case $1 in
    -F) "$2" "${_ralx_args[@]}"; shift ;;
    -C) mapfile -t COMPREPLY < <(export COMP_LINE COMP_POINT; eval "$2"' "${_ralx_args[@]}"'); shift ;;
    -o) shift ;;
    *) _ralx_rest+=("$1") ;;
    esac
    shift
done
((${#_ralx_rest[@]})) &&
    mapfile -t -O "${#COMPREPLY[@]}" COMPREPLY < <(compgen "${_ralx_rest[@]}" -- "$_ralx_word")
printf '\0'
for found in "${COMPREPLY[@]}"; do
    [[ $_ralx_spec == *"-o filenames"* && -d $found ]] && found=${found%/}/
    [[ -e $found ]] || found=${found% }
    [[ $found == *[$'\t\n']* ]] || printf '%s\n' "$found"
done
"""


class ProgramCompleter(Completer):
    """Offers what the program's own completions answered, or else what `fallback` offers."""

    def __init__(self, session: HostSession, fallback: Completer) -> None:
        self._session = session
        self._fallback = fallback
        self._asking: asyncio.Task[None] | None = None
        self._answer: tuple[Document, list[Completion]] | None = None

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterable[Completion]:
        if self._answer and self._answer[0] == document:
            return self._answer[1]
        return self._fallback.get_completions(document, complete_event)

    def start(self, buffer: Buffer) -> None:
        """Complete the word at the cursor, now or when the answer comes. An edit withdraws the question."""
        if self.is_asking():
            return
        self._answer = None
        if words := self._words(buffer.document.text_before_cursor):
            self._asking = get_app().create_background_task(self._ask(buffer, buffer.document, words))
        else:
            complete(buffer)

    def is_asking(self) -> bool:
        return self._asking is not None and not self._asking.done() and not self._asking.cancelling()

    def stop_waiting(self, buffer: Buffer) -> None:
        """Withdraw the question, and take the one file whose name starts with the word, if there is one.

        The next key may be Enter, so a fuzzy match, which nobody has seen, is not taken.
        """
        assert self._asking is not None
        self._asking.cancel()
        found = list(self._fallback.get_completions(buffer.document, CompleteEvent()))
        if len(found) == 1 and found[0].start_position:
            typed = buffer.document.text_before_cursor[found[0].start_position :]
            if found[0].text.lstrip("'\"").startswith(typed):
                buffer.apply_completion(found[0])

    def _words(self, before: str) -> list[str]:
        """The command at the cursor, if it is a program that may be asked about."""
        shell = self._session.shell
        # A completion script runs whatever it likes, which a grant would not allow.
        if shell.grant or not (words := command_words(before, shell.env.get("HOME", "~"))):
            return []
        name = words[0].removeprefix("^")
        is_ours = (
            words[0] in topics()
            or isinstance(self._session.bindings.values.get(words[0]), BLOCKS)
            or any(words[0] in frame.named for frame in shell.handlers)
        )
        if is_ours or words[-1].startswith(("/", "./", "../")) or not self._find(name):
            return []
        return [name, *words[1:]]

    def _find(self, name: str) -> str | None:
        """A relative folder on PATH is passed over, so that Tab runs nothing from a fresh clone."""
        shell = self._session.shell
        folders = filter(os.path.isabs, shell.env.get("PATH", "").split(":"))
        return shutil.which(os.path.join(shell.cwd, name) if "/" in name else name, path=":".join(folders))

    async def _ask(self, buffer: Buffer, document: Document, words: list[str]) -> None:
        task, found = asyncio.current_task(), []
        assert task is not None

        def withdraw(_: Buffer) -> None:
            task.cancel()

        if buffer.document != document:
            return
        buffer.on_text_changed += withdraw
        buffer.on_cursor_position_changed += withdraw
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(_PATIENCE):
                    found = await self._first_answer(words)
        finally:
            buffer.on_text_changed -= withdraw
            buffer.on_cursor_position_changed -= withdraw
        self._answer = (document, found) if found else None
        complete(buffer)
        get_app().invalidate()

    async def _first_answer(self, words: list[str]) -> list[Completion]:
        shell, stem = self._session.shell, words[-1]
        # bash breaks words at `=` and `:`, and its answers replace only what follows the last of them.
        pieces = [piece for word in words for piece in re.findall(r"[=:]+|[^=:]+", word) or [""]]
        tail = re.split("[=:]", stem)[-1]
        script = ["--norc", "-c", _BASH, "bash", " ".join(words), tail, *pieces]
        for name, arguments, kept in (
            ("carapace", [os.path.basename(words[0]), "fish", *words], ""),
            ("fish", ["-c", _FISH, "--", *words], ""),
            ("bash", script, stem.removesuffix(tail)),
        ):
            if program := self._find(name):
                with suppress(OSError, ValueError):
                    output = await _output([program, *arguments], shell.cwd, dict(shell.env))
                    if found := list(_completions(output, stem, kept)):
                        return found
        return []


def command_words(before: str, home: str) -> list[str]:
    """The words of the command that this text ends in. There are none unless it ends in a bare argument."""
    text = before + PROBE
    words: list[str] = []
    outer: list[list[str]] = []
    previous, end, is_argument = "", -1, False
    for token, role, inside in placed(text):
        if token.start >= len(text):
            break
        is_argument = False
        if token.kind in OPENERS:
            outer.append(words if token.start == end else [*words, _UNKNOWN])
            words = []
        elif token.kind in CLOSERS:
            words = outer.pop() if outer else []
        elif role == "command" and token.kind == "word":
            words = ["^" * (previous == "^") + token.value] if _INERT.fullmatch(token.value) else [_UNKNOWN]
        elif token.kind in SEPARATORS or role != "argument" or inside not in ("", "{"):
            words = []
        elif words and token.kind != "redirect" and previous != "redirect":
            word = token.value if token.kind in ("word", "string") else _UNKNOWN
            if token.kind == "word" and word.startswith("~/"):
                word = home + word[1:]
            words.append(word if _INERT.fullmatch(word) else _UNKNOWN)
            is_argument = token.kind == "word" and token.start != end and words[-1] == text[token.start :]
        previous, end = token.kind, token.end
    return [*words[:-1], words[-1][:-1]] if is_argument else []


def _completions(output: bytes, stem: str, kept: str) -> Iterator[Completion]:
    notes: dict[str, str] = {}
    for line in os.fsdecode(output.rpartition(b"\0")[2]).split("\n"):
        word, _, note = line.partition("\t")
        if word and is_text(line) and (kept + word).startswith(stem):
            notes.setdefault(kept + word, note)
    if stem + "ERR" in notes:  # This is how carapace reports a failure.
        return
    folder = stem[: stem.rfind("/") + 1]
    for word in sorted(notes)[:MOST_OFFERS]:
        if stem != folder or not word.startswith(folder + "."):
            shown = visible(word.removeprefix(folder))
            yield Completion(quoting.argument(word), -len(stem), shown, visible(notes[word]))


async def _output(argv: list[str], cwd: str, env: dict[str, str]) -> bytes:
    """What the command prints, with no terminal. However this ends, its process group and tree are killed."""
    loop, woken, output = asyncio.get_running_loop(), asyncio.Event(), b""
    with orphans.Launch() as launch:
        child = subprocess.Popen(
            argv,
            cwd=cwd,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        launch.started(child.pid)
    assert child.stdout is not None
    pipe, pidfd = child.stdout.fileno(), None
    try:
        os.set_blocking(pipe, False)
        pidfd = system.open_process(child.pid)
        loop.add_reader(pipe, woken.set)
        loop.add_reader(pidfd, woken.set)
        while len(output) < _MOST_BYTES:
            await woken.wait()
            woken.clear()
            # What it left in the background may hold the pipe open, so its own end counts too.
            has_ended = os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            try:
                if not (more := os.read(pipe, _MOST_BYTES)):
                    return output
                output += more
            except BlockingIOError:
                if has_ended:
                    return output
        return output.rpartition(b"\n")[0]
    finally:
        loop.remove_reader(pipe)
        child.stdout.close()
        if pidfd is not None:
            loop.remove_reader(pidfd)
            os.close(pidfd)
        system.kill_trees({child.pid}, but_servers=True)
        with suppress(OSError):
            os.killpg(child.pid, signal.SIGKILL)
        child.wait()
        orphans.reaped(child.pid)
