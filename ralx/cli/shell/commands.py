"""The slash commands, which manage the shell's workers. They are not part of the language."""

import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from time import monotonic

from ralx.cli.job_table import job_listing
from ralx.host.bus import OUTPUT_KEPT, Bus, News, Taken
from ralx.host.session import HostSession
from ralx.host.worker_names import find_workers
from ralx.runtime.errors import Failure
from ralx.runtime.values import HandleValue
from ralx.runtime.values.text import counted
from ralx.ui.console import Console
from ralx.ui.layout import Line, visible
from ralx.ui.tabs import Tabs
from ralx.ui.terminal import columns_now
from ralx_workers import Refused, WorkerInfo, show_duration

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
_WHEN_ATTACHED = {
    "/cancel": "stop a job, or all of yours",
    "/clear": "stop and forget those started here",
    "/exit": "detach, as Ctrl-D does; jobs go on",
}
_TAKE_A_NAME = ("/tab", "/log", "/restart", "/cancel")
_KEYS = {
    "Ctrl-T": "open the next tab",
    "PgUp PgDn": "scroll it; Esc closes it",
    "Ctrl-F": "search it",
    "Ctrl-C": "stop the foreground run",
    "Ctrl-R": "search the history",
    "Tab": "complete",
    "Alt-Enter": "add a line",
}
_ADVICE: Sequence[Line] = (
    [("", "Start a worker: "), ("code", "let b = spawn { make }")],
    [("code", "help"), ("", " lists the language's builtins.")],
)


