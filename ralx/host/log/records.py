"""The records of the event log, format 1, that each event of a session gives."""

from collections.abc import Iterator

from ralx.host.cards import Card, Io, decode
from ralx.host.dispatch import Announced, Displayed, Entered, SessionEvent
from ralx_workers import Born, Data, Died, Dropped, Outcome, Queued, Ready, Retrying, Surfaced, Via


def records_of(event: SessionEvent) -> Iterator[tuple[str, dict[str, Data]]]:
    """The kind and the fields of each."""
    match event:
        case Displayed(surfaced, item, via):
            yield _shown(surfaced, item, via)
        case Entered(text):
            yield "turn", {"source": "user", "text": text}
        case Queued(info, needs):
            names: dict[str, Data] = {"worker": info.id, "label": info.label}
            yield "queued", {**names, "parent": info.parent, "needs": needs, "service": info.is_service}
        case Born(info) if info.attempt > 1:
            yield (
                "attempt",
                {"worker": info.id, "attempt": info.attempt, "pid": info.pid, **_on(info.machine)},
            )
        case Born(info):
            names = {"worker": info.id, "label": info.label, "pid": info.pid, "parent": info.parent}
            names |= _on(info.machine)
            yield "born", names if info.team is None else {**names, "par": info.team}
        case Ready(info):
            yield "ready", {"worker": info.id}
        case Retrying(info, outcome, pause):
            why = {"message": outcome.message, "pause": pause}
            yield "retrying", {"worker": info.id, **ending(outcome), "attempts": info.attempt, **why}
        case Died(info, outcome):
            yield "died", {"worker": info.id, **ending(outcome)}
        case Dropped(worker, why):
            yield "dropped", {"worker": worker, "why": why}
        case Announced(turn, values):
            more: dict[str, Data] = {"reply": turn.reply} if turn.reply else {}
            if turn.hint:
                more["hint"] = turn.hint
            if turn.is_retired:
                more["retired"] = True
            if turn.outcome is not None and turn.outcome.kind != "ok":
                more["stderr"] = turn.stderr_tail.decode(errors="replace")
                if turn.stdout_tail and not turn.stderr_tail.strip():
                    more["stdout"] = turn.stdout_tail.decode(errors="replace")
            opening = {"source": "boundary", "text": turn.notice, "worker": turn.worker}
            yield "turn", {**opening, "elapsed": turn.elapsed, **more}
            for surfaced in values:
                yield _shown(surfaced, decode(surfaced), "boundary")
            if turn.outcome is not None:
                names = {"worker": turn.worker, "label": turn.label}
                yield "done", {**names, **ending(turn.outcome), "notice": turn.notice}


def ending(outcome: Outcome) -> dict[str, Data]:
    fields: dict[str, Data] = {"outcome": outcome.kind, "status": outcome.status}
    if outcome.cause is not None:
        fields["cause"] = outcome.cause.message
    if outcome.attempts > 1:
        fields["attempts"] = outcome.attempts
    if outcome.is_skipped:
        fields["skipped"] = outcome.message.removeprefix("skipped: ")
    if outcome.is_lost:
        fields["lost"] = True
    return fields | _on(outcome.machine)


def _on(machine: str) -> dict[str, Data]:
    return {"machine": machine} if machine else {}


def _shown(surfaced: Surfaced, item: Card | Io, via: Via) -> tuple[str, dict[str, Data]]:
    kind = "io" if isinstance(item, Io) else "card"
    return kind, {"worker": surfaced.worker, "via": via, "value": surfaced.value}
