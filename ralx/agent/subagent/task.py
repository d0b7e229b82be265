"""What a sub-agent's worker runs: a session on a copy of its parent's state, and a conversation.

The process is not confined, since it must reach the provider. Its commands and spawns are confined, by the
grant in that copy. Only this task holds the key, and nothing that the process starts is given the task.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from ralx.agent.conversation import Answer, Call, ModelError, Tool
from ralx.agent.guide import guide
from ralx.agent.jobs_tool import way_by_handle
from ralx.agent.loop import Agent, OutOfSteps
from ralx.agent.notices import Notices
from ralx.agent.ral_tool import ral_tool
from ralx.host.cards import Card, Io
from ralx.host.config import SessionConfig
from ralx.host.display import BoundaryTurn
from ralx.host.session import HostSession
from ralx.runtime.bindings import Bindings
from ralx.runtime.process import orphans
from ralx.runtime.process.streams import FileSink
from ralx_workers import Cancellation, FinalMessage, Port, TaskFailed, one_line

if TYPE_CHECKING:
    from ralx.agent.providers.endpoint import Endpoint

_ROLE = """\
# You are a sub-agent

Another agent gave you the task below. It cannot answer questions, and of all that you write it reads only \
your last answer, so make that complete in itself. You have a copy of its bindings and its directory; what \
you bind is yours alone. You finish when you end a turn with none of your own spawns or agents running, so \
cancel any that would run for ever."""

_CALL_SHOWN = 200


@dataclass
class SubagentTask:
    """What the worker runs."""

    prompt: str
    endpoint: "Endpoint"
    config: SessionConfig
    bindings: Bindings
    max_steps: int
    window: int
    instructions: str
    more_tools: Callable[[HostSession, Callable[[BoundaryTurn], None]], list[Tool]]
    """Makes further tools from the session and from a function that shows a notice."""
    environment: dict[str, str]
    """Its parent's, for the provider's proxy and certificates. A named session's server has neither."""

    def __call__(self, port: Port, scope: Cancellation) -> FinalMessage:
        os.environ.clear()
        os.environ.update(self.environment)
        from ralx.agent.providers.retrying import RemoteModel

        orphans.adopt()
        display = _SubagentDisplay(scope)
        session = HostSession(display, self.config, boundary=port.boundary())
        session.bindings = self.bindings
        display.notices.way_to_log = partial(way_by_handle, session)
        tools = [ral_tool(session), *self.more_tools(session, display.show_notice)]
        try:
            model, system = RemoteModel(self.endpoint), f"{guide()}{self.instructions}\n{_ROLE}"
            agent = Agent(
                session,
                model,
                system,
                tools,
                display,
                display.notices,
                max_steps=self.max_steps,
                window=self.window,
                count=lambda usage, _: port.report_counts(usage),
            )
            return FinalMessage(agent.finish(self.prompt, scope))
        except (ModelError, OutOfSteps) as stop:
            raise TaskFailed(1, str(stop)) from None
        finally:
            session.close(deliver=False)


class _SubagentDisplay:
    """The session's display and the loop's view. It writes to stdout, which the host may draw (D2)."""

    def __init__(self, scope: Cancellation) -> None:
        self.notices = Notices()
        self._scope = scope
        self._out = FileSink(1)
        self._is_mid_line = False

    def announce(self, turn: BoundaryTurn) -> None:
        # An agent that is being stopped would never read the turn, so leave it for the boundary above.
        self._scope.check()
        self.show_notice(turn)
        self.notices.add(turn)

    def show_notice(self, turn: BoundaryTurn) -> None:
        self.warn(turn.notice)

    def show(self, item: Card | Io) -> None:
        raise AssertionError("a worker has no live frame")

    def watched(self, lines: bytes) -> None:
        raise AssertionError("watched lines go to the host")

    def warn(self, message: str) -> None:
        self.replied()
        self.token(f"{message}\n")

    def token(self, text: str) -> None:
        if text:
            self._is_mid_line = not text.endswith("\n")
            self._out.write(text.encode(errors="backslashreplace"), Cancellation())

    def replied(self) -> None:
        if self._is_mid_line:
            self.token("\n")

    def retrying(self, why: str, seconds: float) -> None:
        self.warn(f"{why}; asking again in {seconds:.2g}s")

    def summarising(self) -> None:
        self.warn("summarising the conversation")

    def calling(self, call: Call) -> None:
        self.warn(one_line(f"▸ {call.name} {call.subject()}", _CALL_SHOWN))

    def answered(self, call: Call, answer: Answer) -> None:
        self.warn(one_line("  " + answer.text.partition("\n")[0], _CALL_SHOWN))
