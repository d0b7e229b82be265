"""The journal: what of the ledger must survive a named session's server, as rows (D19). Server, no I/O.

The server takes the changes between two of the ledger's, so each set of them is a state that could be.
"""

from collections.abc import Callable, Iterable

from ralx_workers.events import Born, Died, Event, Queued, Retrying
from ralx_workers.limits import SLOTS
from ralx_workers.port import Refused
from ralx_workers.results import WorkerInfo
from ralx_workers.state.entries import Entry, FrontEnd
from ralx_workers.state.ledger import Ledger
from ralx_workers.state.record import Record
from ralx_workers.wire import journal_rows as rows
from ralx_workers.wire.codec import Malformed, encode, encode_record
from ralx_workers.wire.frames import EncodedValue

JOBS_KEPT = 1000
"""How many jobs stay listed after their batch is delivered."""
MEMBERS_KEPT = 100
"""Of teams, only members that failed stay. They are counted apart, so that they push out no job."""


class Journal:
    def __init__(self, ledger: Ledger, epoch: Callable[[], float], on_forget: Callable[[int], None]) -> None:
        """It must be given each event, and each entry that changes. `epoch` is as for `pack_info`."""
        self.jobs: dict[int, rows.SavedJob] = {}
        """Those that are unsettled, undelivered or recent."""
        self.origins: dict[int, tuple[FrontEnd, int | None]] = {}
        """The front end and the generation of those that this server accepted."""
        self.epoch = epoch
        self._ledger = ledger
        self._on_forget = on_forget
        self._changes: rows.Changes = {}
        self._numbers: dict[rows.Key, int] = {}
        self._recent: dict[bool, dict[int, None]] = {False: {}, True: {}}
        self._running: dict[Record, None] = {}
        self._parts: dict[int, tuple[int, tuple[int, int]]] = {}
        """For a job with saved values: in how many parts, and up to which mark of its batch."""
        self._changed: dict[Entry, None] = {}
        self._saved: dict[Entry, tuple[tuple[int, int], bool]] = {}
        """How many values each has and has lost on disk, and whether its hand-over has begun there."""

    # What happens in the ledger

    def observe(self, event: Event) -> None:
        if not isinstance(event, Queued | Born | Retrying | Died):
            return
        record = self._ledger.references.records[event.worker.id]
        if record.id not in self.jobs or isinstance(event, Died):
            self._save_job(record)
        if isinstance(event, Born):
            self._running[record] = None
        elif isinstance(event, Retrying):
            self._save_values(record)
            del self._running[record]
        elif isinstance(event, Died):
            self._running.pop(record, None)
            if saved := self._parts.pop(record.id, None):
                self.drop_values(record.id, range(-1, saved[0]))

    def changed(self, entry: Entry) -> None:
        self._changed[entry] = None
        if entry.state in ("delivered", "dropped") and (outcome := entry.delivery.outcome):
            assert entry.delivery.worker is not None
            self.retire(entry.delivery.worker, has_failed=outcome.kind != "ok" and not outcome.is_quiet)

    def cleared(self, front_end: FrontEnd) -> None:
        """What a clear has silenced must stay silent after a crash (D10)."""
        self._changed |= {entry: None for entry in self._saved if not entry.is_current}
        for record in self._ledger.unsettled.values():
            if record.front_end is front_end:
                self._save_job(record)

    def take(self) -> rows.Changes:
        """What has changed since the last call."""
        for record in self._running:
            self._save_values(record)
        changed, self._changed = self._changed, {}
        for entry in changed:
            self._save_entry(entry)
        cap = min(self._ledger.seats.cap or 0, SLOTS)  # A number of any length would be read back as damage.
        for key, number in (rows.LAST_ID, self._ledger.last_id), (rows.MAX_WORKERS, cap):
            if number and self._numbers.get(key) != number:
                self._numbers[key], self._changes[key] = number, b"%d" % number
        changes, self._changes = self._changes, {}
        return changes

    # What it can tell

    @property
    def has_deliveries(self) -> bool:
        return bool(self._saved)

    def find(self, name: str) -> int | None:
        """The job with this id, or else the newest with this label."""
        if name.isascii() and name.isdigit() and len(name) < 20 and int(name) in self.jobs:
            return int(name)
        return max((id for id, job in self.jobs.items() if job.label == name), default=None)

    def info(self, id: int) -> WorkerInfo:
        """As it was last saved. Raises `Refused`."""
        if id not in self.jobs:
            raise Refused(f"job {id} ended too long ago to be still known")
        try:
            return rows.unpack_info(self.jobs[id].info, self.epoch())._replace(id=id)
        except Malformed as fault:
            raise Refused(f"the journal's record of job {id} cannot be read: {fault}") from None

    # For a server that starts

    def assume_saved(self, numbers: dict[rows.Key, int], entries: Iterable[tuple[Entry, bool]]) -> None:
        """These are on disk as they are now. With each entry comes whether its hand-over has begun."""
        self._numbers = numbers
        self._saved |= {entry: ((len(entry.items), entry.lost), has_begun) for entry, has_begun in entries}

    def put(self, info: WorkerInfo, recipe: bytes) -> None:
        packed = rows.pack_info(info, self.epoch())
        job = rows.SavedJob(info.label, info.outcome is not None, info.team is not None, packed, recipe)
        self.jobs[info.id], self._changes[rows.JOB, info.id, 0] = job, encode_record(job)

    def drop_values(self, id: int, parts: Iterable[int]) -> None:
        self._changes |= {(rows.VALUES, id, part): None for part in parts}

    def retire(self, id: int, *, has_failed: bool) -> None:
        """A job's batch is gone, so the job stays only while it is recent."""
        is_member = self.jobs[id].is_member
        recent = self._recent[is_member]
        if has_failed or not is_member:
            recent[id] = None
            if len(recent) <= (MEMBERS_KEPT if is_member else JOBS_KEPT):
                return
            del recent[id := next(iter(recent))]
        del self.jobs[id]
        self.origins.pop(id, None)
        self._changes[rows.JOB, id, 0] = None
        self._on_forget(id)

    def _save_job(self, record: Record) -> None:
        self.origins[record.id] = record.front_end, record.generation
        self.put(self._ledger.info(record), encode(record.options.recipe if record.parent is None else None))

    def _save_values(self, record: Record) -> None:
        parts, mark = self._parts.get(record.id, (0, (0, 0)))
        if (new_mark := record.batch.mark) != mark:
            values = record.batch.since(mark[0])
            # With no new value, only the count of the lost has grown. That takes no further row each time.
            part = parts if values else -1
            self._changes[rows.VALUES, record.id, part] = encode_record(
                rows.SavedValues(_saved(values), new_mark[1])
            )
            self._parts[record.id] = parts + bool(values), new_mark

    def _save_entry(self, entry: Entry) -> None:
        size, had_begun = self._saved.pop(entry, (None, False))
        is_kept = entry.is_current and entry.state not in ("delivered", "dropped")
        has_begun = is_kept and (entry.state == "lent" or entry.delivery.is_repeat)
        if is_kept:
            self._saved[entry] = (len(entry.items), entry.lost), has_begun
            if size != self._saved[entry][0]:
                delivery = entry.delivery._replace(outcome=rows.without_detail(entry.delivery.outcome))
                saved = rows.SavedDelivery(delivery, _saved(entry.contents))
                self._changes[rows.DELIVERY, entry.order, 0] = encode_record(saved)
        elif size is not None:
            self._changes[rows.DELIVERY, entry.order, 0] = None
        if has_begun != had_begun:
            self._changes[rows.BEGUN, entry.order, 0] = b"" if has_begun else None


def _saved(values: list[EncodedValue]) -> list[rows.SavedValue]:
    return [rows.SavedValue(author, bytes(body), io) for author, body, io in values]
