"""`ralx job list` and `sessions`, as tables or as JSON."""

import json
import os
from time import monotonic

from ralx.cli.job.page import Page
from ralx.cli.job.target import Target
from ralx.cli.job_table import job_listing, time_left
from ralx.cli.output import write_out
from ralx.host.named import known_jobs
from ralx.ui.job_states import ending_text
from ralx.ui.layout import Line, padded, visible, width
from ralx.ui.terminal import columns_now
from ralx_workers import Data, Refused, WorkerInfo
from ralx_workers.client.named_session import NotRunning
from ralx_workers.wire.session_folder import SessionFolder


def list_jobs(target: Target, as_json: bool, is_all: bool) -> int:
    jobs: list[WorkerInfo] = []
    if target.folder.exists() or target.max_workers:
        with target.attached() as session:
            jobs = known_jobs(session)
    now = monotonic()
    if as_json:
        return _print_json([_job_row(job, now) for job in jobs])
    way_to_all = "ralx job list --all" if os.isatty(1) and not is_all else None
    lines = job_listing(jobs, now, columns_now(1), way_to_all=way_to_all, shows_time_left=True)
    Page().paint(lines or [[("muted", f"no jobs in the session '{visible(target.folder.name)}'")]])
    return 0


def _job_row(job: WorkerInfo, now: float) -> Data:
    outcome, left = job.outcome, time_left(job, now)
    return {
        "id": job.id,
        "label": job.label,
        "state": _state(job),
        "status": outcome.status if outcome else None,
        "message": (outcome.message if outcome else job.waits_for) or None,
        "attempt": job.attempt,
        "service": job.is_service,
        "parent": job.parent,
        "pid": None if outcome else job.pid or None,
        "machine": (outcome.machine if outcome else job.machine) or None,
        "elapsed": round(max((job.ended if outcome else now) - job.born, 0), 3) if job.attempt else None,
        "time_left": None if left is None else round(left, 3),
    }


def _state(job: WorkerInfo) -> str:
    if job.outcome is not None:
        return ending_text(job.outcome).removesuffix(f" {job.outcome.status}")
    return "waiting" if job.waits_for else "running"


def list_sessions(as_json: bool) -> int:
    rows = [_session_row(Target(folder.name, None)) for folder in SessionFolder.all()]
    if as_json:
        return _print_json(rows)
    room = max(map(width, ["SESSION", *(visible(row["name"]) for row in rows)])) + 2
    lines: list[Line] = [[("muted", f"{'SESSION':{room}}STATE" if rows else "no sessions")]]
    for row in rows:
        counts = [f"{row[kind]} {kind}" for kind in ("running", "waiting") if row[kind]]
        state = row["message"] or ", ".join([*(counts or [row["state"]]), *["notices due"] * row["due"]])
        lines.append([("", padded(visible(row["name"]), room)), ("", visible(state))])
    Page().paint(lines)
    return 0


def _session_row(target: Target) -> Data:
    state, message, jobs = "running", None, []
    try:
        with target.attached(starts=False) as session:
            jobs = session.running()
    except NotRunning:
        pass
    except Refused as refusal:
        state, message = "unreachable", str(refusal)
    waiting = sum(bool(job.waits_for) for job in jobs)
    return {
        "name": target.folder.name,
        "state": state if jobs or message else "idle",
        "running": len(jobs) - waiting,
        "waiting": waiting,
        "due": target.folder.needs_attention(),
        "message": message,
    }


def _print_json(rows: list[Data]) -> int:
    """A row on each line. It is all ASCII, so no label can act on a terminal."""
    lines = ",\n".join(f"  {json.dumps(row)}" for row in rows).replace("\x7f", "\\u007f")
    write_out(f"[\n{lines}\n]\n".encode() if rows else b"[]\n")
    return 0
