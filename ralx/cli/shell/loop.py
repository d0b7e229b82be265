"""The shell's loop: read an entry, run it as a turn, and deliver what is due at the boundary."""

import os
from contextlib import suppress
from typing import TYPE_CHECKING

from ralx.cli.messages import still_running
from ralx.cli.process import owning_children
from ralx.cli.prompt_host import PromptHost
from ralx.cli.session_flags import SessionFlags
from ralx.cli.shell import project, variables
from ralx.cli.shell.commands import Commands, slash_command
from ralx.cli.shell.entries import run_entry
from ralx.cli.shell.startup import boot
from ralx.runtime.environment import is_text
from ralx.syntax.diagnostics import StaticError
from ralx.syntax.parser import parse
from ralx.syntax.quoting import quoted
from ralx.syntax.source import Source
from ralx.ui.bars import Bars
from ralx.ui.console import Console
from ralx.ui.layout import Line, clipped, visible
from ralx.ui.plain import PlainPrompt
from ralx.ui.tabs import Tabs
from ralx.ui.terminal import columns_now
from ralx_workers import Cancelled, ExecutorFault, Refused

if TYPE_CHECKING:
    from ralx.ui.editor import Editor


class Shell(PromptHost):
    def __init__(self, flags: SessionFlags, surface: str | None, wait: bool) -> None:
        console = Console(verbose=flags.verbose)
        self._bars = Bars(console)
        super().__init__(flags, console, self._bars.observers, is_plain=surface == "minimal")
        self._surface, self._waits = surface, wait
        self._commands = Commands(console, self.session, self.bus, more=variables.SUMMARIES)
        self._last_directory: str | None = None
        self._plain = PlainPrompt(console, self.session, is_unfinished)
        self._editor: Editor | None = None
        self._status = 0

    def run(self, *, login: bool, norc: bool) -> int:
        """The process's exit status."""
        session = self.session
        with owning_children(session, kill_if=self._was_terminated):
            self._settings = boot(
                session,
                self.console,
                self.signals.interruptible,
                login=login,
                norc=norc,
                recursion_limit=self.flags.recursion_limit,
                sees_all=self.can_edit,
            )
            self.fit_console()
            if session.shell.grant:
                session.trusted_env = session.shell.env
            self._variables = variables.Variables(self.console, session)
            if self.can_edit and (self._surface or self._settings.surface) != "minimal":
                self._use_editor()
            self._loop()
        return self.exit_status(min(self._status, 255))

    def _was_terminated(self) -> bool:
        # The end of input can come before the SIGHUP, so this also asks whether the terminal has gone.
        return self.signals.leaving.cause is not None or (self.was_typed and not os.isatty(0))

    def _use_editor(self) -> None:
        from prompt_toolkit.auto_suggest import AutoSuggestFromHistory

        from ralx.ui.editing.completion import RalCompleter
        from ralx.ui.editing.highlighting import STYLE, RalLexer
        from ralx.ui.editing.history import open_history
        from ralx.ui.editing.programs import ProgramCompleter
        from ralx.ui.editor import Editor

        self._commands.tabs = tabs = Tabs()
        self._editor = Editor(
            self.console,
            self.session,
            self.bus,
            tabs,
            is_unfinished,
            style=STYLE,
            bell=self._settings.bell,
            vi_mode=self._settings.edit_mode == "vi",
            lexer=RalLexer(),
            history=open_history(self.console.warn, is_secret=self._variables.is_secret),
            completer=ProgramCompleter(self.session, RalCompleter(self.session, self._commands.summaries)),
            auto_suggest=AutoSuggestFromHistory(),
        )
        self.console.fresh_line()

    def _loop(self) -> None:
        while self.signals.leaving.cause is None:
            try:
                self.session.boundary()
            except Refused as refusal:
                self.console.warn(str(refusal))
            try:
                entry = self._read()
            except (Cancelled, Refused):  # The boundary above says why it was refused.
                continue
            if entry is None and os.isatty(0):
                self._status = 0
            if (entry is None or self._handle_entry(entry)) and self._may_leave():
                break

    def _read(self) -> str | None:
        prompt = self._settings.prompt() or self._default_prompt()
        with self.signals.interruptible() as scope:
            if self._editor is None:
                return self._plain.read(prompt, scope)
            try:
                return self._editor.read(prompt, scope)
            except (Cancelled, ExecutorFault, Refused):
                raise
            except Exception as fault:  # If the terminal has gone, the plain prompt will read end of input.
                self.console.warn(f"internal error in the editor, so plain lines follow: {fault!a}")
                self._editor = self._commands.tabs = None
                return self._plain.read(prompt, scope)

    def _handle_entry(self, entry: str) -> bool:
        """Whether the entry asks to leave."""
        if not entry.strip():
            return False
        try:
            is_leaving = self._perform(entry)
        except Refused as error:
            self.console.warn(str(error))
            is_leaving, self._status = False, 2
        except ExecutorFault:
            raise
        except Exception as fault:  # The shell goes on, because its workers may hold hours of work.
            self.console.warn(f"internal error, please report it: {fault!a}")
            is_leaving, self._status = False, 70
        self.has_warned &= is_leaving or entry.split()[0] in ("/jobs", "/log")
        return is_leaving

    def _perform(self, entry: str) -> bool:
        if not is_text(entry):
            raise Refused("that entry is not valid UTF-8")
        if command := self._variables.command_in(entry):
            if command[0] != "/back":
                with self.signals.interruptible() as scope:
                    self._status = self._variables.perform(*command, scope)
                return False
            if command[1]:
                raise Refused("/back takes no argument")
            if self._last_directory is None:
                raise Refused("this shell has been in no other directory")
            entry = f"cd {quoted(self._last_directory)}"
        elif entry.strip() == "cd" and "cd" not in self.session.bindings.values:
            entry = "cd ~"
        elif command := slash_command(entry):
            self._commands.perform(*command)
            self._status = 0
            return command[0] == "/exit"
        else:
            variables.refuse_stray_secret(entry)
        cwd = self.session.shell.cwd
        with self.signals.interruptible() as scope:
            result = run_entry(entry, self.session, self.console, self._bars, self._settings, scope)
        if self.session.shell.cwd != cwd:
            self._last_directory = cwd
        self._status = max(result.status, 1 if result.failure else 0)
        return result.exited

    def _may_leave(self) -> bool:
        if self._waits:
            with suppress(Cancelled), self.signals.interruptible() as scope, self._bars.waiting():
                while self.session.boundary(None, scope):
                    scope.check()
        return self.may_abandon(still_running(self.session), "--wait lets workers finish")

    def _default_prompt(self) -> Line:
        cwd, home = self.session.shell.cwd, self.session.shell.env.get("HOME", "").rstrip("/")
        if home and f"{cwd}/".startswith(f"{home}/"):
            cwd = "~" + cwd.removeprefix(home)
        place = clipped(visible(cwd)[::-1], max(columns_now() // 3, 8))[::-1]
        status: Line = [("bad", f"[{self._status}] ")] if self._status else []
        named = self.session.named
        lead: Line = [("muted", f"({clipped(visible(named.name), 16)}) ")] if named else []
        room = max(columns_now() // 5, 6)
        if venv := project.venv_name(self.session.shell.env):
            lead = [*lead, ("warn", f"({clipped(visible(venv), room)}) ")]
        branch = project.branch(self.session.shell.cwd)
        git: Line = [("code", f"{clipped(visible(branch), room)} ")] if branch else []
        return [*lead, ("path", f"{place} "), *git, *status, ("bad" if status else "ok", "❯ ")]


def is_unfinished(text: str) -> bool:
    """Whether more lines could complete the text. What is wrong already is finished, so it gets its error."""
    try:
        if is_text(text) and slash_command(text) is None:
            parse(Source(text, "<prompt>"))
    except StaticError as refusal:
        return refusal.diagnostics[0].unfinished
    return False
