"""The agent's loop: ask the model, perform its calls, and wake it with the notices of each boundary."""

import json
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Protocol

from ralx.agent.compaction import SUMMARISER, WINDOW, Compactor
from ralx.agent.conversation import (
    Answer,
    Call,
    ContextFull,
    Listener,
    Message,
    ModelError,
    Prompt,
    Reply,
    Request,
    Tool,
    ToolError,
)
from ralx.agent.notices import Notices
from ralx.agent.session_facts import session_facts
from ralx.agent.usage import Usage
from ralx.host.display import BoundaryTurn
from ralx.host.session import HostSession
from ralx_workers import Cancellation, Cancelled, Cause, ExecutorFault, Refused

if TYPE_CHECKING:
    from ralx.agent.providers.retrying import RemoteModel

MAX_STEPS = 100
_MOST_CUT_SHORT = 5
"""Replies in a row with no whole call. Text need not be progress: it may open a call that can never fit."""

_CUT_SHORT = (
    "[your reply was cut short at the limit on its length, and any unfinished tool call was not run; "
    "go on from where it stopped, in smaller pieces]"
)
_WASTED = (
    "[your reply was cut short at the limit on its length before it held any text or a whole tool call; "
    "reason more briefly, and take a smaller step]"
)
_STUCK = (
    "{} replies in a row reached the limit on their length before they held {}: "
    "raise --max-reply-tokens, or a local server's context size"
)
_INTERRUPTED = "[the user interrupted the last exchange]"


class OutOfSteps(Exception):
    """One prompt has cost as many model calls as it may."""


class View(Listener, Protocol):
    notices: Notices

    def show_notice(self, turn: BoundaryTurn) -> None:
        """Of a turn that has left the inbox already, and wakes no model."""

    def replied(self) -> None:
        """No more tokens of this reply will come, whether it is whole or not."""

    def calling(self, call: Call) -> None: ...

    def answered(self, call: Call, answer: Answer) -> None: ...

    def summarising(self) -> None:
        """The next reply is a summary, which has no tokens to show."""

    def warn(self, message: str) -> None: ...


class _SummaryListener:
    def __init__(self, view: View) -> None:
        self._view = view

    def token(self, text: str) -> None:
        pass

    def retrying(self, why: str, seconds: float) -> None:
        self._view.retrying(why, seconds)


