"""`ralx agent -p` runs one prompt until no work is left. Only the answer goes to stdout."""

import json
import os
from typing import NamedTuple

from ralx.agent.config import AgentConfig
from ralx.agent.conversation import ContextFull, ModelError
from ralx.agent.loop import Agent, OutOfSteps
from ralx.agent.usage import Meter
from ralx.cli.agent.display import AgentDisplay, as_text
from ralx.cli.agent.setup import host_agent
from ralx.cli.messages import cut_short, still_running
from ralx.cli.process import owning_children
from ralx.cli.session_flags import SessionFlags
from ralx.cli.signals import cancel_on_signals
from ralx.cli.stalled_readers import discard_for_stalled_readers
from ralx_workers import Cancellation, Cancelled, Cause
from ralx_workers.system import write_fully


class _Ending(NamedTuple):
    stop: str
    status: int
    error: str | None = None


def run_headless(
    flags: SessionFlags, config: AgentConfig, prompt: str, as_json: bool, timeout: float | None
) -> int:
    """The process's exit status."""
    display, meter, scope = AgentDisplay(verbose=flags.verbose, is_headless=True), Meter(), Cancellation()
    session = flags.open(display, [meter.observe])
    with owning_children(session):
        cancel_on_signals(scope)
        agent, _ = host_agent(flags, config, session, display, meter)
        with scope.with_timeout(timeout) as timed:
            discard_for_stalled_readers(timed)
            if session.named is not None:
                session.boundary()  # Notices from before go with the prompt, and cost no further exchange.
            ending = _finish(agent, prompt, timed)
        abandoned = [worker.label for worker in cut_short(session)]
        if ending.error is not None:
            running = still_running(session)
            display.warn(f"{ending.error}; cancelling {running}" if running else ending.error)
        elif not agent.answer:
            display.warn("the model finished without a word")
    if as_json:
        output = json.dumps(_report(agent, meter, ending, abandoned))
    else:
        output = as_text(agent.answer) if os.isatty(1) else agent.answer
    try:
        write_fully(1, output.encode(errors="backslashreplace") + b"\n" * (output[-1:] not in ("", "\n")))
    except BrokenPipeError:
        return ending.status or Cause.READER_GONE.status
    except OSError as error:
        display.warn(f"cannot write the answer: {error.strerror}")
        return ending.status or 1
    return ending.status


def _finish(agent: Agent, prompt: str, scope: Cancellation) -> _Ending:
    try:
        agent.finish(prompt, scope)
    except OutOfSteps as limit:
        return _Ending("max-steps", 3, f"{limit} (--max-steps)")
    except ContextFull as error:
        return _Ending("context-full", 4, f"{error}; split the task, or use a model with a larger context")
    except ModelError as error:
        return _Ending("model-error", 1, str(error))
    except Cancelled as stop:
        if stop.cause is Cause.TIMED_OUT:
            return _Ending("timeout", stop.cause.status, "stopped at the limit on time (--timeout)")
        return _Ending("signal", stop.cause.status, stop.cause.message)
    return _Ending("finished", 0)


def _report(agent: Agent, meter: Meter, ending: _Ending, abandoned: list[str]) -> dict[str, object]:
    own = meter.conversation.plus(meter.summaries)
    return {
        "result": agent.answer,
        **ending._asdict(),
        "abandoned": abandoned,
        "steps": agent.steps,
        "input_tokens": own.input_tokens,
        "output_tokens": own.output_tokens,
        "usage": {name: usage._asdict() for name, usage in meter.parts().items()},
    }
