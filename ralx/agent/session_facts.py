"""What a model must still know of its session after a summary. It is read from the session itself."""

from collections.abc import Sequence
from time import monotonic

from ralx.checker.printing import show_scheme
from ralx.host.notices import ending
from ralx.host.session import HostSession
from ralx.runtime.values import HandleValue, describe
from ralx.ui.job_states import state_text
from ralx_workers import Refused, WorkerInfo, one_line, show_duration

_LONGEST_TYPE = 120
_LONGEST_STATE = 200


def session_facts(session: HostSession, room: int) -> str:
    """Each of its two lists takes about `room` characters at most, and counts what it leaves out."""
    port = session.port(lambda _: None)
    names: dict[int, str] = {}
    handles, others = [], []
    for name, (scheme, value) in reversed(session.bindings.own().items()):
        kind = describe(value) if scheme is None else one_line(show_scheme(scheme), _LONGEST_TYPE)
        if isinstance(value, HandleValue):
            names[value.worker.id] = f"${name}"
            try:
                state = _state(port.info(value.worker))
            except Refused:
                state = "no longer known"
            handles.append(f"${name}: {kind}, the handle of job {value.worker.id} ({state})")
        else:
            others.append(f"${name}: {kind}")
    # The items of a `par` go last, so that they push out no job.
    workers = sorted(session.running(), key=lambda worker: (worker.team is not None, worker.id))
    jobs = [_job(worker, names.get(worker.id)) for worker in workers]
    return "\n".join(
        [
            f"The directory is {session.shell.cwd!r}.",
            *_listed("Jobs that have not ended, so do not start them again", jobs, room),
            *_listed("Bindings, which you can still use", handles + others, room),
        ]
    )


def _job(worker: WorkerInfo, name: str | None) -> str:
    kind = "agent" if worker.has_boundary else "service" if worker.is_service else "job"
    parts = [_state(worker), f"{show_duration(max(1, round(monotonic() - worker.born)))} old"]
    parts += [f"handle {name}"] if name else []
    parts += [f"started by {worker.parent}"] if worker.parent else []
    parts += [] if worker.is_own else ["not yours"]
    return f"{kind} {worker.id} '{worker.label}': {', '.join(parts)}"


def _state(worker: WorkerInfo) -> str:
    text = ending(worker.outcome, worker.ceiling) if worker.outcome else state_text(worker) or "running"
    return one_line(text, _LONGEST_STATE)


def _listed(heading: str, rows: Sequence[str], room: int) -> list[str]:
    lines = [f"{heading}:" if rows else f"{heading.partition(',')[0]}: none."]
    for shown, row in enumerate(rows):
        if (room := room - len(row)) < 0:
            return [*lines, f"- and {len(rows) - shown} more"]
        lines.append(f"- {row}")
    return lines
