"""Reading what a failed command printed: which call the system refused it, and on which path or host.

The text is untrusted. Patterns run only on lines of bounded length, and on a bounded number of them.
"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from errno import EACCES, EBUSY, ECONNREFUSED, EINVAL, ENETUNREACH, ENOENT, EPERM, EROFS, EXDEV, errorcode
from typing import Literal, NamedTuple, TypeAlias

from ralx_workers import abridged

_OnFile: TypeAlias = Literal["read", "write", "replace", "run", "file"]
Act: TypeAlias = (
    _OnFile
    | Literal["network", "socket", "signal", "chown", "terminal", "shared memory", "privilege", "unknown"]
)
"""`replace` changes a folder's list of names. `file` is any use of a path, and `socket` of any family."""


class Complaint(NamedTuple):
    act: Act
    error: int = EACCES
    paths: tuple[str, ...] = ()
    """As printed, the likeliest first."""
    text: str = ""
    """The line, after those that lead up to it."""


_LONGEST_LINE, _MOST_LINES, _LINES_BEFORE = 1200, 24, 4
_ERRORS = (EACCES, EPERM, EROFS, EBUSY, EXDEV, ECONNREFUSED, ENETUNREACH, ENOENT, EINVAL)
_PHRASES = {
    EACCES: ("is not writable", "out of pty devices", "readonly database", "unable to open database file"),
    EPERM: ("no new privileges",),
    ECONNREFUSED: ("couldn't connect to server", "could not connect to server", "failed to connect to"),
    ENETUNREACH: (
        *("not resolve host", "n't resolve host", "to resolve host", "(from versions: none)"),
        *("failure in name resolution", "temporary failure resolving", "name or service not known"),
        *("eai_again", "getaddrinfo enotfound", "dns error", "no such host", "unknownhostexception"),
    ),
}
_ALL_PHRASES = [
    (phrase.lower(), error)
    for error in _ERRORS
    for phrase in (os.strerror(error), *_PHRASES.get(error, ()), f" {errorcode[error]}")
]
_ACTS: dict[Act, str] = {
    "shared memory": r"semlock|shm_open|sem_open",
    "terminal": r"pseudo-?terminal|openpty|forkpty|pty",
    "signal": r"p?kill(pg|ing|all)?|send_signal",
    "chown": r"ownership|[lf]?chown|chgrp|changing group",
    "privilege": r"unshare|namespaces?|ptrace\w*|mount|chroot|set(res|e)?[ug]id|setgroups|no new privileges",
    "socket": r"sock(et)?|(?<!sqlite3\.)connect(ing|ion)?|bind|listen|dial",
}
_ACTS_ON_FILES: dict[Act, str] = {
    "read": r"for reading|read(?!-)|open directory|scandir|opendir|load key|^(cat|head|tail|grep|ls|wc|find)",
    "run": r"exec(ute|v[ep]*)?|spawn(sync)?|run|bad interpreter",
    "replace": r"remove|unlink|delete|rmdir|move|rename|lock|(sym)?link|output file",
    "write": r"creat\w+|writ\w+|mkdir\w*|touch|save|tee|install|changing|chmod|setting times|truncate",
}
_NOT_THE_KERNELS = (
    r"(?i)denied \((publickey|password|keyb|gssapi)|please try again|^remote:|\bcode:? '?E[A-Z]"
)
_QUOTED_SOURCE = r"^\d* *\| |^(>\s+)?(assert\b|raise |with .*\braises\()"
"""Compilers, linters and test runners show lines of code, which may hold any words."""
_FROM_A_CALL = (
    r"Errno \d|os error \d|code: \d|\bE(ACCES|PERM|ROFS|XDEV)\b|: [A-Z][^:]*$|(readonly|open) database"
)
_QUOTED = (
    r"(?<![^\s(\[=:])(?:['`\u2018]((?:'\\''|[^'`\u2019])+)['`\u2019]"
    r'|["“„«»] ?([^"“”«»]+?) ?["“”«»])'
)
_COLOUR = r"\x1b\[[0-9;]*[A-Za-z]"
_ADDRESSES = (
    r"(?:https?|wss?|ssh|git)://(?:[^/@\s]*@)?([\w.-]+|\[[0-9a-f:]+\])(?::(\d{1,5}))?",
    r"""host=['"]([\w.:-]+)['"], port=(\d{1,5})""",
    r"""\(['"]([\w.:-]+)['"], ?(\d{1,5})\)""",
    r"(?<![\w.:-])([\w.:-]+)\)?,? port (\d{1,5})",
    r"\b(localhost|\d+\.\d+\.\d+\.\d+):(\d{1,5})",
    r"(?:resolve host(?:name| address)?:?|EAI_AGAIN|ENOTFOUND|lookup(?! address)) ['\u2018]?([\w.-]+)()",
    r"\bgit@([\w.-]+):()",
)