def slash_command(entry: str, more: Collection[str] = ()) -> tuple[str, str] | None:
    """The command's name and argument, or None for a program such as `/bin/ls` or a path that exists."""
    found = re.fullmatch(r"(/[a-z]+)(?:[ \t]+(.*))?", entry.strip())
    if found is None or (found[1] not in (*SUMMARIES, *more) and os.path.lexists(found[1])):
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
    more: Mapping[str, str] = field(default_factory=dict)
    """The summaries of the commands that another host performs itself."""
    tabs: Tabs | None = None
    """Set while there is an editor to draw them."""
    _restarted_as: dict[int, int] = field(default_factory=dict)

    @property
    def summaries(self) -> dict[str, str]:
        attached = _WHEN_ATTACHED if self.session.named else {}
        return {
            name: self.rewordings.get(name, text)
            for name, text in {**self.more, **SUMMARIES, **attached}.items()
        }

    def perform(self, name: str, argument: str) -> None:
        """Raises `Refused`. For `/exit` it only checks the usage."""
        if name not in SUMMARIES:
            raise Refused(f"there is no command {name}; /help lists them")
        if argument and name not in (*_TAKE_A_NAME, "/jobs"):
            raise Refused(f"{name} takes no argument")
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
            raise Refused("/jobs takes no argument but `all`")
        way_to_all, is_named = None if argument else "/jobs all", self.session.named is not None
        lines = job_listing(
            self._workers(), monotonic(), columns_now(), way_to_all=way_to_all, shows_time_left=is_named
        )
        self.console.paint(lines or [[("muted", "no workers are running")]])

    def _tab(self, name: str) -> None:
        if self.tabs is None:
            raise Refused("the plain line mode has no tabs; /log shows what a worker has written")
        self.tabs.hear(self.bus.take())
        kept = {tab.worker: tab for tab in self.tabs.kept()}
        # A named session still has the logs of the jobs that ended before this shell came.
        earlier = [w for w in self.session.finished() if not w.is_own] if name and self.session.named else []
        found = self._named(name, [*earlier, *(tab.info for tab in kept.values())], "has a tab")
        if (worker := max(found, key=_liveliness)).id not in kept:
            log = self.session.read_log(worker.id)
            tail = bytearray(log[-OUTPUT_KEPT:])
            news = News(worker, tail, len(log) - len(tail), worker.outcome, worker.ended)
            self.tabs.hear(Taken(False, [news]))
            kept = {tab.worker: tab for tab in self.tabs.kept()}
        self.tabs.open(kept.get(worker.id))

    def _log(self, name: str) -> None:
        from ralx.cli.shell.pager import page

        worker = max(self._named(name, self._workers(), "is known"), key=_liveliness)
        try:
            if log := self.session.read_log(worker.id):
                page(log, self.session, self.console)
            else:
                self._say(f"'{visible(worker.label)}' has written nothing")
        except Failure as error:
            raise Refused(str(error)) from None
        except OSError as error:
            raise Refused(f"cannot show the log: {error.strerror}") from None

    def _restart(self, name: str) -> None:
        old, *others = self._named(name, self._workers(), "is known")
        if others:
            raise Refused(f"that could be any of {len(others) + 1} workers: give an id from /jobs")
        new = self.session.restart(old.id) if old.is_own else self._restart_from_recipe(old)
        self._restarted_as[old.id] = new.id
        limit = ""
        if not old.is_own and new.ceiling is not None:
            limit = f", for at most {show_duration(new.ceiling)}"
            if old.ceiling is None or old.ceiling > new.ceiling:
                limit += " (this shell's --ceiling); `ralx job restart` would keep the job's own"
        self._say(f"restarting '{visible(new.label)}' as worker {new.id}{limit}")

    def _restart_from_recipe(self, old: WorkerInfo) -> WorkerInfo:
        from ralx.host.restarting import recipe_of, restart_job

        named, shell = self.session.named, self.session.shell
        assert named is not None
        recipe, cluster = recipe_of(named, old), self.session.config.rules.cluster
        if recipe.cluster not in (None, cluster and cluster.address):
            raise Refused(
                f"'{old.label}' ran on the cluster {recipe.cluster}, which is not this shell's: "
                "use `ralx job restart`"
            )
        return restart_job(named, old, recipe, shell.env, self._say, shell.grant)

    def _cancel(self, name: str) -> None:
        running = self.session.running()
        is_all = name == "all" and all(worker.label != name for worker in running)
        found = [w for w in running if w.is_own] if is_all else self._named(name, running, "is running")
        if len(found) > 1 and not is_all:
            raise Refused(f"that could be any of {len(found)} workers: give an id from /jobs, or `all`")
        # Those that wait go first, or one would take the seat of another, or be skipped for its sake.
        for worker in sorted(found, key=lambda worker: -worker.id if worker.waits_for else 0):
            self.session.cancel(worker.id)
        if is_all and (others := _others_text(running)):
            self._say(f"{counted(len(found), 'worker')} cancelled{others}")

    def _clear(self) -> None:
        running = self.session.running()
        count = sum(worker.is_own for worker in running)
        self.session.clear()
        self.console.wipe()
        cancelled = f"; {counted(count, 'worker')} cancelled" if count else ""
        self._say(f"cleared{cancelled}{_others_text(running)}")

    def _say(self, text: str) -> None:
        self.console.paint([[("muted", text)]])

    def _help(self) -> None:
        rows = {name + " NAME" * (name in _TAKE_A_NAME): text for name, text in self.summaries.items()}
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
        return [worker for _, worker in sorted(by_id.items()) if worker.is_current or not worker.is_own]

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
            raise Refused(f"no worker called '{name}' {condition}" if name else f"no worker {condition}")
        return [by_id[id] for id in found]


def _others_text(running: Iterable[WorkerInfo]) -> str:
    count = sum(not worker.is_own for worker in running)
    return f"; {counted(count, 'job')} from elsewhere left alone (/cancel NAME stops one)" if count else ""


def _liveliness(worker: WorkerInfo) -> tuple[bool, int]:
    """Where a name fits several workers and a wrong guess does no harm, the newest that runs is meant."""
    return bool(worker.pid) and worker.outcome is None, worker.id