class Agent:
    def __init__(
        self,
        session: HostSession,
        model: "RemoteModel",
        system: str,
        tools: Sequence[Tool],
        view: View,
        *,
        max_steps: int = MAX_STEPS,
        window: int = WINDOW,
        count: Callable[[Usage, bool], None] = lambda usage, is_summary: None,
    ) -> None:
        """`count` is given the cost of each reply, and whether that was a summary."""
        self._session = session
        self._model = model
        self._system = system
        self._tools = {tool.name: tool for tool in tools}
        self._view = view
        self._max_steps = max_steps
        self._count = count
        overhead = system + json.dumps([(tool.description, tool.schema) for tool in tools])
        self.compactor = Compactor(window, overhead, partial(session_facts, session))
        self.notices = view.notices
        self.messages: list[Message] = []
        self.steps = 0
        """The number of model calls since the user's last prompt. A notice does not reset it."""
        self.answer = ""
        """The last text with which the model ended an exchange. An empty ending does not replace it."""

    def finish(self, text: str, scope: Cancellation) -> str:
        """Send `text`, then wake the model at each boundary until no work is left. Returns `answer`."""
        self.exchange(text, scope)
        while self._session.boundary(None, scope):
            scope.check()
            if self.notices.is_waking:
                self.exchange("", scope)
        return self.answer

    def exchange(self, text: str, scope: Cancellation) -> None:
        """Run one turn. Its prompt is the notices so far and then `text`, which may be empty.

        Raises `Cancelled`, `ModelError` or `OutOfSteps`. Even then the prompt stays in the conversation and
        each call has its answer, so the next exchange loses nothing.
        """
        if text:
            self.steps = 0
            self.compactor.requests.append(text)
        if notices := "\n".join(self.notices.take()):
            self.compactor.notices = notices
        prompt = "\n\n".join(filter(None, [notices, text]))
        self.messages.append(Prompt(prompt))
        try:
            with self._session.turn(prompt):
                self._converse(scope)
        except Cancelled as stop:
            if stop.cause is Cause.INTERRUPTED:
                self.notices.texts.append(_INTERRUPTED)
            raise

    def compact(self, focus: str, scope: Cancellation) -> None:
        """Summarise the conversation now. If this raises, as `exchange` may, nothing has changed."""
        self.steps = 0
        if self.compactor.can_help(self.messages):
            self._compact(scope, focus)
        else:
            self._view.warn("there is nothing to summarise yet")

    def forget(self) -> None:
        """Start a new conversation."""
        self.compactor.forget()
        self.notices.take()
        self.messages, self.steps, self.answer = [], 0, ""

    def _converse(self, scope: Cancellation) -> None:
        said, was_wasted, cut_short = "", False, 0
        while True:
            reply = self._ask(scope)
            self.messages.append(reply)
            for call in reply.calls:
                self.messages.append(self._answer(call, scope))
            said = "" if reply.calls else said + reply.text
            is_wasted = reply.is_cut_short and not (reply.text.strip() or reply.calls)
            if is_wasted and was_wasted:
                raise ModelError(_STUCK.format("two", "any text or a whole tool call"))
            was_wasted = is_wasted
            cut_short = cut_short + 1 if reply.is_cut_short and not reply.calls else 0
            if cut_short == _MOST_CUT_SHORT:
                raise ModelError(_STUCK.format(cut_short, "a whole answer or tool call"))
            if reply.is_cut_short:
                self.messages.append(Prompt(_WASTED if is_wasted else _CUT_SHORT))
            elif not reply.calls:
                self.answer = said if said.strip() else self.answer
                return

    def _ask(self, scope: Cancellation) -> Reply:
        """Make room first if that is due, and at most twice if the provider says that there is none."""
        if self.compactor.is_due(self.messages):
            try:
                self._compact(scope)
            except ModelError as error:
                self._view.warn(f"going on without a summary of the conversation: {error}")
        for keep in (1, 0.25):
            try:
                return self._reply(scope)
            except ContextFull as error:
                self.compactor.overflowed(error, self.messages)
                if not self.compactor.can_help(self.messages):
                    raise
            self._compact(scope, keep=keep)
        return self._reply(scope)

    def _reply(self, scope: Cancellation) -> Reply:
        has_jobs = bool(self._session.running())
        request = Request(self._system, [*self._tools.values()], self.messages, long_cache=has_jobs)
        return self._send(request, scope, is_summary=False)

    def _send(self, request: Request, scope: Cancellation, *, is_summary: bool) -> Reply:
        scope.check()
        if self.steps >= self._max_steps:
            raise OutOfSteps(f"stopped at the limit of {self._max_steps} on model calls")
        self.steps += 1
        if is_summary:
            self._view.summarising()
        listener = _SummaryListener(self._view) if is_summary else self._view
        try:
            reply = self._model.reply(request, listener, scope)
        finally:
            self._view.replied()
        self._count(reply.usage, is_summary)
        return reply

    def _compact(self, scope: Cancellation, focus: str = "", keep: float = 1) -> None:
        def ask(text: str) -> Reply:
            return self._send(Request(SUMMARISER, [], [Prompt(text)]), scope, is_summary=True)

        before = self.compactor.size(self.messages)
        self.messages = self.compactor.compacted(self.messages, ask, focus, keep=keep)
        after = self.compactor.size(self.messages)
        self._view.warn(f"summarised the conversation, from about {before:,} tokens to {after:,}")

    def _answer(self, call: Call, scope: Cancellation) -> Answer:
        if scope.cause is not None:
            return Answer(call.id, f"not run: the exchange was {scope.cause.message}", is_error=True)
        self._view.calling(call)
        try:
            answer = Answer(call.id, self._perform(call, scope))
        except (ToolError, Refused) as mistake:
            answer = Answer(call.id, str(mistake), is_error=True)
        except Cancelled as stop:
            answer = Answer(call.id, f"stopped before it finished: {stop.cause.message}", is_error=True)
        except ExecutorFault:
            raise
        except Exception as fault:  # A call without an answer would end the conversation for good.
            answer = Answer(call.id, f"internal error, please report it: {fault!a}", is_error=True)
        self._view.answered(call, answer)
        return answer

    def _perform(self, call: Call, scope: Cancellation) -> str:
        if call.name not in self._tools:
            raise ToolError(f"there is no tool {call.name!r}; the tools are {', '.join(self._tools)}")
        try:
            arguments = json.loads(call.arguments or "{}")
        except (ValueError, RecursionError) as error:
            raise ToolError(f"not run: the arguments are not valid JSON ({error}); call again") from None
        if not isinstance(arguments, dict):
            raise ToolError("not run: the arguments must be a JSON object; call again")
        return self._tools[call.name].perform(arguments, scope)