def complaints(output: Sequence[bytes], env: Mapping[str, str]) -> Iterator[Complaint]:
    """The last one first, since it is the likeliest to have ended the command."""
    for stream in output:
        text = re.sub(_COLOUR, "", os.fsdecode(stream).replace("\0", "\n"))
        for translated, english in _translations(env).items():
            text = text.replace(translated, english)
        folded = text.lower()
        phrases = [(phrase, error) for phrase, error in _ALL_PHRASES if phrase in folded]
        lines = [line.strip() for line in text.splitlines() if line.strip()] if phrases else []
        seen: set[str] = set()
        for at in reversed(range(len(lines))):
            line = abridged(lines[at], _LONGEST_LINE, lambda _: " ")
            found = next(((phrase, error) for phrase, error in phrases if phrase in line.lower()), None)
            if found and line not in seen and len(seen) < _MOST_LINES:
                seen.add(line)
                before = [earlier[-_LONGEST_LINE:] for earlier in lines[max(at - _LINES_BEFORE, 0) : at]]
                if "java.io.IOException" in line and "File.createTempFile" in "".join(lines[at : at + 4]):
                    yield Complaint("replace", found[1], ("/tmp/*.tmp",), line)  # Java ignores TMPDIR.
                elif complaint := _complaint(line, before, *found):
                    yield complaint


def address_in(text: str) -> tuple[str, int] | None:
    """The host and the port that a message or a command line names."""
    for pattern in _ADDRESSES:
        for line in reversed(text[-2 * _LONGEST_LINE :].splitlines()):
            if found := re.search(pattern, line):
                return found[1].strip("[]"), int(found[2] or (80 if found[0].startswith("http:") else 443))
    return None


def act_in(code: str) -> Act | None:
    """What a traceback or a command line does, other than with a file."""
    return _act(_ACTS, code)


def _translations(env: Mapping[str, str]) -> dict[str, str]:
    """The C library's messages in the command's language, each with its English."""
    language = next(filter(None, map(env.get, ("LANGUAGE", "LC_ALL", "LC_MESSAGES", "LANG"))), "C")
    if re.fullmatch(r"[a-z]{2,3}(_[\w.@:-]+|:[\w:]+)?", language) and not language.startswith("en"):
        import gettext

        for folder in ("/usr/share/locale", "/usr/share/locale-langpack"):
            with suppress(OSError):
                catalogue = gettext.translation("libc", folder, language.split(":"))
                return {catalogue.gettext(english): english for english in map(os.strerror, _ERRORS)}
    return {}


def _complaint(line: str, before: list[str], phrase: str, error: int) -> Complaint | None:
    text = "\n".join((*before, line))
    if re.search(_NOT_THE_KERNELS, line) or re.search(_QUOTED_SOURCE, line):
        return None
    if error in (ECONNREFUSED, ENETUNREACH):
        return Complaint("network", error, (), line if address_in(line) else text)
    start = line.lower().find(phrase)
    head, tail = line[:start], line[start + len(phrase) :]
    paths = _paths(head, tail)
    if not paths and "os error" in tail:  # Rust's programs give each cause a line of its own.
        head = next((earlier for earlier in reversed(before) if _paths(earlier, "")), head)
        paths, line = _paths(head, ""), f"{head}: {line}"
    words = line
    for path in paths:
        words = words.replace(path, " ") if "/" in path or "." in path else words
    act = _act(_ACTS, words if "/" in "".join(paths) else re.sub(_QUOTED, " ", words))
    if error == EINVAL:  # That is the answer to an id which a user namespace lacks.
        return Complaint("chown", error) if re.search(r"chgrp|changing group", words) else None
    if act in ("signal", "chown", "privilege") and error != EPERM:
        act = None
    if act is None and paths:
        act = _act(_ACTS_ON_FILES, words) or "file"
        if act != "read" and re.search(r"(?i)warn", words):
            return None  # The program went on without it.
    if error == ENOENT:
        return Complaint("read", error, paths, text) if paths else None
    if act is None and re.search(_FROM_A_CALL, line):
        act = act_in("\n".join(before)) or "unknown"
    return Complaint(act, error, paths, text) if act else None


def _act(patterns: dict[Act, str], words: str) -> Act | None:
    return next((act for act, one in patterns.items() if re.search(rf"(?i)\b({one})\b", words)), None)


def _paths(head: str, tail: str) -> tuple[str, ...]:
    """The paths in a line, given what comes before the error's own words and what comes after."""
    if socket := re.search(r"\bunix(?:://| )(/[^\s:]+)", head + tail):
        return (socket[1],)
    is_pythons = "[Errno " in head
    for part in (tail,) if is_pythons else (tail, head):
        quoted = [one.replace("'\\''", "'") or other for one, other in re.findall(_QUOTED, part)]
        if quoted := [path for path in quoted if "://" not in path and "denied" not in path]:
            return tuple(reversed(quoted))
    if is_pythons:
        return ()
    if after := re.match(r"(?::| @ \w+ -| -) ([^\s:]*/.*)", tail):
        return (after[1],)
    fields = head.rstrip(":-( ").split(": ")
    for field in reversed(fields[1:] or fields):  # The first of several is the program's name.
        if "://" not in field and (
            found := re.search(r"(?<![^\s=])[^\s=/]*/.*", field.replace("fork/exec", ""))
        ):
            named = re.split(r"(?: to| ->)? (?=/)", re.sub(r" (for \w+ing|failed)$", "", found[0]))
            return tuple(reversed(named))
    for field in reversed(fields[1:]):
        # A bare word may as well be the name of a call, unless the message is plainly about a file.
        if found := re.fullmatch(r"(?:.*(?:create|file|open|mkdir) (\S+)|(\S+\.[A-Za-z]\w*))", field):
            return (found[1] or found[2],)
    is_of_a_file = len(fields) > 1 and re.search(r"(^|/)(\w*sh|cat|tee|head|tail|grep|wc|make)$", fields[0])
    return (fields[-1],) if is_of_a_file and not _act(_ACTS, ": ".join(fields[1:])) else ()
