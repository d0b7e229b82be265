"""Running a worker's task again at the user's word, as a new job that takes its place. Host, no I/O."""

from ralx_workers.port import Refused
from ralx_workers.state.ledger import Ledger
from ralx_workers.state.outcome import why_unmet
from ralx_workers.state.record import Record


def restart(ledger: Ledger, old: Record) -> Record:
    """The new job is the host's. It has the old one's needs and dependents, and never runs beside it."""
    label = old.options.label
    if old.request is None or old.confined or old.own_boundary or (old.options.team and not old.outcome):
        raise Refused(f"'{label}' cannot be restarted")
    if old.successor is not None:
        raise Refused(f"worker {old.id} has been restarted already, as worker {old.latest().id}")
    for need in map(Record.latest, old.needs):
        if need.has_failed:
            raise Refused(f"'{label}' cannot be restarted, because {why_unmet(need)}: restart that first")
    options = old.options._replace(is_job=True, held=False, team=None, limits=old.limits, narrows=False)
    request = old.request._replace(options=options, generation=ledger.inbox.generation, needs=())
    old.successor = new = ledger.spawn(None, request, old)
    ledger.references.drop(None, [new.id])
    for job in ledger.needs.replace(old, new):
        ledger.line.review(job)
    ledger.cancel(old)
    return new
