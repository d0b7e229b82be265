"""`ralx agent` at a prompt. It has the shell's editor, tabs and slash commands; entries go to the model."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ralx.agent.conversation import ContextFull, ModelError
from ralx.agent.instructions import read_instructions
from ralx.agent.loop import Agent, OutOfSteps
from ralx.agent.usage import Meter
from ralx.cli.agent.display import AgentDisplay
from ralx.cli.agent.setup import AgentSetup
from ralx.cli.agent.turn_thread import AgentThread
from ralx.cli.interactive_session import fit_to_session, is_editor_wanted, open_interactive
from ralx.cli.messages import still_running
from ralx.cli.process import owning_children
from ralx.cli.shell.commands import CommandError, Commands, slash_command
from ralx.cli.signals import ShellSignals
from ralx.host.bus import Bus
from ralx.host.session import HostSession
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


def run_interactive(setup: AgentSetup) -> int:
    """The process's exit status."""
    display, bus = AgentDisplay(verbose=setup.flags.verbose, is_headless=False), Bus()
    can_edit = is_editor_wanted(display)
    session = open_interactive(setup.flags, display, [setup.meter.observe], bus if can_edit else None)
    fit_to_session(display, session)
    signals = ShellSignals()
    with owning_children(session):
        instructions = read_instructions(session, display.warn)
        agent = setup.agent(session, display, instructions, is_headless=False)
        chat = _Chat(agent, setup.meter, session, display, bus, signals)
        if os.isatty(0):
            banner = f" · {', '.join(setup.flags.capabilities)} · /help lists the commands"
            display.paint([[("strong", visible(setup.config.endpoint.model)), ("muted", visible(banner))]])
            if paths := [os.path.relpath(path) for path in instructions.paths]:
                display.paint([[("muted", visible(f"following {', '.join(paths)}"))]])
        status = chat.run(can_edit=can_edit)
    return status if signals.leaving.cause is None else signals.leaving.cause.status


def _command(entry: str) -> tuple[str, str]:
    """Its name and argument, which are empty if the entry is for the model."""
    return slash_command(entry, _COMMANDS) or ("", "")


@dataclass
class _Chat:
    """With an editor, exchanges run on the agent's thread. With plain lines, they run between prompts."""

    agent: Agent
    meter: Meter
    session: HostSession
    display: AgentDisplay
    bus: Bus
    signals: ShellSignals

    def __post_init__(self) -> None:
        self._commands = Commands(self.display, self.session, self.bus, _REWORDINGS, _ADVICE, _COMMANDS)
        self._agent_thread: AgentThread | None = None
        self._scope = self.signals.leaving
        self._is_typed = os.isatty(0)
        self._has_warned = False
        self._has_failed = False

    def run(self, *, can_edit: bool) -> int:
        prompt = self._editor() if can_edit else PlainPrompt(self.display, self, lambda _: False)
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
        return 1 if self._has_failed and not self._is_typed else 0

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

        self.display.has_editor = True
        self._commands.tabs = Tabs()
        self._agent_thread = AgentThread(self.session, self.display, self._run_exchange, self.signals.leaving)
        return Editor(
            self.display,
            self.session,
            self.bus,
            self._commands.tabs,
            lambda _: False,
            style={},
            activity=self._agent_thread,
            completer=RalCompleter(self.session, self._commands.summaries),
            history=open_history(self.display.warn, "agent-history"),
        )

    def _handle_entry(self, entry: str) -> bool:
        """Whether the entry asks to leave."""
        self._has_warned &= entry.partition(" ")[0] in ("", "/exit", "/jobs", "/log", "/usage")
        try:
            if not is_text(entry):
                raise CommandError("that entry is not valid UTF-8")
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
        except (CommandError, Refused) as error:
            self.display.warn(str(error))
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
                self.display.after_key()
            self.display.paint([[("warn", f"[{stop.cause.message}]")]])
        except OutOfSteps as limit:
            self.display.warn(f"{limit} (--max-steps); say something to go on")
        except ContextFull as error:
            self.display.warn(f"{error}; /clear starts a new conversation")
        except (ModelError, Refused) as error:
            self.display.warn(str(error))
        except ExecutorFault:
            raise
        except Exception as fault:  # The session goes on, because its workers may hold hours of work.
            self.display.warn(f"internal error, please report it: {fault!a}")
        self._has_failed = True

    def _usage(self, argument: str) -> None:
        if argument:
            raise CommandError("/usage takes no argument")
        compactor = self.agent.compactor
        self.display.paint(_usage_table(self.meter, compactor.size([*self.agent.messages]), compactor.window))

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
        if not unfinished or self._has_warned:
            return True
        self._has_warned = self._has_failed = True
        advice = "leave again to cancel" if self._is_typed else "cancelling; -p waits for workers"
        self.display.warn(f"{unfinished}: {advice}")
        return not self._is_typed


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
