"""The full prompt: a line editor under the tabs, which steps aside for whatever arrives while it waits."""

import asyncio
import os
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, Protocol

from prompt_toolkit import PromptSession
from prompt_toolkit.filters import (
    Condition,
    has_completions,
    has_focus,
    is_done,
    vi_insert_mode,
    vi_navigation_mode,
)
from prompt_toolkit.formatted_text import ANSI, StyleAndTextTuples
from prompt_toolkit.input.vt100 import Vt100Input
from prompt_toolkit.key_binding import KeyBindings, KeyPress, KeyPressEvent
from prompt_toolkit.keys import Keys
from prompt_toolkit.layout import ConditionalContainer, FormattedTextControl, HSplit, Layout, Window
from prompt_toolkit.output import ColorDepth
from prompt_toolkit.output.vt100 import Vt100_Output
from prompt_toolkit.styles import Style

from ralx.host.bus import Bus
from ralx.host.session import HostSession
from ralx.runtime.process.streams import ready
from ralx.ui import strip
from ralx.ui.console import Console
from ralx.ui.editing.completion import complete
from ralx.ui.editing.programs import ProgramCompleter
from ralx.ui.layout import Line
from ralx.ui.reflow import follow_rewrapping
from ralx.ui.tabs import Tabs
from ralx_workers import Cancellation, Cancelled, Cause, Refused

_FRAME = 0.05
"""The least time between two redraws for workers' output."""
_TICK = 1.0
_PAR_TICK = 0.25
_ESCAPE_WAIT = 0.05
_CHORD_WAIT = 1.0
_KEYS_AT_ONCE = 4096

_STYLE = {
    "ralx-path": "ansicyan",
    "ralx-code": "ansimagenta",
    "ralx-ok": "ansigreen",
    "ralx-warn": "ansiyellow",
    "ralx-bad": "bold ansired",
    "ralx-muted": "ansibrightblack",
    "ralx-strong": "bold",
    "ralx-found": "reverse",
    **{f"ralx-hue{number}": hue for number, hue in enumerate(strip.HUES)},
}


class Activity(Protocol):
    """Turns that another thread runs while the prompt stays up. That thread calls for the boundaries too."""

    def is_busy(self) -> bool: ...

    def interrupt(self) -> None: ...

    def lines(self) -> list[Line]:
        """What stands above the tabs. It is drawn again whenever the console has something to release."""


