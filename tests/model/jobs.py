"""What must hold of jobs (D17), judged only by what the ledger is told and what it then does."""

from dataclasses import dataclass, field

from model.invariants import require
from ralx_workers.events import Born, Died, Ready, Retrying
from ralx_workers.options import SpawnOptions
from ralx_workers.wire import messages


@dataclass
class Job:
    options: SpawnOptions
    needs: list
    is_wanted: bool
    parent: int | None
    in_service: bool
    replaces: list = field(default_factory=list)
    successor: int | None = None
    attempts: int = 0
    has_process: bool = False
    """From the order to start an attempt until its tree is gone."""
    said: str | None = None
    """The last word of this attempt: ready, ok or err."""
    is_ready: bool = False
    was_ready: bool = False
    is_stopped: bool = False
    """It must have no further attempt."""
    not_before: float = 0
    fate: str | None = None


class Jobs:
    def __init__(self, unselected):
        self.all = {}
        self._unselected = unselected
        self._is_closed = False

    def selects(self, label):
        return label not in self._unselected

    def _latest(self, id):
        return self._latest(successor) if (successor := self.all[id].successor) else id

    def _failed_needs(self, job):
        return [id for id in job.needs if self.all[id].fate not in (None, "ok")]

    # What the ledger is told

    def spawned(self, id, options, needs, replaces, parent):
        needs = [*map(self._latest, self.all[replaces].needs if replaces else needs)]
        in_service = options.service or bool(parent and self.all[parent].in_service)
        self.all[id] = job = Job(options, needs, False, parent, in_service)
        if replaces:
            job.replaces, self.all[replaces].successor = [*self.all[replaces].replaces, replaces], id
            for other in self.all.values():
                if not (other.attempts or other.has_process or other.fate):
                    other.needs = [*map(self._latest, other.needs)]
        if self.selects(options.label):
            self.want([id])

    def want(self, ids):
        for id in ids:
            self.all[id].is_wanted = True
            self.want(self.all[id].needs)

    def heard(self, id, message):
        job = self.all[id]
        match message:
            case messages.Readiness(""):
                job.said = "ready"
            case messages.Finished(outcome):
                job.said = "err" if job.options.service else outcome.kind
                job.is_ready &= job.said == "ok"
            case messages.Cancel(target):
                self.stop([target])
            case messages.Join(_, ids):
                self.want(ids)
            case messages.Poll(_, target) | messages.WaitReady(_, target):
                self.want([target])

    def stop(self, ids):
        for id in ids:
            self.all[id].is_stopped |= self.all[id].fate is None

    def stop_all(self):
        self.stop(self.all)

    def close(self):
        self._is_closed = True
        self.stop_all()

    def gone(self, id):
        job = self.all[id]
        job.has_process = False
        job.is_ready &= job.said == "ok"

    # What it does

    def started(self, id, now):
        job = self.all[id]
        label = job.options.label
        require(job.is_wanted, "dormant", f"{label} starts, though nothing has asked for it")
        require(not job.is_stopped, "stopped", f"{label} starts after it was stopped")
        require(not (job.has_process or job.fate or job.said == "ok"), "attempts", f"{label} runs again")
        require(job.attempts <= job.options.retries, "attempts", f"{label} has an attempt too many")
        require(now >= job.not_before, "backoff", f"{label} starts at {now}, before {job.not_before}")
        for need in map(self.all.get, () if job.attempts else job.needs):
            require(
                need.fate == "ok" or need.is_ready, "needs", f"{label} starts before {need.options.label}"
            )
        for old in map(self.all.get, job.replaces):
            require(not old.has_process, "restart", f"{label} starts beside {old.options.label}")
        job.has_process, job.said = True, None

    def terminated(self, id):
        self.all[id].is_ready = False

    def observe(self, event, now):
        if not isinstance(event, Born | Ready | Retrying | Died):
            return
        job, label = self.all[event.worker.id], event.worker.label
        require(job.fate is None, "attempts", f"{label} has an event after its end")
        match event:
            case Born():
                job.attempts += 1
            case Ready():
                has_cause = job.said == "ready" or (job.options.service and not job.options.ready_timeout)
                require(has_cause and not job.is_stopped, "ready", f"{label} is taken to be ready")
                job.is_ready = job.was_ready = True
            case Retrying():
                job.not_before = now + job.options.backoff * 2 ** (job.attempts - 1)
                children = [id for id, each in self.all.items() if each.parent == event.worker.id]
                self.stop([id for id in children if self.all[id].options.service])
            case Died(_, outcome):
                self._check_ending(job, outcome)
                job.fate, job.is_ready = "skipped" if outcome.is_skipped else outcome.kind, False

    def _check_ending(self, job, outcome):
        label, ended = job.options.label, f"{job.options.label} ends as {outcome[:3]}"
        require(not job.has_process, "attempts", f"{label} settles while it has a process")
        require(outcome.attempts == max(job.attempts, 1), "attempts", f"{label} counts {outcome.attempts}")
        require((outcome.kind == "ok") == (job.said == "ok"), "outcome", ended)
        if outcome.is_skipped:
            has_cause = self._failed_needs(job) or (self._is_closed and not job.is_wanted)
            require(has_cause and not job.attempts, "skipped", ended)
        elif outcome.kind != "ok":
            is_spent = job.is_stopped or job.attempts > job.options.retries
            require(is_spent, "attempts", f"{ended}, with attempts left")

    def told_of_readiness(self, id):
        job = self.all[id]
        require(job.was_ready or job.fate, "ready", f"a wait for {job.options.label} ends early")

    def told_idle(self):
        for job in self.all.values():
            # A member of a team that is stopped before its birth has no event to say so.
            is_over = job.fate or (job.is_stopped and job.options.team and not job.attempts)
            is_due = job.is_wanted and not (is_over or job.in_service)
            require(not is_due, "idle", f"the host stops waiting before {job.options.label} ends")

    def check(self):
        """Between any two callbacks of the collector."""
        for job in self.all.values():
            if not (job.fate or job.attempts or job.has_process):
                require(not self._failed_needs(job), "skipped", f"{job.options.label} waits for a failure")
