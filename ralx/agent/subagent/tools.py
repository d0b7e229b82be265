"""The tools with which a model starts, lists and stops sub-agents."""

import json
import os
from collections.abc import Callable, Mapping
from time import monotonic
from typing import TYPE_CHECKING, Any

from ralx.agent.conversation import Tool, ToolError, object_schema
from ralx.agent.subagent.task import SubagentTask
from ralx.host.cards import Card, Io
from ralx.host.display import BoundaryTurn
from ralx.host.notices import boundary_turn
from ralx.host.session import HostSession
from ralx_workers import (
    TAIL_BYTES,
    Cancellation,
    Cancelled,
    Delivery,
    Port,
    Refused,
    Report,
    SpawnOptions,
    WorkerInfo,
    WorkerRef,
    one_line,
    show_duration,
)

if TYPE_CHECKING:
    from ralx.agent.config import AgentConfig

MAX_DEPTH = 2
MAX_AGENTS = 8
"""An agent that has this many running below it, at any depth, can start no more."""

_LONGEST_TITLE = 60

_START = """\
Give a task to a sub-agent: a model like you, in its own process, with a copy of your bindings and directory \
but none of this conversation. You get only its last answer. With mode sync that is this call's result. With \
mode async the call returns at once: start as many as you need, end your turn, and each reply wakes you as \
`[agent 'TITLE' finished]` and its text. Never poll. For a mere command, use `spawn`."""


_START_SCHEMA = object_schema(
    "prompt",
    "title",
    prompt={"type": "string", "description": "The whole task, with all that it needs to know."},
    title={"type": "string", "description": "A few words that name it."},
    mode={"type": "string", "enum": ["sync", "async"], "description": "Default sync."},
)
_CANCEL_SCHEMA = object_schema("id", id={"type": "integer", "description": "As `agent` or `agents` gave it."})


class SubagentTools:
    """The tools are performed inside a turn of `session`. An async agent ends in a boundary turn.

    A sync agent's turn goes to `show_notice` during the call, which draws it but must wake no model.
    """

    def __init__(
        self, config: "AgentConfig", session: HostSession, show_notice: Callable[[BoundaryTurn], None]
    ) -> None:
        self._config = config
        self._session = session
        self._show_notice = show_notice

    def tools(self) -> list[Tool]:
        return [
            Tool("agent", _START, _START_SCHEMA, self._start),
            Tool(
                "agents", "List the sub-agents that are running.", object_schema(), lambda *_: self._listing()
            ),
            Tool("agent_cancel", "Stop a sub-agent. What it spawned goes on.", _CANCEL_SCHEMA, self._cancel),
        ]

    def _start(self, arguments: Mapping[str, Any], scope: Cancellation) -> str:
        prompt, title, is_sync = _request(arguments)
        session, depth = self._session, self._config.depth
        if depth >= MAX_DEPTH:
            raise ToolError(f"not started: agents nest only {MAX_DEPTH} deep, so do this task yourself")
        if len(self._running()) >= MAX_AGENTS:
            raise ToolError(
                f"not started: {MAX_AGENTS} agents are running, which is the limit. "
                "End your turn and start this one when another has finished, or cancel one"
            )
        below = self._config._replace(depth=depth + 1)
        config = session.config._replace(shell=session.shell, events=None)
        task = SubagentTask(prompt, below, config, session.bindings, {**os.environ})
        items: list[Card | Io] = []
        port = session.port(items.append)
        try:
            handle = port.spawn(task, SpawnOptions(title, held=is_sync, own_boundary=True), scope)
        except Refused as refusal:
            raise ToolError(f"not started: {refusal}") from None
        if not is_sync:
            return f"Agent {handle.id}, '{title}', has started. End your turn, and its reply will wake you."
        began = monotonic()
        report = _join_or_cancel(port, handle, scope)
        outcome, tail = report.outcome, report.stderr[-TAIL_BYTES:]
        ceiling = config.rules.limits.ceiling
        ending = Delivery(handle.id, title, outcome, [], monotonic() - began, tail, b"", ceiling, True)
        self._show_notice(turn := boundary_turn(ending)._replace(items=items))
        if outcome is None or outcome.kind != "ok":
            scope.check()
            raise ToolError(turn.notice)
        return turn.reply or f"{turn.notice} It gave no answer."

    def _cancel(self, arguments: Mapping[str, Any], scope: Cancellation) -> str:
        given = arguments.get("id")
        for agent in self._running():
            if str(given) == str(agent.id):
                self._session.cancel(agent.id)
                return f"Agent {agent.id}, '{agent.label}', has been told to stop."
        raise ToolError(f"no running agent has the `id` {json.dumps(given)[:80]}.\n{self._listing()}")

    def _running(self) -> list[WorkerInfo]:
        return [worker for worker in self._session.running() if worker.has_boundary and worker.is_own]

    def _listing(self) -> str:
        agents = self._running()
        ids = {agent.id for agent in agents}
        lines = [
            f"{agent.id}: '{agent.label}', {'stopping' if agent.cancelled else 'running'}, "
            f"{show_duration(max(1, round(monotonic() - agent.born)))} old"
            + (f", started by agent {agent.parent}" if agent.parent in ids else "")
            for agent in agents
        ]
        return "\n".join(lines) or "No agent is running."


def _request(arguments: Mapping[str, Any]) -> tuple[str, str, bool]:
    prompt, title, mode = (arguments.get(name) for name in ("prompt", "title", "mode"))
    if not isinstance(prompt, str) or not prompt.strip():
        raise ToolError("`prompt` must be the task, as a string")
    if not isinstance(title, str | None):
        raise ToolError("`title` must be a few words, as a string")
    if mode not in (None, "sync", "async"):
        raise ToolError(f'`mode` must be "sync" or "async", not {json.dumps(mode)[:80]}')
    words = (title or "").split() or prompt.split()
    return prompt, one_line(" ".join(words), _LONGEST_TITLE), mode != "async"


def _join_or_cancel(port: Port, handle: WorkerRef, scope: Cancellation) -> Report:
    """Wait for an agent, and cancel it if `scope` is. After a second cancel, the boundary reports its end."""
    try:
        try:
            return port.join([handle], scope)[1]
        except Cancelled:
            port.cancel(handle)
            with scope.child(shielded=True) as shielded:
                return port.join([handle], shielded)[1]
    finally:
        port.release(handle)
