"""Teams: workers that take turns, as the items of a `par` or the tasks of an executor do. Host, no I/O."""

from collections import OrderedDict

from ralx_workers.port import Team
from ralx_workers.state.record import Record


class Roster:
    """The members of one team."""

    def __init__(self, team: Team) -> None:
        self.team = team
        self.waiting: OrderedDict[Record, None] = OrderedDict()
        self.admitted: dict[Record, None] = {}
        """Those that have a place now."""
        self.has_failed = False
        self.records = 0
        """How many members the ledger still holds. A failure is remembered for as long as there are any."""

    def admit(self) -> Record | None:
        """The next in line, if there is room for it."""
        if self.has_failed or not self.waiting or 0 < self.team.size <= len(self.admitted):
            return None
        record = self.waiting.popitem(last=False)[0]
        self.admitted[record] = None
        return record

    def leave(self, record: Record) -> None:
        self.admitted.pop(record, None)
        self.waiting.pop(record, None)


class Teams:
    def __init__(self) -> None:
        self._rosters: dict[tuple[int | None, Team | None], Roster] = {}

    def find(self, spawner: int | None, team: Team | None) -> Roster | None:
        return self._rosters.get((spawner, team))

    def add(self, record: Record, team: Team) -> Roster:
        roster = self.find(record.parent, team) or Roster(team)
        self._rosters[record.parent, team] = roster
        roster.records += 1
        roster.waiting[record] = None
        return roster

    def forget(self, record: Record) -> None:
        if roster := self.find(record.parent, record.options.team):
            roster.records -= 1
            if not roster.records:
                del self._rosters[record.parent, roster.team]
