"""Putting a journal's rows back into a new ledger (D19). Server, no I/O."""

from typing import Any, NamedTuple

from ralx_workers.options import SpawnOptions
from ralx_workers.port import Refused
from ralx_workers.results import Delivery, WorkerInfo
from ralx_workers.state import outcome as outcomes
from ralx_workers.state.buffers import overflow
from ralx_workers.state.entries import Entry, Sender
from ralx_workers.state.journal import Journal
from ralx_workers.state.ledger import Ledger
from ralx_workers.state.record import Record, SpawnRequest
from ralx_workers.wire import journal_rows as rows
from ralx_workers.wire.codec import Malformed, decode_record
from ralx_workers.wire.frames import EncodedValue

_LOST = outcomes.lost("its session's server died")


class Contents(NamedTuple):
    numbers: dict[rows.Key, int]
    jobs: dict[int, rows.SavedJob]
    values: dict[int, dict[int, rows.SavedValues]]
    deliveries: dict[int, rows.SavedDelivery]
    begun: set[int]


def read_rows(saved: dict[rows.Key, bytes]) -> Contents:
    """Raises `Malformed` unless `recover` can take them."""
    found = Contents({}, {}, {}, {}, set())
    for key, body in sorted(saved.items()):
        kind, number, part = key
        if key in (rows.LAST_ID, rows.MAX_WORKERS) and body.isdigit() and len(body) < 19:
            found.numbers[key] = int(body)
        elif not 0 < number < 10**18:
            raise Malformed(f"a row of the kind {kind!a} makes no sense")
        elif kind == rows.JOB:
            found.jobs[number] = _record(rows.SavedJob, body)
        elif kind == rows.VALUES:
            found.values.setdefault(number, {})[part] = _record(rows.SavedValues, body)
        elif kind == rows.DELIVERY:
            found.deliveries[number] = _record(rows.SavedDelivery, body)
            rows.check_times(found.deliveries[number].delivery.elapsed)
        elif kind == rows.BEGUN:
            found.begun.add(number)
        else:
            raise Malformed(f"a row is of the unknown kind {kind!a}")
    batches = [each.delivery.worker or 0 for each in found.deliveries.values() if each.delivery.outcome]
    unsettled = [id for id, job in found.jobs.items() if not job.is_settled]
    if len({*batches, *unsettled}) < len(batches) + len(unsettled) or {*batches} - found.jobs.keys():
        raise Malformed("a batch does not belong to one job that has settled")
    for id in (*batches, *unsettled):
        if (rows.unpack_info(found.jobs[id].info, 0).outcome is not None) != found.jobs[id].is_settled:
            raise Malformed(f"job {id} both has and has not settled")
    return found


def _record(kind: type, body: bytes) -> Any:
    return decode_record(kind, body, printable=True)[0]


def recover(ledger: Ledger, journal: Journal, found: Contents) -> None:
    """What was undelivered is due to whoever asks, and what had not settled settles as lost."""
    journal.jobs |= found.jobs
    ledger.last_id = max(ledger.last_id, found.numbers.get(rows.LAST_ID, 0), *found.jobs)
    ledger.seats.cap = found.numbers.get(rows.MAX_WORKERS) or None
    entries = []
    for order, (delivery, values) in found.deliveries.items():
        outcome, has_begun = rows.without_detail(delivery.outcome), order in found.begun
        ledger.inbox.newest = order - 1
        entry = _add(ledger, journal, delivery._replace(outcome=outcome, is_repeat=has_begun), [*values])
        entries.append((entry, has_begun))
    journal.assume_saved(found.numbers, entries)
    for id, job in found.jobs.items():
        if not job.is_settled:
            _settle_as_lost(ledger, journal, id, found.values.get(id, {}))
        elif id not in ledger.references.records:
            journal.retire(id, has_failed=True)


def _settle_as_lost(ledger: Ledger, journal: Journal, id: int, parts: dict[int, rows.SavedValues]) -> None:
    info = journal.info(id)
    info = info._replace(
        outcome=_LOST, pid=0, attempt=0, is_ready=False, waits_for="", ended=ledger.rules.clock()
    )
    journal.put(info, journal.jobs[id].recipe)
    journal.drop_values(id, parts)
    if not info.is_current:
        journal.retire(id, has_failed=True)
        return
    values: list[EncodedValue] = [value for part in parts.values() for value in part.values]
    if lost := max((part.lost for part in parts.values()), default=0):
        values.append(overflow(id, lost))
    _add(ledger, journal, Delivery(id, info.label, _LOST, (), 0, has_boundary=info.has_boundary), values)


def _add(ledger: Ledger, journal: Journal, delivery: Delivery, values: list[EncodedValue]) -> Entry:
    host = ledger.host
    if delivery.outcome is None:
        entry = Entry(Sender(delivery.worker, host.boundary, host), host.generation, delivery, values)
    else:
        record = revive(ledger, journal.info(delivery.worker or 0))
        entry = record.entry = Entry(record.sender, host.generation, delivery, values, record.slot)
    ledger.inbox.add(entry)
    return entry


def revive(ledger: Ledger, info: WorkerInfo) -> Record:
    """A record of a job that has settled, with no result or output. The caller must give it a reference."""
    if info.outcome is None:
        raise Refused(f"the journal's record of job {info.id} does not say how it ended")
    options = SpawnOptions(info.label, is_job=True, service=info.is_service)
    request = SpawnRequest(options, ledger.host.generation, [], [], b"", None)
    record = Record(info.id, request, None, ledger.rules, ledger.host)
    ledger.give_slot(record)
    record.request, record.has_handle, record.is_observed = None, True, True
    record.born, record.ended = info.born, info.ended
    record.attempt, record.cancelled = info.attempt, info.cancelled
    record.limits = record.limits._replace(ceiling=info.ceiling)
    record.machine = info.outcome.machine
    record.settle(info.outcome)
    ledger.references.records[record.id] = record
    return record
