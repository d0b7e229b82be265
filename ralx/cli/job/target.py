"""The session that a `ralx job` command is about, and the jobs that its arguments name."""

import os
from contextlib import closing
from functools import cache
from typing import TYPE_CHECKING

from ralx.cli.output import say
from ralx_workers import Refused, Rules, WorkerInfo
from ralx_workers.wire.session_folder import SessionFolder

if TYPE_CHECKING:
    from ralx_workers.client.named_session import NamedSession

_RULES = Rules()


class Target:
    def __init__(self, name: str | None, max_workers: int | None) -> None:
        self.is_given = name is not None
        self.max_workers = max_workers
        self._warn = cache(say)  # The server repeats its warnings to each new connection.
        self._name = (os.environ.get("RALX_SESSION") or "default") if name is None else name

    @property
    def folder(self) -> SessionFolder:
        """Raises `Refused` for a name that no session can have."""
        return SessionFolder.named(self._name)

    def attached(self, rules: Rules = _RULES, *, starts: bool = True) -> "closing[NamedSession]":
        from ralx.host.named import attach

        rules = rules._replace(max_workers=self.max_workers)
        return closing(attach(self._name, warn=self._warn, rules=rules, starts=starts))

    def holding(self, name: str, rules: Rules = _RULES) -> "closing[NamedSession]":
        """Attach in order to look for a job. A session that does not exist has none, and is not created."""
        if not self.folder.exists():
            raise self._unknown(name)
        return self.attached(rules)

    def find(self, session: "NamedSession", name: str) -> WorkerInfo:
        """By id or label, or else by the program that a label starts with, if only one label does."""
        if (job := session.find(name)) is not None:
            return job
        from ralx.host.named import known_jobs

        newest = {job.label: job for job in known_jobs(session) if job.label.startswith(f"{name} ")}
        if len(newest) > 1:
            raise Refused(f"'{name}' could be any of {len(newest)} jobs: give an id from `ralx job list`")
        if not newest:
            raise self._unknown(name)
        return newest.popitem()[1]

    def _unknown(self, name: str) -> Refused:
        return Refused(f"there is no job '{name}' in the session '{self._name}'; see `ralx job list`")