class Editor:
    def __init__(
        self,
        console: Console,
        session: HostSession,
        bus: Bus,
        tabs: Tabs,
        is_unfinished: Callable[[str], bool],
        *,
        style: Mapping[str, str],
        bell: bool = False,
        activity: Activity | None = None,
        **editing: Any,
    ) -> None:
        """`editing` is for prompt_toolkit's `PromptSession`: a lexer, a completer, a history."""
        self._console = console
        self._session = session
        self._bus = bus
        self._tabs = tabs
        self._is_unfinished = is_unfinished
        self._activity = activity
        self._active: list[Line] = []
        self._tick: asyncio.TimerHandle | None = None
        output = _Output.from_pty(sys.stderr, os.environ.get("TERM"), ColorDepth.from_env(), bell)
        # The answer to a question about the cursor could reach the next command as its input.
        output.enable_cpr = False
        self._prompt: PromptSession[str] = PromptSession(
            multiline=True,
            prompt_continuation=_continuation,
            complete_while_typing=False,
            key_bindings=self._keys(editing.get("completer")),
            style=Style.from_dict({**_STYLE, **style}),
            input=_Keyboard(sys.stdin),
            output=output,
            **editing,
        )
        self._app = app = self._prompt.app
        above = Window(FormattedTextControl(self._tab_text), dont_extend_height=True)
        is_wanted = Condition(lambda: bool(tabs.opened or tabs.showing() or self._active)) & ~is_done
        app.layout = Layout(
            HSplit([ConditionalContainer(above, is_wanted), app.layout.container]), app.layout.current_window
        )
        app.terminal_size_polling_interval = None
        app.ttimeoutlen = _ESCAPE_WAIT
        app.before_render += self._catch_up
        app.after_render += self._set_timers
        # An activity writes above the prompt all the time, which the alternate screen would hide.
        follow_rewrapping(app, is_tall=lambda: tabs.opened is not None and activity is None)

    def read(self, prompt: Line | str, scope: Cancellation) -> str | None:
        """One entry, or None at the end of input. Raises `Cancelled` on Ctrl-C, and with `scope`.

        A prompt that is a string may have colours of its own.
        """
        self._prompt.message = ANSI(prompt) if isinstance(prompt, str) else _fragments(prompt)
        self._tabs.hear(self._bus.take())
        try:
            with self._console.holding():
                return self._prompt.prompt(
                    pre_run=lambda: self._listen(scope), handle_sigint=False, set_exception_handler=False
                )
        except KeyboardInterrupt:
            raise Cancelled(Cause.INTERRUPTED) from None
        except EOFError:
            return None

    def _listen(self, scope: Cancellation) -> None:
        """Add our descriptors to the editor's one wait. Its loop is new for each entry."""
        loop = asyncio.get_running_loop()
        loop.set_exception_handler(lambda _, fault: self._abandon(fault.get("exception")))
        loop.add_reader(scope.fileno(), lambda: self._abandon(Cancelled(scope.cause or Cause.INTERRUPTED)))
        if self._activity is None:
            self._on(self._session.fileno(), self._boundary, rest=0)
        self._on(self._console.fileno(), lambda: self._above(self._console.release), rest=_FRAME)
        self._on(self._bus.fileno(), lambda: self._tabs.hear(self._bus.take()), rest=_FRAME)

    def _on(self, fd: int, act: Callable[[], None], *, rest: float) -> None:
        """Act and redraw when `fd` is readable, and then leave it alone for `rest`."""
        loop = asyncio.get_running_loop()

        def woken() -> None:
            loop.remove_reader(fd)
            if self._app.is_running and not self._app.is_done:
                act()
                self._app.invalidate()
                loop.call_later(rest, loop.add_reader, fd, woken)

        loop.add_reader(fd, woken)

    def _is_busy(self) -> bool:
        return self._activity is not None and self._activity.is_busy()

    def _catch_up(self, _: object) -> None:
        """Whatever asks for a frame, it shows the activity no further on than the output above it."""
        if self._activity is not None:
            with self._console.released(self._app.renderer.erase):
                self._active = self._activity.lines()

    def _boundary(self) -> None:
        self._above(self._session.boundary)
        self._tabs.hear(self._bus.take())

    def _above(self, write: Callable[[], object]) -> None:
        """The terminal stays raw, so that a key pressed meanwhile is neither echoed nor lost."""
        self._app.renderer.erase()
        write()

    def _abandon(self, reason: BaseException | None) -> None:
        if reason is not None and self._app.is_running and not self._app.is_done:
            self._app.exit(exception=reason)

    def _set_timers(self, _: object) -> None:
        # Escape also begins Alt chords, so it waits to see what follows: briefly, if it has a tab to close.
        self._app.timeoutlen = _ESCAPE_WAIT if self._tabs.opened else _CHORD_WAIT
        if self._tick is not None:
            self._tick.cancel()
        if self._bus.pars:
            self._tick = asyncio.get_running_loop().call_later(_PAR_TICK, self._app.invalidate)
        elif showing := self._tabs.showing() or list(filter(None, [self._tabs.opened])):
            wait = _TICK - showing[0].elapsed(self._tabs.clock()) % _TICK if not showing[0].outcome else _TICK
            self._tick = asyncio.get_running_loop().call_later(wait, self._app.invalidate)

    def _tab_text(self) -> StyleAndTextTuples:
        rows, columns = self._app.output.get_size()
        text: StyleAndTextTuples = []
        with suppress(Refused):  # The session has warned that its server is gone.
            self._tabs.update_waits(self._session.running)
        tabs = strip.tab_lines(self._tabs, columns, rows - len(self._active), self._bus.pars.lasting())
        for line in [*self._active, *tabs]:
            text += [*_fragments(line), ("", "\n")]
        return text[:-1]

    def _keys(self, completer: object) -> KeyBindings:
        keys, tabs = KeyBindings(), self._tabs
        is_editing = has_focus("DEFAULT_BUFFER")
        is_open = Condition(lambda: tabs.opened is not None) & is_editing
        is_blank = Condition(lambda: not self._prompt.default_buffer.text)

        @keys.add("enter", filter=is_editing)
        def _enter(event: KeyPressEvent) -> None:
            buffer = event.current_buffer
            if buffer.complete_state and buffer.complete_state.current_completion:
                buffer.complete_state = None
            elif self._is_unfinished(buffer.text):
                buffer.insert_text("\n")
            else:
                tabs.open(None)
                buffer.validate_and_handle()

        @keys.add("escape", "enter", filter=is_editing & ~vi_insert_mode)
        def _new_line(event: KeyPressEvent) -> None:
            event.current_buffer.insert_text("\n")

        @keys.add("tab", filter=is_editing & ~has_completions & ~vi_navigation_mode)
        def _complete(event: KeyPressEvent) -> None:
            (completer.start if isinstance(completer, ProgramCompleter) else complete)(event.current_buffer)

        if isinstance(completer, ProgramCompleter):

            @keys.add("<any>", filter=is_editing & Condition(completer.is_asking), eager=True)
            def _type_ahead(event: KeyPressEvent) -> None:
                """Finish the Tab that came before this key, and then handle the key as usual."""
                if event.key_sequence[0].key != Keys.Tab:
                    completer.stop_waiting(event.current_buffer)
                    event.key_processor.feed_multiple(event.key_sequence, first=True)

        @keys.add("c-t", filter=is_editing)
        def _next_tab(_: KeyPressEvent) -> None:
            tabs.open_next()

        @keys.add("escape", filter=is_open)
        @keys.add("c-c", filter=is_open)
        @keys.add("c-d", filter=is_open & is_blank)
        def _close_tab(_: KeyPressEvent) -> None:
            tabs.open(None)

        @keys.add("c-c", filter=is_editing & ~is_open & Condition(self._is_busy))
        def _interrupt(_: KeyPressEvent) -> None:
            assert self._activity is not None
            self._activity.interrupt()

        @keys.add("pageup", filter=is_open)
        @keys.add("pagedown", filter=is_open)
        def scroll(event: KeyPressEvent) -> None:
            rows, columns = event.app.output.get_size()
            strip.scroll(tabs, -1 if event.key_sequence[0].key == "pageup" else 1, columns, rows)

        @keys.add("end", filter=is_open & Condition(lambda: tabs.bottom is not None))
        def _follow(_: KeyPressEvent) -> None:
            tabs.bottom = None

        @keys.add("c-f", filter=is_open)
        def _start_search(_: KeyPressEvent) -> None:
            tabs.search("")

        @keys.add("<any>", filter=is_open & Condition(lambda: tabs.query is not None), eager=True)
        def _search(event: KeyPressEvent) -> None:
            """It takes every key, so that none changes or runs the entry."""
            key, query = event.key_sequence[0].key, tabs.query or ""
            if key in (Keys.Escape, Keys.ControlC, Keys.ControlG):
                tabs.search(None)
            elif key in (Keys.Enter, Keys.Up, Keys.ControlF, Keys.Down):
                tabs.next_match(is_older=key != Keys.Down)
            elif key in (Keys.PageUp, Keys.PageDown):
                scroll(event)
            elif key in (Keys.Backspace, Keys.ControlU):
                tabs.search(query[:-1] if key == Keys.Backspace else "")
            elif key == Keys.BracketedPaste or not isinstance(key, Keys):
                tabs.search(query + "".join(filter(str.isprintable, event.data)))

        @keys.add("c-z")
        def _stay(_: KeyPressEvent) -> None:
            """The default would type a control character."""

        return keys


class _Output(Vt100_Output):
    def erase_down(self) -> None:
        """From the second column: tmux takes an erasure from the corner for `clear`, and saves the screen."""
        self.write_raw("\x1b[K\x1b[C\x1b[J\b")


class _Keyboard(Vt100Input):
    """Reads no further than Enter, since what was typed after an entry may be meant for its command."""

    def read_keys(self) -> list[KeyPress]:
        for _ in range(_KEYS_AT_ONCE):
            if not ready(self.fileno(), timeout=0) or self.closed:
                break
            self.vt100_parser.feed(self.stdin_reader.read(1))
            if self._buffer and self._buffer[-1].data in ("\r", "\n"):
                break
        keys, self._buffer = self._buffer, []
        return keys


def _continuation(width: int, _line: int, wraps: int) -> StyleAndTextTuples:
    """A line that merely wraps has no margin, which would be copied with it."""
    return [] if wraps else [("class:ralx-muted", "· ".rjust(width)[:width])]


def _fragments(line: Line) -> StyleAndTextTuples:
    return [(f"class:ralx-{role}", text) for role, text in line]
