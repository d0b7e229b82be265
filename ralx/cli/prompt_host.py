"""What the shell and `ralx agent` share as hosts with a prompt: their session, signals and way of leaving."""

import os
from collections.abc import Sequence

from ralx.cli.session_flags import SessionFlags
from ralx.cli.signals import ShellSignals
from ralx.host.bus import Bus
from ralx.host.dispatch import Observer
from ralx.host.log.files import OWN_LOG, new_log
from ralx.ui.console import Console
from ralx.ui.tabs import FINISHED_KEPT


class PromptHost:
    def __init__(
        self, flags: SessionFlags, console: Console, observers: Sequence[Observer], *, is_plain: bool = False
    ) -> None:
        """The session has a log even without `--events`."""
        if flags.events is not None:
            os.environ[OWN_LOG] = os.path.abspath(flags.events)
        else:
            try:
                flags = flags._replace(events=new_log())
            except OSError as error:
                console.warn(f"this session will not be logged: {error.filename}: {error.strerror}")
        self.flags, self.console, self.bus = flags, console, Bus()
        self.was_typed = os.isatty(0)
        is_plain |= os.environ.get("RAL_INTERACTIVE_MODE") == "minimal"
        self.can_edit = console.can_draw and self.was_typed and not is_plain
        if self.can_edit:  # Only an editor has tabs.
            observers = [*observers, self.bus.observe]
        self.session = flags.open(console, observers, history=FINISHED_KEPT, sees_all=self.can_edit)
        self.signals = ShellSignals()
        self.has_warned = False

    def fit_console(self) -> None:
        """Call it once the session is final, since an rc file may name another."""
        if self.session.named is not None:
            self.console.insist_on_notices()
            self.console.give_way(self.session.named.answer_delay)

    def may_abandon(self, unfinished: str, way_to_wait: str) -> bool:
        """Whether to leave. The first attempt with something `unfinished` is only answered with a warning."""
        if not unfinished or self.has_warned:
            return True
        self.has_warned = True
        is_typed = os.isatty(0)  # A pipe cannot be asked again.
        advice = "leave again to cancel" if is_typed else f"cancelling; {way_to_wait}"
        self.console.warn(f"{unfinished}: {advice}")
        return not is_typed

    def exit_status(self, status: int) -> int:
        return status if self.signals.leaving.cause is None else self.signals.leaving.cause.status
