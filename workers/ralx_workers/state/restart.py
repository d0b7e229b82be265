"""Running a worker's task again at the user's word, as a new job that takes its place. Host, no I/O."""

from ralx_workers.port import Refused
from ralx_workers.state.entries import FrontEnd
from ralx_workers.state.ledger import Ledger
from ralx_workers.state.outcome import why_unmet
from ralx_workers.state.record import Record, SpawnRequest


def restart(ledger: Ledger, old: Record, front_end: FrontEnd | None = None) -> Record:
    """The new job is the host's, or that front end's. It has the old one's task, needs and dependents."""
    label = old.options.label
    if old.request is None or old.confined or old.own_boundary or (old.options.team and not old.outcome):
        raise Refused(f"'{label}' cannot be restarted")
    if old.successor is not None:
        raise Refused(f"worker {old.id} has been restarted already, as worker {old.latest().id}")
    options = old.options._replace(is_job=True, held=False, team=None, limits=old.limits, narrows=False)
    generation = (front_end or ledger.host).generation
    request = old.request._replace(options=options, generation=generation, needs=(), front_end=front_end)
    return replace(ledger, old, request)


def replace(ledger: Ledger, old: Record, request: SpawnRequest) -> Record:
    """The new job takes over the dependents, and never runs beside the old one. Nobody has its handle."""
    for need in map(Record.latest, [*map(ledger.references.find, request.needs)] or old.needs):
        if need.has_failed:
            why = why_unmet(need)
            raise Refused(f"'{old.options.label}' cannot be restarted, because {why}: restart that first")
    old.successor = new = ledger.spawn(None, request, old)
    ledger.references.drop(request.front_end, [new.id])
    for job in ledger.needs.replace(old, new):
        ledger.line.review(job)
    ledger.cancel(old)
    return new
