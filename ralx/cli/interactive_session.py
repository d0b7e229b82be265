"""Opens the session of a host with a prompt: the shell, or `ralx agent`."""

import os
from collections.abc import Sequence

from ralx.cli.session_flags import SessionFlags
from ralx.host.bus import Bus
from ralx.host.dispatch import Observer
from ralx.host.log.files import OWN_LOG, new_log
from ralx.host.session import HostSession
from ralx.ui.console import Console
from ralx.ui.tabs import FINISHED_KEPT


def open_interactive(
    flags: SessionFlags, console: Console, observers: Sequence[Observer], bus: Bus | None
) -> HostSession:
    """It has a log even without `--events`. Give it a `bus` if there will be tabs."""
    if flags.events is not None:
        os.environ[OWN_LOG] = os.path.abspath(flags.events)
    else:
        try:
            flags = flags._replace(events=new_log())
        except OSError as error:
            console.warn(f"this session will not be logged: {error.filename}: {error.strerror}")
    observers = observers if bus is None else [*observers, bus.observe]
    return flags.open(console, observers, history=FINISHED_KEPT, sees_all=bus is not None)


def fit_to_session(console: Console, session: HostSession) -> None:
    if session.named is not None:
        console.insist_on_notices()
        console.give_way(session.named.answer_delay)


def is_editor_wanted(console: Console) -> bool:
    return console.can_draw and os.isatty(0) and os.environ.get("RAL_INTERACTIVE_MODE") != "minimal"
