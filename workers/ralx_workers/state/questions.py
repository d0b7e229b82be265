"""What the host and workers may ask the ledger about a worker or a team. Host, no I/O."""

from functools import partial

from ralx_workers.events import Observed
from ralx_workers.options import Team
from ralx_workers.port import Refused
from ralx_workers.results import NewOutput, TeamNews, WorkerInfo
from ralx_workers.state.ledger import Ledger
from ralx_workers.state.record import Record
from ralx_workers.state.references import Holder
from ralx_workers.state.teams import Roster
from ralx_workers.state.waits import Question
from ralx_workers.wire.codec import Bytes


def look(ledger: Ledger, record: Record, asker: Holder) -> tuple[bytes, bytes, Bytes, list[int]]:
    """The answer to any `join` or `poll`: stdout, stderr, the value, and its handles, now the asker's."""
    ledger.needs.wake([record])
    if record.outcome is None:
        ledger.effects.catch_up(record)
    elif record.outcome.kind != "ok" and record.is_announced:
        record.is_observed = True
        ledger.effects.observe(Observed(record.id, asker.id if isinstance(asker, Record) else None))
    try:
        streams = record.written("stdout"), record.written("stderr")
    except MemoryError:
        raise Refused("ralx ran out of memory while it copied this worker's output") from None
    value, handles = (record.value, record.value_handles) if record.outcome else (b"", [])
    return *streams, value, ledger.references.retain(asker, handles)


def read_log(ledger: Ledger, record: Record, only_new: bool = False) -> bytes:
    ledger.effects.catch_up(record)
    text = record.logged(record.log_given if only_new else 0)
    if only_new and record.log:
        record.log_given = record.log.total
    return text


def new_output(ledger: Ledger, record: Record, offset: int | None) -> Question[NewOutput]:
    if offset is None:
        return Question(lambda: True, partial(_output_from, record, 0))
    ledger.needs.wake([record])
    if not record.has_news(offset):  # Otherwise reading on could push unsearched output out of the log.
        ledger.effects.catch_up(record)
    return Question(partial(record.has_news, offset), partial(_output_from, record, offset), (record, offset))


def _output_from(record: Record, offset: int) -> NewOutput:
    offset = max(offset, record.log_given)
    start, data = record.log.unbroken(offset) if record.log else (offset, b"")
    is_last = record.outcome is not None and not (record.log and record.log.total > start + len(data))
    return NewOutput(record.log_given, start, data, is_last, bool(record.input and record.input.open_line))


def take_output(record: Record, given: int, end: int) -> bool:
    if is_first := record.log_given == given <= end <= (record.log.total if record.log else 0):
        record.log_given = end
    return is_first


def send_input(ledger: Ledger, record: Record, data: bytes, closes: bool) -> None:
    label, has_ended = record.options.label, record.outcome is not None or record.cancelled
    if record.input is None:
        raise Refused(f"'{label}' has no input: spawn it with [input: `pipe] or [input: `terminal]")
    if data or not closes:
        if has_ended:
            how = "was cancelled" if record.cancelled else "has ended"
            raise Refused(f"'{label}' {how}, so it takes no more input")
        is_terminal = record.options.input == "terminal"
        record.input.add(data, label, is_terminal and ledger.effects.collects_lines(record))
    record.input.is_closed |= closes
    ledger.effects.feed(record)


def find_listed(ledger: Ledger, id: int) -> Record:
    """For a front end, which has no handles."""
    if record := ledger.unsettled.get(id) or ledger.history.get(id):
        return record
    raise Refused(f"worker {id} ended too long ago to be still known")


def readiness(ledger: Ledger, id: int) -> Question[WorkerInfo]:
    record = ledger.references.find(id).latest()
    ledger.needs.wake([record])
    return Question(record.is_decided, partial(ledger.info, record))


def team_news(ledger: Ledger, asker: Holder, team: Team, wants_room: bool) -> Question[TeamNews]:
    if (roster := ledger.teams.find(asker, team)) is None:
        raise Refused("that team has no members")
    return Question(partial(roster.has_news, wants_room), partial(_take_news, ledger, roster))


def _take_news(ledger: Ledger, roster: Roster) -> TeamNews:
    settled, roster.settled, roster.has_changed = roster.settled, [], False
    return TeamNews([*map(ledger.info, settled)], roster.running, roster.has_room)
