"""The table of `/jobs` and `ralx job list`: the jobs that have finished, then those that run or wait."""

from collections.abc import Sequence
from contextlib import suppress

from ralx.ui.job_states import attempts_text, ending_text, place_text, state_text
from ralx.ui.layout import Line, clipped, elapsed_text, outcome_role, padded, visible, width
from ralx_workers import WorkerInfo, system

FINISHED_SHOWN = 10
_HEADINGS = ["ID", "LABEL", "STATE", "AGE", "LEFT", "CPU", "MEM"]
_LABEL, _STATE, _AGE, _LEFT = 1, 2, 3, 4
_SHORTEST = 8


def latest(finished: Sequence[WorkerInfo]) -> list[WorkerInfo]:
    """The last to end. The failed items of a `par` are counted apart, so that they push out no job."""
    by_end = sorted(finished, key=lambda worker: worker.ended)
    jobs = [worker for worker in by_end if worker.team is None]
    items = [worker for worker in by_end if worker.team is not None]
    return sorted([*jobs[-FINISHED_SHOWN:], *items[-FINISHED_SHOWN:]], key=lambda worker: worker.id)


def job_listing(
    workers: Sequence[WorkerInfo], now: float, columns: int, *, way_to_all: str | None, shows_time_left: bool
) -> list[Line]:
    """Given `way_to_all`, the command that shows them, older jobs are only counted."""
    finished = [worker for worker in workers if worker.outcome]
    shown = [*(latest(finished) if way_to_all else finished), *(w for w in workers if not w.outcome)]
    lines = job_table(shown, now, columns, shows_time_left=shows_time_left) if shown else []
    if hidden := len(workers) - len(shown):
        lines.append([("muted", f"and {hidden} older: {way_to_all}")])
    return lines


def time_left(worker: WorkerInfo, now: float) -> float | None:
    """Seconds until it would be stopped. The clock of a job that waits has not started."""
    if worker.outcome is not None:
        return None
    return worker.ceiling if worker.deadline is None else max(worker.deadline - now, 0)


def job_table(
    workers: Sequence[WorkerInfo], now: float, columns: int, *, shows_time_left: bool = False
) -> list[Line]:
    """In a narrow window the label and the state are shortened, and then the CPU and memory go."""
    rows = [_HEADINGS, *(_row(worker, now) for worker in workers)]
    if not shows_time_left:
        rows = [row[:_LEFT] + row[_LEFT + 1 :] for row in rows]
    widths = [max(map(width, column)) for column in zip(*rows, strict=True)]
    gap = " " * (2 if sum(widths) + 2 * (len(widths) - 1) <= columns else 1)

    def excess() -> int:
        return sum(widths) + len(gap) * (len(widths) - 1) - columns

    spare = (
        widths[_LABEL] - min(widths[_LABEL], _SHORTEST) + widths[_STATE] - min(widths[_STATE], 3 * _SHORTEST)
    )
    if excess() > spare:
        del widths[-2:]
    while excess() > 0 and max(widths[_LABEL], widths[_STATE]) > _SHORTEST:
        is_label_cut = widths[_LABEL] > max(widths[_STATE] // 2, _SHORTEST)
        widths[_LABEL if is_label_cut else _STATE] -= 1
    lines: list[Line] = []
    for row, worker in zip(rows, [None, *workers], strict=True):
        line: Line = []
        for at, (cell, room) in enumerate(zip(row, widths, strict=False)):
            role = "muted" if worker is None else _role(worker) if at == _STATE else ""
            line.append((role, (gap if at else "") + padded(clipped(cell, room), room, to_right=at >= _AGE)))
        lines.append(line)
    return lines


def _role(worker: WorkerInfo) -> str:
    return outcome_role(worker.outcome) if worker.outcome else ""


def _row(worker: WorkerInfo, now: float) -> list[str]:
    names = [str(worker.id), visible(worker.label).expandtabs(1)]
    if (outcome := worker.outcome) is not None:
        state = (
            visible(outcome.message) if outcome.is_skipped else ending_text(outcome) + attempts_text(outcome)
        )
        state += place_text(outcome.machine)
        took = elapsed_text(worker.ended - worker.born) if worker.attempt else ""
        return [*names, state.expandtabs(1), took, "", "", ""]
    state = state_text(worker).expandtabs(1)
    state = f"running, {state}" if state.startswith("attempt") else state or "running"
    state += "" if worker.waits_for else place_text(worker.machine)
    left = time_left(worker, now)
    times = [elapsed_text(now - worker.born), "" if left is None else elapsed_text(left)]
    return [*names, state, *times, *(_usage(worker.pid) if worker.pid and not worker.machine else ("", ""))]


def _usage(root: int) -> tuple[str, str]:
    """CPU time and PSS, over a worker and its commands."""
    import psutil

    cpu, memory = 0.0, 0
    for pid in system.walk_trees([root]):
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            times = process.cpu_times()
            cpu += times.user + times.system + times.children_user + times.children_system
            memory += process.memory_full_info().pss
    size = f"{memory / 2**30:.1f}G" if memory >= 2**30 else f"{memory / 2**20:.0f}M"
    return elapsed_text(cpu, precise=True), size
