"""The slash commands, which manage the shell's workers. They are not part of the language."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from time import monotonic

from ralx.cli.job_table import job_table, latest
from ralx.host.bus import Bus
from ralx.host.session import HostSession
from ralx.host.worker_names import find_workers
from ralx.runtime.errors import Failure
from ralx.runtime.values import HandleValue
from ralx.runtime.values.text import counted
from ralx.ui.console import Console
from ralx.ui.layout import Line, visible
from ralx.ui.tabs import Tabs
from ralx.ui.terminal import columns_now
from ralx_workers import Refused, WorkerInfo

SUMMARIES = {
    "/jobs": "list the jobs",
    "/tab": "follow a worker's output",
    "/log": "page through its output",
    "/restart": "run a job again",
    "/cancel": "stop a worker, or all",
    "/clear": "stop and forget them all",
    "/help": "show commands and keys",
    "/exit": "leave, as Ctrl-D does",
}
_TAKE_A_NAME = ("/tab", "/log", "/restart", "/cancel")
_KEYS = {
    "Ctrl-T": "open the next tab",
    "PgUp PgDn": "scroll it; Esc closes it",
    "Ctrl-C": "stop the foreground run",
    "Ctrl-R": "search the history",
    "Tab": "complete",
    "Alt-Enter": "add a line",
}
_ADVICE: Sequence[Line] = (
    [("", "Start a worker: "), ("code", "let b = spawn { make }")],
    [("code", "help"), ("", " lists the language's builtins.")],
)


class CommandError(Exception):
    """A slash command cannot be carried out, for the reason given."""


def slash_command(entry: str) -> tuple[str, str] | None:
    """The command's name and argument, or None for a program such as `/bin/ls` or a path that exists."""
    found = re.fullmatch(r"(/[a-z]+)(?:[ \t]+(.*))?", entry.strip())
    if found is None or (found[1] not in SUMMARIES and os.path.lexists(found[1])):
        return None
    return found[1], found[2] or ""


@dataclass
class Commands:
    console: Console
    session: HostSession
    bus: Bus
    rewordings: Mapping[str, str] = field(default_factory=dict)
    """Another host's text for some rows of `/help`."""
    advice: Sequence[Line] = _ADVICE
    tabs: Tabs | None = None
    """Set while there is an editor to draw them."""
    _restarted_as: dict[int, int] = field(default_factory=dict)

    def perform(self, name: str, argument: str) -> None:
        """Raises `CommandError`. For `/exit` it only checks the usage."""
        if name not in SUMMARIES:
            raise CommandError(f"there is no command {name}; /help lists them")
        if argument and name not in (*_TAKE_A_NAME, "/jobs"):
            raise CommandError(f"{name} takes no argument")
        match name:
            case "/jobs":
                self._jobs(argument)
            case "/log":
                self._log(argument)
            case "/restart":
                self._restart(argument)
            case "/tab":
                self._tab(argument)
            case "/cancel":
                self._cancel(argument)
            case "/clear":
                self._clear()
            case "/help":
                self._help()

    def _jobs(self, argument: str) -> None:
        if argument not in ("", "all"):
            raise CommandError("/jobs takes no argument but `all`")
        workers = self._workers()
        finished = [worker for worker in workers if worker.outcome]
        shown = [*(finished if argument else latest(finished)), *(w for w in workers if not w.outcome)]
        lines = job_table(shown, monotonic(), columns_now()) if shown else []
        if hidden := len(workers) - len(shown):
            lines.append([("muted", f"and {hidden} older: /jobs all")])
        self.console.paint(lines or [[("muted", "no workers are running")]])

    def _tab(self, name: str) -> None:
        if self.tabs is None:
            raise CommandError("the plain line mode has no tabs; /log shows what a worker has written")
        self.tabs.hear(self.bus.take())
        kept = {tab.worker: tab for tab in self.tabs.kept()}
        found = self._named(name, (tab.info for tab in kept.values()), "has a tab")
        self.tabs.open(kept[max(found, key=_liveliness).id])

    def _log(self, name: str) -> None:
        from ralx.cli.shell.pager import page

        worker = max(self._named(name, self._workers(), "is known"), key=_liveliness)
        try:
            if log := self.session.read_log(worker.id):
                page(log, self.session, self.console)
            else:
                self.console.paint([[("muted", f"'{visible(worker.label)}' has written nothing")]])
        except (Refused, Failure) as error:
            raise CommandError(str(error)) from None
        except OSError as error:
            raise CommandError(f"cannot show the log: {error.strerror}") from None

    def _restart(self, name: str) -> None:
        old, *others = self._named(name, self._workers(), "is known")
        if others:
            raise CommandError(f"that could be any of {len(others) + 1} workers: give an id from /jobs")
        try:
            new = self.session.restart(old.id)
        except Refused as refusal:
            raise CommandError(str(refusal)) from None
        self._restarted_as[old.id] = new.id
        self.console.paint([[("muted", f"restarting '{visible(new.label)}' as worker {new.id}")]])

    def _cancel(self, name: str) -> None:
        running = self.session.running()
        is_all = name == "all" and all(worker.label != name for worker in running)
        found = running if is_all else self._named(name, running, "is running")
        if len(found) > 1 and not is_all:
            raise CommandError(f"that could be any of {len(found)} workers: give an id from /jobs, or `all`")
        # Those that wait go first, or one would take the seat of another, or be skipped for its sake.
        for worker in sorted(found, key=lambda worker: -worker.id if worker.waits_for else 0):
            self.session.cancel(worker.id)

    def _clear(self) -> None:
        count = len(self.session.running())
        self.session.clear()
        self.console.wipe()
        cancelled = f"; {counted(count, 'worker')} cancelled" if count else ""
        self.console.paint([[("muted", f"cleared{cancelled}")]])

    def _help(self) -> None:
        rows = {name + " NAME" * (name in _TAKE_A_NAME): summary for name, summary in SUMMARIES.items()}
        if self.tabs is not None:
            rows |= _KEYS
        lines: list[Line] = [
            [("path", f"{name:14}"), ("", self.rewordings.get(name, summary))]
            for name, summary in rows.items()
        ]
        self.console.paint([*lines, *self.advice])

    def _workers(self) -> list[WorkerInfo]:
        """One that ends between the two questions is in both answers, and never in neither."""
        by_id = {worker.id: worker for worker in (*self.session.running(), *self.session.finished())}
        return [worker for _, worker in sorted(by_id.items()) if worker.is_current]

    def _named(self, name: str, workers: Iterable[WorkerInfo], condition: str) -> list[WorkerInfo]:
        """`$name` is the worker of that handle, or its latest restart. If that is not here, it is a label."""
        by_id = {worker.id: worker for worker in workers}
        bound = self.session.bindings.values.get(name[1:]) if name.startswith("$") else None
        if isinstance(bound, HandleValue):
            id = bound.worker.id
            while id in self._restarted_as:
                id = self._restarted_as[id]
            if id in by_id:
                return [by_id[id]]
        name = name.removeprefix("$").strip("'\"")
        labels = {id: [worker.label] for id, worker in by_id.items()}
        if not (found := find_workers(name, labels, by_prefix=bound is None)):
            raise CommandError(f"no worker called '{name}' {condition}" if name else f"no worker {condition}")
        return [by_id[id] for id in found]


def _liveliness(worker: WorkerInfo) -> tuple[bool, int]:
    """Where a name fits several workers and a wrong guess does no harm, the newest that runs is meant."""
    return bool(worker.pid) and worker.outcome is None, worker.id
