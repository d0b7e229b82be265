"""The slash commands, which manage the shell's workers. They are not part of the language."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from time import monotonic

from ralx.host.bus import Bus
from ralx.host.session import HostSession
from ralx.host.worker_names import find_workers
from ralx.runtime.values.text import counted
from ralx.ui.console import Console
from ralx.ui.layout import Line, clipped, elapsed_text, visible, width
from ralx.ui.tabs import Tabs
from ralx.ui.terminal import columns_now
from ralx_workers import system

SUMMARIES = {
    "/jobs": "list the running workers",
    "/tab": "follow a worker's output",
    "/cancel": "stop a worker, or all",
    "/clear": "stop and forget all workers",
    "/help": "show commands and keys",
    "/exit": "leave, as Ctrl-D does",
}
_TAKE_A_NAME = ("/tab", "/cancel")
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

    def perform(self, name: str, argument: str) -> None:
        """Raises `CommandError`. For `/exit` it only checks the usage."""
        if name not in SUMMARIES:
            raise CommandError(f"there is no command {name}; /help lists them")
        if argument and name not in _TAKE_A_NAME:
            raise CommandError(f"{name} takes no argument")
        match name:
            case "/jobs":
                self._jobs()
            case "/tab":
                self._tab(argument)
            case "/cancel":
                self._cancel(argument)
            case "/clear":
                self._clear()
            case "/help":
                self._help()

    def _jobs(self) -> None:
        rows, now = [], monotonic()
        for worker in self.session.running():
            cpu, memory = _usage(worker.pid)
            state = "stopping" if worker.cancelled else "running"
            figures = elapsed_text(now - worker.born), elapsed_text(cpu, precise=True), _size_text(memory)
            rows.append([str(worker.id), visible(worker.label), state, *figures])
        self.console.paint(_table(rows) if rows else [[("muted", "no workers are running")]])

    def _tab(self, name: str) -> None:
        if self.tabs is None:
            raise CommandError("the plain line mode has no tabs; `watch` shows a worker's lines as they come")
        self.tabs.hear(self.bus.take())
        kept = {tab.worker: tab for tab in self.tabs.kept()}
        found = _named(name, {worker: [tab.label] for worker, tab in kept.items()}, "has a tab")
        self.tabs.open(kept[max(found, key=lambda worker: (kept[worker].outcome is None, worker))])

    def _cancel(self, name: str) -> None:
        running = {worker.id: [worker.label] for worker in self.session.running()}
        is_all = name == "all" and [name] not in running.values()
        found = list(running) if is_all else _named(name, running, "is running")
        if len(found) > 1 and not is_all:
            raise CommandError(f"that could be any of {len(found)} workers: give an id from /jobs, or `all`")
        for worker in found:
            self.session.cancel(worker)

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
            [("path", f"{name:13}"), ("", self.rewordings.get(name, summary))]
            for name, summary in rows.items()
        ]
        self.console.paint([*lines, *self.advice])


def _named(name: str, labels: Mapping[int, Sequence[str]], condition: str) -> list[int]:
    name = name.removeprefix("$").strip("'\"")
    if not (found := find_workers(name, labels, by_prefix=True)):
        raise CommandError(f"no worker called '{name}' {condition}" if name else f"no worker {condition}")
    return found


def _usage(root: int) -> tuple[float, int]:
    """CPU seconds and bytes of PSS, over a worker and its commands."""
    import psutil

    cpu, memory = 0.0, 0
    for pid in system.walk_trees([root]):
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            times = process.cpu_times()
            cpu += times.user + times.system + times.children_user + times.children_system
            memory += process.memory_full_info().pss
    return cpu, memory


def _size_text(size: int) -> str:
    return f"{size / 2**30:.1f}G" if size >= 2**30 else f"{size / 2**20:.0f}M"


def _table(rows: list[list[str]]) -> list[Line]:
    """In a narrow window, only the label column is shortened."""
    rows = [["ID", "LABEL", "STATE", "AGE", "CPU", "MEM"], *rows]
    widths = [max(map(width, column)) for column in zip(*rows, strict=True)]
    gap = " " * (2 if sum(widths) + 10 <= columns_now() else 1)
    widths[1] = max(min(widths[1], columns_now() - (sum(widths) - widths[1]) - 5 * len(gap)), 5)
    lines: list[Line] = []
    for row in rows:
        cells = []
        for at, (cell, room) in enumerate(zip(row, widths, strict=True)):
            padding = " " * (room - width(text := clipped(cell, room)))
            cells.append(text + padding if at < 3 else padding + text)
        lines.append([("" if lines else "muted", gap.join(cells))])
    return lines
