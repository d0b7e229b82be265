"""Teams: workers that take turns, as the items of a `par` or the tasks of an executor do. Host, no I/O."""

from collections import OrderedDict
from itertools import islice, takewhile

from ralx_workers.cluster import Cluster
from ralx_workers.options import Team
from ralx_workers.state.entries import FrontEnd
from ralx_workers.state.record import Record


class Roster:
    """The members of one team."""

    def __init__(self, team: Team) -> None:
        self.team = team
        self.size = team.size
        self.cluster: Cluster | None = None
        """Where its members go."""
        self.waiting: OrderedDict[Record, None] = OrderedDict()
        self.admitted: dict[Record, None] = {}
        """Those that have a place now."""
        self.paused: dict[Record, None] = {}
        """Those that are between attempts, and have given up their place."""
        self.oldest_failure = 0
        """The id of a member that failed a `fail_fast` team. All younger ones have been told to stop."""
        self.records = 0
        """How many members the ledger still holds. A failure is remembered for as long as there are any."""
        self.settled: list[Record] = []
        """The `held` members that have settled since the spawner's last news."""
        self.born = 0
        """How many members have a process."""
        self.has_changed = False
        """Since then, an attempt has ended or a later one has begun."""

    @property
    def has_room(self) -> bool:
        """One member may wait, so that no place stays empty. Two may be starting, but no flood of them."""
        if self.cluster:  # There they wait for slots, and Dask must see them.
            return not self.waiting and not any(map(_is_queued, islice(reversed(self.admitted), 1)))
        newest = [record.state for record in islice(reversed(self.admitted), 2)]
        return not self.waiting and "queued" not in newest and newest != ["starting", "starting"]

    @property
    def running(self) -> int:
        """Only the newest of those that have a place can be waiting for a seat."""
        if self.cluster:
            return self.born
        return len(self.admitted) - sum(1 for _ in takewhile(_is_queued, reversed(self.admitted)))

    def has_news(self, wants_room: bool) -> bool:
        return self.has_changed or (wants_room and self.has_room)

    def line_up(self, record: Record) -> None:
        """A further attempt goes ahead of members that have had none."""
        self.paused.pop(record, None)
        self.waiting[record] = None
        self.waiting.move_to_end(record, last=not record.attempt)

    def admit(self) -> Record | None:
        """The next in line, if there is room for it."""
        if not self.waiting or 0 < self.size <= len(self.admitted):
            return None
        record = self.waiting.popitem(last=False)[0]
        self.admitted[record] = None
        return record

    def leave(self, record: Record) -> None:
        self.admitted.pop(record, None)
        self.waiting.pop(record, None)
        self.paused.pop(record, None)

    def younger_than(self, record: Record) -> list[Record]:
        return [mate for mate in (*self.admitted, *self.waiting, *self.paused) if mate.id > record.id]


class Teams:
    """Each front end and each attempt of a worker is a process that numbers its teams from the start."""

    def __init__(self) -> None:
        self.slots: dict[Cluster, int] = {}
        self._rosters: dict[tuple[int | None, int, Team | None], Roster] = {}

    def find(self, spawner: Record | FrontEnd | None, team: Team | None) -> Roster | None:
        if isinstance(spawner, FrontEnd):
            return self._rosters.get((None, spawner.number, team))
        return self._rosters.get((spawner.id, spawner.attempt, team) if spawner else (None, 0, team))

    def of(self, member: Record) -> Roster | None:
        return None if member.options.team is None else self._rosters.get(_key(member))

    def add(self, member: Record, team: Team) -> None:
        self._rosters[_key(member)] = roster = self.of(member) or Roster(team)
        roster.records += 1
        roster.cluster = member.cluster
        if member.cluster and team.follows_cluster:
            roster.size = _width(self.slots.get(member.cluster, 0))

    def resize(self, cluster: Cluster, slots: int) -> list[Roster]:
        """Returns the teams that follow it."""
        self.slots[cluster] = slots
        following = [
            each for each in self._rosters.values() if each.cluster == cluster and each.team.follows_cluster
        ]
        for roster in following:
            roster.size = _width(slots)
        return following

    def forget(self, member: Record) -> None:
        if roster := self.of(member):
            roster.records -= 1
            if not roster.records:
                del self._rosters[_key(member)]


def _width(slots: int) -> int:
    """Dask keeps to the slots. The rest wait there, so no slot is idle and an adaptive cluster grows."""
    return 2 * slots + 64


def _is_queued(member: Record) -> bool:
    return member.state == "queued"


def _key(member: Record) -> tuple[int | None, int, Team | None]:
    return member.parent, member.parent_attempt or member.front_end.number, member.options.team
