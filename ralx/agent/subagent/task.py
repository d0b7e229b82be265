"""What a sub-agent's worker runs: a session on a copy of its parent's state, and a conversation.

The process is not confined, since it must reach the provider. Its commands and spawns are confined, by the
grant in that copy. Only this task holds the key, and nothing that the process starts is given the task.
"""

import os
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from ralx.agent.conversation import Answer, Call, ModelError
from ralx.agent.guide import guide
from ralx.agent.jobs_tool import way_by_handle
from ralx.agent.loop import OutOfSteps
from ralx.agent.notices import Notices
from ralx.host.cards import Card, Io
from ralx.host.config import SessionConfig
from ralx.host.display import BoundaryTurn
from ralx.host.session import HostSession
from ralx.runtime.bindings import Bindings
from ralx.runtime.process import orphans
from ralx.runtime.process.streams import FileSink
from ralx_workers import Cancellation, FinalMessage, Port, TaskFailed, one_line

if TYPE_CHECKING:
    from ralx.agent.config import AgentConfig

_ROLE = """\
# You are a sub-agent

Another agent gave you the task below. It cannot answer questions, and of all that you write it reads only \
your last answer, so make that complete in itself. You have a copy of its bindings and its directory; what \
you bind is yours alone. You finish when you end a turn with none of your own spawns or agents running, so \
cancel any that would run for ever."""

_CALL_SHOWN = 200


@dataclass
class SubagentTask:
    prompt: str
    config: "AgentConfig"
    session: SessionConfig
    bindings: Bindings
    environment: dict[str, str]
    """Its parent's, for the provider's proxy and certificates. A named session's server has neither."""

    def __call__(self, port: Port, scope: Cancellation) -> FinalMessage:
        os.environ.clear()
        os.environ.update(self.environment)
        orphans.adopt()
        display = _SubagentDisplay(scope)
        session = HostSession(display, self.session, boundary=port.boundary())
        session.bindings = self.bindings
        display.notices.way_to_log = partial(way_by_handle, session)
        try:
            system = f"{guide()}{self.config.instructions}\n{_ROLE}"
            agent = self.config.agent(session, display, system, lambda usage, _: port.report_counts(usage))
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
