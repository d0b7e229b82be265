"""The slash commands that change the session's environment, and bash's spellings of them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ralx.cli.shell import sourcing
from ralx.cli.shell.sourcing import BashReport, Changes
from ralx.host.config import with_variables
from ralx.host.session import HostSession
from ralx.runtime.handlers import find_named
from ralx.ui.console import Console
from ralx.ui.layout import visible
from ralx_workers import Cancellation, Cause, Refused
from ralx_workers.sandbox.secret_variables import looks_secret

SUMMARIES = {
    "/export": "set variables: NAME=VALUE",
    "/unset": "remove variables",
    "/source": "take a bash or .env file's variables",
    "/unsource": "undo the last /source",
    "/back": "return to the last directory",
}
_SHORTEST_SECRET = 6
"""A shorter value, as in USE_TOKEN=true, is too common to keep out of the history and the log."""
_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_HABITS = {"export": "/export", "unset": "/unset", "source": "/source", ".": "/source"}
_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*"|\$\([^()]*\)|`[^`]*`|(?<!\S)#[^\n]*""", re.DOTALL)


def holds_secret(entry: str) -> bool:
    """Whether the entry assigns, in bash's way, something that looks like a secret."""
    if not re.search(rf"(?m)(?:^|[;&])\s*(?:/?(?:export|source)\s|\.\s|{_NAME}=)", entry):
        return False
    return looks_secret("", entry) or any(
        looks_secret(name, "") for name in re.findall(rf"\b({_NAME})['\"]?\s*\+?=", entry)
    )


def refuse_stray_secret(entry: str) -> None:
    """Bash's assignment among ral's statements could only fail, and the log would keep its text."""
    statement = rf"(?m)(?:^|;|&&)[ \t]*(?:/?export[ \t]+)?{_NAME}="
    if holds_secret(entry) and re.search(statement, _QUOTED.sub("_", entry)):
        raise Refused(
            "that seems to set a secret, so nothing was run or recorded: give `export NAME=VALUE` an entry "
            "of its own"
        )


class _Sourced(NamedTuple):
    file: str
    before: Changes
    after: Changes


