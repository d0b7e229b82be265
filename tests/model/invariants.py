"""What must hold in the model. To add a rule, add a `require` to the function that sees what it is about.

The rules on showing and dropping a value are in `World.show` and `World.drop`, those on jobs in jobs.py,
and those on named sessions in named_world.py and server.py.
"""

from collections import Counter


class Violation(Exception):
    def __init__(self, invariant, detail):
        super().__init__(f"{invariant}: {detail}")
        self.invariant = invariant


def require(holds, invariant, detail):
    if not holds:
        raise Violation(invariant, detail)


def check_move(collector, entry, state):
    """Before each move of the inbox."""
    if (entry.state, state) == ("due", "lent"):
        first = next(
            other
            for other in collector.entries
            if other.state == "due"
            and other.sender.boundary.nearest_open is entry.sender.boundary.nearest_open
        )
        require(entry is first, "order", f"entry {entry.order} is lent before entry {first.order}")


def check_collector(collector):
    """Between any two callbacks of the collector."""
    ledger = collector.ledger
    records = ledger.references.records.values()
    for record in records:
        if record.entry and record.entry.state == "due":
            label = record.options.label
            require(not collector.flags.claimant(record.slot), "flag", f"{label} is due with its flag set")
            require(not (record.held or record.waiters), "reserved", f"{label} is due while it is wanted")
    slots = [record.slot for record in records if record.slot is not None] + ledger.references._free_slots
    require(sorted(slots) == [*range(ledger.references._slots_used)], "slots", slots)

    if collector.jobs:
        collector.jobs.check()

    awaited = [record for record in records if not (record.in_service or record in ledger.needs.dormant)]
    reporting = [*collector.entries, *(record for record in awaited if record.outcome is None)]
    counts = Counter(each.sender.boundary.nearest_open for each in reporting)
    for boundary in filter(
        None, [*collector.boundaries, *(each.own_boundary for each in ledger.live.values())]
    ):
        count = counts[boundary]
        require(boundary.outstanding == count, "outstanding", f"{boundary.outstanding} in place of {count}")


def check_world(world):
    """In every state."""
    running = [worker for worker in world.workers if worker.state in ("starting", "born", "running")]
    running = [worker for worker in running if not worker.role.options.service]
    if cap := world.scenario.max_workers:
        # A worker that was stopped runs its cleanups without a seat.
        busy = [worker.name for worker in running if not (worker.is_stopping or worker.awaits_answer)]
        require(len(busy) <= cap, "cap", f"{busy} run at once")
    # A scenario gives each team to one spawner.
    teams = [team for worker in running if (team := worker.role.options.team)]
    for team in teams:
        require(teams.count(team) <= team.size, "cap", f"{teams.count(team)} run at once in {team}")


def check_end(world):
    """In every state from which only a fault leads on."""
    for process in world.processes.values():
        require(not process.steps, "stuck", f"{process.name} waits for ever")
    collector = world.snapshots.load(world.collector)
    ledger = collector.ledger
    require(not (unsettled := [*ledger.live, *ledger.unsettled]), "unsettled", unsettled)
    require(not (lost := world.missing), "lost", sorted(lost))
    remains = {
        "records": ledger.references.records,
        "entries": collector.entries or not ledger.inbox.is_empty or ledger.inbox.host.due,
        "claims": collector.joins or collector.hand_overs,
        "locks": collector.flags.locks,
        "seats": ledger.seats._seated or ledger.seats.queue or ledger.seats.resuming,
        "waits": ledger.waits._undecided,
        "needs": ledger.needs._unmet or ledger.needs._dependents or ledger.needs.dormant,
        "expected": ledger.line.expected,
        "rosters": ledger.teams._rosters,
        "deadlines": ledger.reaper._next,
        "allowance": ledger.host.foreground.allowance.count,
        **world.remains(collector),
    }
    require(not any(remains.values()), "leaked", [name for name, left in remains.items() if left])
