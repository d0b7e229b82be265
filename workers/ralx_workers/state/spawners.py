"""Spawners: what the one who asks for a worker may ask, and how it gets its answer. Host, no I/O."""

from collections.abc import Callable
from functools import partial

from ralx_workers.port import Refused
from ralx_workers.state.record import Record, SpawnRequest
from ralx_workers.state.references import References
from ralx_workers.state.seats import Seats
from ralx_workers.state.teams import Teams
from ralx_workers.wire.untrusted import MAX_FAMILY

TEAM_FAILED = "another worker of the same team has failed"


class Spawners:
    def __init__(self, live: dict[int, Record], references: References, teams: Teams, seats: Seats) -> None:
        self._live = live
        self._references = references
        self._teams = teams
        self._seats = seats

    def check(self, parent: Record | None, request: SpawnRequest) -> None:
        """Raises `Refused`. A `parent` of None is the host."""
        options = request.options
        if (request.needs or options.service) and (options.team or not options.is_job):
            raise Refused("only a job that is in no team can have needs or be a service")
        if self._seats.are_full and not (options.held or options.is_job):
            raise Refused(
                f"the cap on live workers is reached (--max-workers {self._seats.cap}): "
                "await or cancel one, or use par or spawn [] { … }, which wait for a seat"
            )
        if options.own_boundary and (options.grant or (parent and parent.confined)):
            raise Refused("a confined worker cannot have a boundary of its own")
        if (roster := self._teams.find(parent or request.front_end, options.team)) and roster.oldest_failure:
            raise Refused(TEAM_FAILED)
        if parent is not None and parent.confined:
            parent.family[:] = [id for id in parent.family if id in self._references.records]
            if len(parent.family) > MAX_FAMILY:
                raise Refused(
                    f"a confined worker may have {MAX_FAMILY} others at once: "
                    "await some and drop their handles"
                )

    def give_handle(self, record: Record) -> None:
        """Count the spawner's reference, unless the process that asked for the spawn has gone since."""
        record.has_handle = True
        if record.parent is None:
            front_end = record.front_end
            record.held &= front_end.is_attached
            if front_end.is_attached:
                self._references.retain(front_end if front_end.number else None, [record.id])
            return
        parent = self._live.get(record.parent)
        if parent is None or (parent.state, parent.attempt) != ("running", record.parent_attempt):
            record.held = False
            return
        self._references.retain(parent, [record.id])
        if record.held:
            parent.held_children[record] = None

    def block(self, parent: Record, record: Record) -> None:
        """A worker gives up its seat while its spawn waits for one."""
        parent.queued[record] = None
        self._seats.review(parent)
        self._seats.fill()

    def answer(self, record: Record, answer: int | Refused | None) -> None:
        """Tell the spawner how it went, once: now, unless it gave up its seat to wait."""
        if record.answer is None:
            return
        resume, record.answer = partial(self._tell, record, partial(record.answer, answer)), None
        if (parent := self._live.get(record.parent or 0)) and record in parent.queued:
            self._seats.resuming[record] = resume
        else:
            resume()

    def release(self, record: Record) -> None:
        """The spawner waits for a seat no more. If its answer was kept for that, it gets it now."""
        self._unblock(record)
        if resume := self._seats.resuming.pop(record, None):
            resume()

    def _tell(self, record: Record, tell: Callable[[], None]) -> None:
        self._unblock(record)
        tell()

    def _unblock(self, record: Record) -> None:
        if (parent := self._references.records.get(record.parent or 0)) and record in parent.queued:
            del parent.queued[record]
            self._seats.review(parent)