@dataclass
class Variables:
    console: Console
    session: HostSession
    _sourced: list[_Sourced] = field(default_factory=list)
    _secrets: set[str] = field(default_factory=set)
    """Every secret value that the environment has held. A worker may still have one that is unset."""

    def __post_init__(self) -> None:
        self._learn_secrets()

    def is_secret(self, entry: str) -> bool:
        return holds_secret(entry) or any(secret in entry for secret in self._secrets)

    def command_in(self, entry: str) -> tuple[str, str] | None:
        """One of `SUMMARIES` and its argument. A binding or an alias wins over bash's spelling."""
        head, rest = [*entry.strip().split(None, 1), "", ""][:2]
        if head in SUMMARIES:
            return head, rest
        if head in self.session.bindings.values or find_named(self.session.shell.handlers, head):
            return None
        if (head, rest) == ("cd", "-"):
            return "/back", ""
        if (head, rest) == ("deactivate", "") and self._venv() is not None:
            return head, ""
        return (_HABITS[head], rest) if head in _HABITS else None

    def perform(self, name: str, words: str, scope: Cancellation) -> int:
        """The status. It raises `Refused`."""
        code = _QUOTED.sub("_", words)
        if name == "/export":
            code = re.sub(r"(?:[;\n]|&&)\s*export\s", " ", code)
        if re.search(r"[;&|<>\n\0]", code) or "\0" in words:
            raise Refused(f"{name} needs an entry of its own; quote any ; & | < or > in a value")
        if name == "/export":
            return self._export(words, scope)
        if name == "/source":
            return self._source(words, scope) if words else self._list()
        if name == "/unset":
            names = words.removeprefix("-v ").split()
            if not names or not all(re.fullmatch(_NAME, each) for each in names):
                raise Refused("/unset takes the names of variables, as in: /unset DEBUG")
            self._apply(dict.fromkeys(names))
        elif words:
            raise Refused(f"{name} takes no argument")
        elif not self._sourced:
            raise Refused("no file has been sourced")
        else:
            self._undo(self._sourced.pop((self._venv() or 0) if name == "deactivate" else -1))
        return 0

    def _export(self, words: str, scope: Cancellation) -> int:
        if "=" not in words:
            raise Refused("write /export NAME=VALUE; `env` lists the variables")
        for name in re.findall(rf"\$[{{(]?({_NAME})", re.sub(r"'[^']*'|\$\(", "", words)):
            if name in self.session.bindings.values and name not in self.session.shell.env:
                raise Refused(f"/export sees variables and not bindings, so ${name} would be empty")
        if plain := re.fullmatch(rf"({_NAME})=([\w./:,@%+=-]*)", words):
            if plain[1] in ("PWD", "OLDPWD"):
                raise Refused(f"{plain[1]} cannot be set: use `cd`")
            return self._apply({plain[1]: plain[2]})
        report = self._in_bash(sourcing.EXPORT, words, "/export", scope)
        return report if isinstance(report, int) else max(self._apply(report.changes), report.status)

    def _source(self, words: str, scope: Cancellation) -> int:
        file = re.split(r"\s", words)[0] if holds_secret(f"source {words}") else words
        report = self._in_bash(sourcing.SOURCE, words, f"/source {file}", scope)
        if isinstance(report, int):
            return report
        # A venv exports its prompt for bash, and another bash must not inherit it.
        changes = {name: value for name, value in report.changes.items() if name != "PS1"}
        before = self.session.shell.env
        status = self._apply(changes)
        after = self.session.shell.env
        names = sorted(name for name in changes if before.get(name) != after.get(name))
        self._sourced.append(
            _Sourced(file, {n: before.get(n) for n in names}, {n: after.get(n) for n in names})
        )
        self._say(self._sourced[-1])
        if report.missed:
            self.console.warn(f"bash did not set {', '.join(report.missed)}: write NAME='VALUE' in {file}")
        if report.status:
            self.console.warn(f"{file} ended with status {report.status}; /unsource undoes what it set")
        return report.status or status or int(bool(report.missed))

    def _in_bash(self, action: str, words: str, title: str, scope: Cancellation) -> BashReport | int:
        ended = sourcing.run_in_bash(action, words, f"# {title}", self.session, scope)
        if isinstance(ended, BashReport):
            self.console.fresh_line()
            return ended
        failure = ended.failure
        if failure is not None and failure.cause in (Cause.INTERRUPTED, Cause.ABORTED):
            self.console.after_key()
            why = "it was interrupted"
        else:
            self.console.fresh_line()
            is_exit = failure is None or failure.reason.tag == "exited"
            why = f"bash exited early, with status {ended.status}" if is_exit else str(failure)
        hint = f"; {failure.hint}" if failure and failure.hint else ""
        self.console.warn(f"{title} changed nothing: {why}{hint}")
        return ended.status or 1

    def _apply(self, changes: Mapping[str, str | None]) -> int:
        self.session.shell, refusal = with_variables(self.session.shell, changes)
        self._learn_secrets()
        if refusal:
            self.console.warn(refusal)
        return int(bool(refusal))

    def _learn_secrets(self) -> None:
        found = {
            value
            for name, value in self.session.shell.env.items()
            if len(value.strip()) >= _SHORTEST_SECRET and looks_secret(name, value)
        }
        if found - self._secrets:
            from ralx.ci.masking import Mask

            self._secrets |= found
            self.session.mask_log(Mask(["secret"], *({"secret": value} for value in self._secrets)))

    def _undo(self, sourced: _Sourced) -> None:
        """What was changed since stays, but a list such as PATH loses the entries that the file added."""
        changes: Changes = {}
        for name, old in sourced.before.items():
            new, now = sourced.after[name], self.session.shell.env.get(name)
            if now == new:
                changes[name] = old
            elif now and new and name.endswith("PATH"):
                added = {*new.split(":")} - {*(old or "").split(":")}
                changes[name] = ":".join(part for part in now.split(":") if part not in added) or old
        self._apply(changes)
        self.console.paint([[("muted", f"undid {visible(sourced.file)}")]])

    def _venv(self) -> int | None:
        found = [at for at, sourced in enumerate(self._sourced) if sourced.after.get("VIRTUAL_ENV")]
        return found[-1] if found else None

    def _list(self) -> int:
        for sourced in self._sourced:
            self._say(sourced)
        if not self._sourced:
            self.console.paint([[("muted", "no file has been sourced")]])
        return 0

    def _say(self, sourced: _Sourced) -> None:
        names = " ".join(("-" if value is None else "") + name for name, value in sourced.after.items())
        self.console.paint([[("muted", visible(f"{sourced.file}: {names or 'no variable changed'}"))]])
