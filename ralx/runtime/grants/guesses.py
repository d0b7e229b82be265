"""What a command was asked to do, by its arguments and its status, for when its output does not say."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from errno import ECONNREFUSED, ENETUNREACH, EPERM
from itertools import groupby, pairwise

from ralx.runtime.errors import Failure
from ralx.runtime.grants.complaints import Complaint
from ralx.runtime.grants.paths import freeze

_MOST_WORDS, _LONGEST_WORD = 64, 2000
_NETWORK_STATUSES = {("curl", 6): ENETUNREACH, ("curl", 7): ECONNREFUSED, ("wget", 4): ECONNREFUSED}
_FETCHES = (
    r"(ssh|scp|sftp|nc|ping|dig|npx|uvx) |git (clone \S*[:@]|fetch|pull|push|ls-remote)"
    r"|(python\S* -m )?(pip\S*|uv( pip)?|npm|pnpm|yarn|cargo|go( mod)?|gem|apt(-get)?) "
    r"(install|download|add|sync|lock|ci|fetch|get|update)\b"
)
_CHANGES_INDEX = r"git (add|commit|checkout|switch|restore|reset|merge|rebase|stash|rm|mv)\b"
_WRITES = r"""(?i)write|sqlite|mkdir|makedirs|touch|['"][wax]b?['"]"""
_PATH_IN_CODE = r"""['"]((?:/|\.\./|~/)[^'"]*)['"]"""


def words_of(argv: Sequence[str]) -> list[str]:
    """The start of a command line, of bounded size."""
    return [word[:_LONGEST_WORD] for word in argv[:_MOST_WORDS]]


def by_status(argv: Sequence[str], status: int) -> Iterator[Complaint]:
    """These programs have a status for it, and can be told to print nothing."""
    for words in _commands(argv):
        if error := _NETWORK_STATUSES.get((words[0], status)):
            yield Complaint("network", error, (), " ".join(words))
        if (words[0], status) == ("curl", 23):
            yield from (Complaint("write", paths=(path,)) for path in _after(words, "-o", "--output"))


def by_arguments(argv: Sequence[str], cwd: str) -> Iterator[Complaint]:
    for words in _commands(argv):
        line = " ".join(words)
        yield from _uses_of_files(words, cwd)
        if re.match(_CHANGES_INDEX, line):
            with suppress(Failure):
                yield Complaint("replace", paths=(f"{freeze('gitdir', '.', cwd, {})}/index.lock",))
        if re.match(_FETCHES, line) or (words[0][:4] in ("pyth", "node") and "://" in line):
            yield Complaint("network", ENETUNREACH, (), line)
        if words[0] in ("chown", "chgrp"):
            yield Complaint("chown", EPERM, (words[-1],))
        if words[0] == "kill" and words[-1].isdecimal() and os.path.exists(f"/proc/{words[-1]}"):
            yield Complaint("signal", EPERM, (), line)


def other_folders(argv: Sequence[str]) -> list[str]:
    """Those that a relative path in its messages may start from."""
    return [path for words in _commands(argv) for path in _after(words, "cd", "-C", "--directory", "--cwd")]


def programs(argv: Sequence[str]) -> list[str]:
    """The names of those that a shell was asked to run."""
    return [words[0] for words in _commands(argv)]


def _uses_of_files(words: list[str], cwd: str) -> Iterator[Complaint]:
    def exists(path: str) -> bool:
        return os.path.lexists(os.path.join(cwd, path))

    name, targets = words[0], _after(words, ">", ">>")
    operands = [word for word in words[1:] if word[:1] not in "-<>" and word not in targets]
    in_code = [path for word in operands for path in re.findall(_PATH_IN_CODE, word)][:_MOST_WORDS]
    yield from (Complaint("read", paths=(path,)) for path in operands + in_code if exists(path))
    targets += [path for path in _after(words, "-o", "--output") if "/" in path and name != "grep"]
    targets += in_code if any(re.search(_WRITES, word) for word in operands) else []
    if name in ("touch", "tee", "mkdir"):
        targets += [path for path in operands if name != "mkdir" or not exists(path)]
    if name in ("cp", "mv", "ln", "install", "rsync", "chmod", "truncate"):
        targets += operands[-1:] if name not in ("cp", "mv") or all(map(exists, operands[:-1])) else []
    for path in targets:
        if "-p" in words or exists(os.path.dirname(path.rstrip("/"))):
            yield Complaint("write", paths=(path,))
    if name in ("rm", "rmdir", "mv") or (name == "sed" and "-i" in words):
        yield from (Complaint("replace", paths=(path,)) for path in operands if exists(path))


def _commands(argv: Sequence[str]) -> Iterator[list[str]]:
    """The command, or those in the script that it gives to a shell, each with its program's plain name."""
    words = words_of(argv)
    if re.fullmatch(r"(ba|da|z)?sh", os.path.basename(words[0])) and (scripts := _after(words, "-c", "-ec")):
        lexer = shlex.shlex(scripts[0].replace("\n", " ; "), posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        with suppress(ValueError):  # A quote is not closed.
            words = [*lexer][:_MOST_WORDS]
    for is_between, group in groupby(words, lambda word: word in (";", "&", "&&", "|", "||", "(", ")")):
        if not is_between:
            name, *rest = group
            yield [os.path.basename(name), *rest]


def _after(words: list[str], *options: str) -> list[str]:
    return [value for option, value in pairwise(words) if option in options]
