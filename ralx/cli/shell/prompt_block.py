"""Runs the rc file's prompt block."""

from ralx.cli.signals import Interruptible
from ralx.host.session import HostSession, Result, Stdio
from ralx.runtime.process.streams import CaptureSink, without_terminator
from ralx.runtime.values import Value
from ralx.runtime.values.text import to_text
from ralx.ui.terminal import Terminal
from ralx_workers import Cancelled, Cause

_PROMPT_SECONDS = 2.0


class PromptBlock:
    """A failure is reported once for as long as it repeats."""

    def __init__(
        self, session: HostSession, terminal: Terminal, interruptible: Interruptible, block: Value
    ) -> None:
        self._interruptible = interruptible
        self._session = session
        self._terminal = terminal
        self._block = block
        self._reported: str | None = None

    def __call__(self) -> str | None:
        output = CaptureSink()
        with self._interruptible() as outer, outer.with_timeout(_PROMPT_SECONDS) as scope:
            result = self._session.run_hook(self._block, Stdio(None, output, CaptureSink()), scope)
            try:
                text = to_text(result.value, scope)
            except Cancelled as stop:
                result = Result.cancelled(stop.cause)
        if (failure := result.failure) is not None:
            if failure.message != self._reported:
                self._reported = failure.message
                late = (
                    f"ran for more than {_PROMPT_SECONDS:g} s" if scope.cause is Cause.TIMED_OUT else "failed"
                )
                self._terminal.warn(f"the rc file's prompt {late}, so the default one is used")
                self._terminal.diagnose(failure.diagnostics())
            return None
        self._reported = None
        if result.exited:
            return None
        if result.value is None:
            return without_terminator(bytes(output.data)).decode(errors="replace")
        return text
