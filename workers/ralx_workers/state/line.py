"""The line: a worker's way from its spawn, or from a pause, to a seat. Host, no I/O.

It waits for its needs, then for a place in its team, and then for a seat.
"""

from ralx_workers.cluster import Cluster
from ralx_workers.state.inbox import Inbox
from ralx_workers.state.needs import Needs
from ralx_workers.state.record import Record
from ralx_workers.state.seats import Seats
from ralx_workers.state.teams import Roster, Teams


class Line:
    def __init__(self, inbox: Inbox, teams: Teams, seats: Seats) -> None:
        self.needs = Needs(self.enter)
        self.expected = 0
        """The unsettled workers that some boundary waits for."""
        self._inbox = inbox
        self._teams = teams
        self._seats = seats

    def enter(self, record: Record) -> None:
        """A worker is wanted. From now on its boundary waits for it, unless it is part of a service."""
        self.expect(record, record.outcome is None and not record.in_service)
        self.review(record)

    def expect(self, record: Record, is_expected: bool) -> None:
        change, record.is_expected = is_expected - record.is_expected, is_expected
        self.expected += change
        self._inbox.expect(record.sender, change)

    def review(self, record: Record) -> None:
        """Queue a worker if nothing holds it back now, or take it out if something does again."""
        if record.state == "waiting" and self.needs.is_free(record):
            record.move("queued")
            if roster := self._teams.of(record):
                roster.line_up(record)
                self._admit(roster)
            else:
                self._seats.request(record)
        elif record.state == "queued" and not self.needs.is_free(record):
            record.move("waiting")
            self._seats.queue.pop(record, None)

    def leave(self, record: Record) -> None:
        """It will not start. If it has a place in its team, it keeps that until `leave_team`."""
        self.needs.remove(record)
        self._seats.queue.pop(record, None)
        if roster := self._teams.of(record):
            roster.waiting.pop(record, None)

    def leave_team(self, record: Record) -> None:
        if roster := self._teams.of(record):
            roster.leave(record)
            self._admit(roster)

    def pause(self, record: Record) -> None:
        """Between attempts, a member of a team lets another have its place."""
        if roster := self._teams.of(record):
            self.leave_team(record)
            roster.paused[record], roster.has_changed = None, True

    def resize(self, cluster: Cluster, slots: int) -> None:
        for roster in self._teams.resize(cluster, slots):
            self._admit(roster)

    def _admit(self, roster: Roster) -> None:
        while record := roster.admit():
            self._seats.request(record)
