"""Reading an event log back: its records, and from them what its sessions showed."""

import json
from collections.abc import Callable, Iterable, Iterator
from typing import BinaryIO, NamedTuple, TypeAlias

from ralx.host.cards import Card, Io, decode, text_card
from ralx.host.dispatch import Entered
from ralx.host.display import BoundaryTurn
from ralx.host.log.type_hints import restored
from ralx.host.log.writer import FORMAT
from ralx_workers import Cause, Data, Outcome, Surfaced

_LONGEST_OPENING = 2**16
_LAST_TIME = 2**37
"""A later time than this cannot be printed as a date."""


class Unreadable(Exception):
    """Why a file cannot be replayed, in words that follow its name."""


class Opened(NamedTuple):
    time: float


class Spawned(NamedTuple):
    """A job has its handle, or a worker's first attempt has begun."""

    worker: int
    label: str
    parent: int | None
    is_born: bool
    is_service: bool = False
    par: int | None = None


class Moved(NamedTuple):
    worker: int
    kind: str
    """`attempt`, `ready` or `retrying`."""


class Settled(NamedTuple):
    worker: int
    outcome: Outcome


class Unshown(NamedTuple):
    worker: int | None
    why: str


class _Delivered(NamedTuple):
    item: Card | Io


class _Done(NamedTuple):
    outcome: Outcome


Shown: TypeAlias = Opened | Entered | BoundaryTurn | Card | Io | Unshown
ParsedLine: TypeAlias = Shown | Spawned | Moved | Settled | _Delivered | _Done


def records(file: BinaryIO, damaged: Callable[[int], None]) -> Iterator[tuple[float, ParsedLine]]:
    """Each known record with its time. `damaged` is called with the number of each skipped line."""
    number, is_log, script = 0, False, None
    while data := file.readline(-1 if is_log else _LONGEST_OPENING):
        number += 1
        if not (line := data.decode("utf-8-sig", "replace").strip()):
            continue
        try:
            fields = json.loads(line)
            time, record = fields["time"], _record(fields["kind"], fields)
            if not 0 <= time < _LAST_TIME:
                raise ValueError(time)
        except (ArithmeticError, ValueError, TypeError, LookupError, AttributeError, RecursionError):
            if not is_log and not line.startswith('{"seq":'):
                raise Unreadable(f"is not a ralx event log: line {number} is no record of one") from None
            damaged(number)
        else:
            # A CI job's scripts share one session, and take turns in its log.
            if isinstance(name := fields.get("script"), str):
                if isinstance(record, Spawned):
                    record = record._replace(label=f"{name}: {record.label}")
                elif name != script and isinstance(record, (Entered, BoundaryTurn, Card, Unshown)):
                    script = name
                    yield time, text_card([("path", f"── {name}")])
            if record is not None:
                yield time, record
        is_log = True
    if not is_log:
        raise Unreadable("is empty")


def shown(log: Iterable[tuple[float, ParsedLine]]) -> Iterator[Shown]:
    """What the sessions showed, with each boundary turn put together again."""
    turn: BoundaryTurn | None = None
    items: list[Card | Io] = []
    for _, record in log:
        match record:
            case Spawned() | Moved() | Settled():
                pass
            case _Delivered(item) if turn is not None:
                items.append(item)
            case _Delivered(item):
                yield item
            case _:
                if turn is not None:
                    yield turn._replace(outcome=record.outcome) if isinstance(record, _Done) else turn
                turn = None
                if isinstance(record, BoundaryTurn):
                    turn = record._replace(items=(items := []))
                elif not isinstance(record, _Done):
                    yield record
    if turn is not None:
        yield turn


def _record(kind: str, fields: dict[str, Data]) -> ParsedLine | None:
    """None for a kind that this release does not know. A malformed record raises."""
    match kind, fields:
        case "session", {"format": int(version)}:
            if version > FORMAT:
                raise Unreadable(f"is in format {version}, and this ralx reads format {FORMAT}: upgrade ralx")
            return Opened(fields["time"])
        case "turn", {"source": "boundary", "text": str(text)}:
            elapsed = float(fields.get("elapsed", 0))
            if not 0 <= elapsed < _LAST_TIME:
                raise ValueError(elapsed)
            stderr, stdout = (fields.get(name, "").encode(errors="replace") for name in ("stderr", "stdout"))
            reply, is_retired = str(fields.get("reply", "")), bool(fields.get("retired"))
            return BoundaryTurn(
                text, fields.get("worker"), "", None, [], elapsed, stderr, reply, stdout, is_retired
            )._replace(hint=str(fields.get("hint", "")))
        case "turn", {"text": str(text)}:
            return Entered(text)
        case "queued" | "born", {
            "worker": int(worker),
            "label": str(label),
            "parent": int() | None as parent,
        }:
            par = int(fields["par"]) if "par" in fields else None
            return Spawned(worker, label, parent, kind == "born", bool(fields.get("service")), par)
        case "attempt" | "ready" | "retrying", {"worker": int(worker)}:
            return Moved(worker, kind)
        case "died", {"worker": int(worker)}:
            return Settled(worker, _outcome(fields))
        case "done", _:
            return _Done(_outcome(fields))
        case "card" | "io", {"value": document}:
            value = restored(document, fields.get("shapes", {}))
            item = decode(Surfaced(worker=fields.get("worker"), value=value, io=kind == "io"))
            return _Delivered(item) if fields.get("via") == "boundary" else item
        case "dropped", {"worker": int() | None as owner, "why": str(why)}:
            return Unshown(owner, why)
        case "session" | "turn" | "born" | "died" | "card" | "io" | "dropped", _:
            raise ValueError(kind)
        case "queued" | "attempt" | "ready" | "retrying", _:
            raise ValueError(kind)
    return None


def _outcome(fields: dict[str, Data]) -> Outcome:
    if not isinstance(status := fields["status"], int):
        raise TypeError(status)
    cause = next((cause for cause in Cause if cause.message == fields.get("cause")), None)
    attempts, is_skipped = int(fields.get("attempts", 1)), "skipped" in fields
    outcome = Outcome(fields["outcome"], status, cause=cause, stopped=cause, attempts=attempts)
    return outcome._replace(is_skipped=is_skipped, is_lost="lost" in fields)
