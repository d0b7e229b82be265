"""`ralx agent` at a prompt. It has the shell's editor, tabs and slash commands; entries go to the model."""

import os
from typing import TYPE_CHECKING

from ralx.agent.config import AgentConfig
from ralx.agent.conversation import ContextFull, ModelError
from ralx.agent.loop import OutOfSteps
from ralx.agent.usage import Meter
from ralx.cli.agent.display import AgentDisplay
from ralx.cli.agent.setup import host_agent
from ralx.cli.agent.turn_thread import AgentThread
from ralx.cli.messages import still_running
from ralx.cli.process import owning_children
from ralx.cli.prompt_host import PromptHost
from ralx.cli.session_flags import SessionFlags
from ralx.cli.shell.commands import Commands, slash_command
from ralx.runtime.environment import is_text
from ralx.ui.layout import Line, visible
from ralx.ui.plain import PlainPrompt
from ralx.ui.tabs import Tabs
from ralx_workers import GRACE, Cancellation, Cancelled, Cause, ExecutorFault, Refused

if TYPE_CHECKING:
    from ralx.ui.editor import Editor

_PROMPT: Line = [("ok", "❯ ")]
_COMMANDS = {
    "/compact": "summarise the conversation now; add what to keep",
    "/usage": "count the tokens used so far",
}
_REWORDINGS = {
    "/clear": "stop its workers, and start a new conversation",
    "Ctrl-C": "stop the model's exchange; workers go on",
}
_USAGE_HEADINGS = ["", "CALLS", "INPUT", "CACHED", "CACHE WRITE", "OUTPUT"]
_ADVICE: list[Line] = [[("", "Anything else that you type goes to the model.")]]


def _command(entry: str) -> tuple[str, str]:
    """Its name and argument, which are empty if the entry is for the model."""
    return slash_command(entry, _COMMANDS) or ("", "")


class Chat(PromptHost):
    """With an editor, exchanges run on the agent's thread. With plain lines, they run between prompts."""

    console: AgentDisplay

    def __init__(self, flags: SessionFlags) -> None:
        self._meter = Meter()
        super().__init__(flags, AgentDisplay(verbose=flags.verbose, is_headless=False), [self._meter.observe])
        self.fit_console()
        self._commands = Commands(self.console, self.session, self.bus, _REWORDINGS, _ADVICE, _COMMANDS)
        self._agent_thread: AgentThread | None = None
        self._scope = self.signals.leaving
        self._has_failed = False

    def run(self, config: AgentConfig) -> int:
        """The process's exit status."""
        with owning_children(self.session):
            self.agent, followed = host_agent(self.flags, config, self.session, self.console, self._meter)
            if self.was_typed:
                model = "strong", visible(config.endpoint.model)
                banner = f" · {', '.join(self.flags.capabilities)} · /help lists the commands"
                self.console.paint([[model, ("muted", visible(banner))]])
                if paths := ", ".join(map(os.path.relpath, followed)):
                    self.console.paint([[("muted", visible(f"following {paths}"))]])
            self._loop()
        return self.exit_status(1 if self._has_failed and not self.was_typed else 0)

    def _loop(self) -> None:
        prompt = self._editor() if self.can_edit else PlainPrompt(self.console, self, lambda _: False)
        try:
            while self.signals.leaving.cause is None:
                with self.signals.interruptible() as self._scope:
                    try:
                        entry = prompt.read(_PROMPT, self._scope)
                    except Cancelled:
                        if self._agent_thread is not None:
                            self._agent_thread.interrupt()
                        continue
                    if (entry is None or self._handle_entry(entry.strip())) and self._may_leave():
                        break
        finally:
            if self._agent_thread is not None:
                self._agent_thread.stop(Cause.TERMINATED, GRACE)
                if self._agent_thread.fault is not None:
                    raise self._agent_thread.fault

    def fileno(self) -> int:
        return self.session.fileno()

    def boundary(self) -> None:
        """The plain prompt calls this, and keeps the part of a line that it has already read."""
        self._run_exchange("", self._scope)
        self._scope.check()

    def _editor(self) -> "Editor":
        from ralx.ui.editing.completion import RalCompleter
        from ralx.ui.editing.history import open_history
        from ralx.ui.editor import Editor

        self.console.has_editor = True
        self._commands.tabs = Tabs()
        self._agent_thread = AgentThread(self.session, self.console, self._run_exchange, self.signals.leaving)
        return Editor(
            self.console,
            self.session,
            self.bus,
            self._commands.tabs,
            lambda _: False,
            style={},
            activity=self._agent_thread,
            completer=RalCompleter(self.session, self._commands.summaries),
            history=open_history(self.console.warn, "agent-history"),
        )

    def _handle_entry(self, entry: str) -> bool:
        """Whether the entry asks to leave."""
        self.has_warned &= entry.partition(" ")[0] in ("", "/exit", "/jobs", "/log", "/usage")
        try:
            if not is_text(entry):
                raise Refused("that entry is not valid UTF-8")
            name, argument = _command(entry)
            if entry == "/clear":
                self._clear()
            elif name == "/usage":
                self._usage(argument)
            elif name and name != "/compact":
                self._commands.perform(name, argument)
            elif entry and self._agent_thread is not None:
                self._agent_thread.submit(entry)
            elif entry:
                self._run_exchange(entry, self._scope)
        except Refused as error:
            self.console.warn(str(error))
        return entry == "/exit"

    def _run_exchange(self, text: str, scope: Cancellation) -> None:
        """`/compact` comes this way too, so it waits its turn, and Ctrl-C stops it."""
        name, focus = _command(text)
        try:
            if name:
                self.agent.compact(focus, scope)
                return
            self.session.boundary()
            # A named session's notices from before wait for the first prompt.
            if text or (self.agent.notices.is_waking and self.agent.messages):
                self.agent.exchange(text, scope)
            return
        except Cancelled as stop:
            if self._agent_thread is None:
                self.console.after_key()
            self.console.paint([[("warn", f"[{stop.cause.message}]")]])
        except OutOfSteps as limit:
            self.console.warn(f"{limit} (--max-steps); say something to go on")
        except ContextFull as error:
            self.console.warn(f"{error}; /clear starts a new conversation")
        except (ModelError, Refused) as error:
            self.console.warn(str(error))
        except ExecutorFault:
            raise
        except Exception as fault:  # The session goes on, because its workers may hold hours of work.
            self.console.warn(f"internal error, please report it: {fault!a}")
        self._has_failed = True

    def _usage(self, argument: str) -> None:
        if argument:
            raise Refused("/usage takes no argument")
        compactor = self.agent.compactor
        self.console.paint(
            _usage_table(self._meter, compactor.size([*self.agent.messages]), compactor.window)
        )

    def _clear(self) -> None:
        """The agent's thread is stopped first, so nothing from the old conversation reaches the new (D10)."""
        if self._agent_thread is not None:
            self._agent_thread.stop(Cause.INTERRUPTED, GRACE)
        try:
            self._commands.perform("/clear", "")
            self.agent.forget()
        finally:
            if self._agent_thread is not None:
                self._agent_thread.start()

    def _may_leave(self) -> bool:
        is_busy = self._agent_thread is not None and self._agent_thread.is_busy()
        unfinished = still_running(self.session) or ("the model is still at work" if is_busy else "")
        self._has_failed |= bool(unfinished)
        return self.may_abandon(unfinished, "-p waits for workers")


def _usage_table(meter: Meter, size: int, window: int) -> list[Line]:
    """`size` is that of the conversation, in tokens."""
    rows = [_USAGE_HEADINGS]
    for name, usage in meter.parts().items():
        if usage.calls or name == "total":
            rows.append([name.replace("subagents", "sub-agents"), *(f"{count:,}" for count in usage)])
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines: list[Line] = []
    for name, *cells in rows:
        role = {"": "muted", "total": "strong"}.get(name, "")
        lines.append([(role, "  ".join([name.ljust(first), *map(str.rjust, cells, widths)]))])
    return [*lines, [("muted", f"context: about {size:,} of {window:,} tokens ({size / window:.0%})")]]
