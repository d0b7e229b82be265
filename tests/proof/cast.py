"""The host and its puppets. Each method makes one move in the real session and the same one in the model.

A move returns when the session has come to rest, so only the races that a move sets up are left to chance.
"""

import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from itertools import count
from multiprocessing.connection import Connection
from signal import SIGKILL
from threading import Event
from typing import NamedTuple

from proof.model import HOST, Job, Model, World
from proof.puppet import Announcing, Puppet, ending_of, round_trip
from proof.stage import CEILING, GRACE, PATIENCE, Stage, send_signal
from ralx_workers.cancellation import Cancellation, Cancelled, Cause
from ralx_workers.data import Variant
from ralx_workers.options import SpawnOptions

ENDINGS = {
    "return": ("ok", 0),
    "fail": ("err", 3),
    "exit": ("panic", 7),
    "segfault": ("panic", 139),
    "kill": ("panic", 137),
    "cancel": ("err", 143),
    "ceiling": ("err", 124),
    "return from a service": ("err", 1),
    "skip": ("err", 1),
}
BACKOFF = 10 * GRACE
"""Longer than the wait for a hung worker's kill, and far shorter than the time between two spawns."""


class Wait(NamedTuple):
    who: str
    targets: list
    future: object = None
    scope: object = None


class Cast:
    def __init__(self):
        self.stage, self.model = Stage(), Model()
        self.threads = ThreadPoolExecutor(8)
        self.address = f"{self.stage.folder}/puppets"
        self.listener = self.stage.cleanup.enter_context(socket.socket(socket.AF_UNIX))
        self.listener.bind(self.address)
        self.listener.listen()
        self.listener.settimeout(PATIENCE)
        self.numbers = count()
        self.turn = ExitStack()
        self.handles = {}
        self.knows = {HOST: []}
        self.lines = {}
        self.jobs, self.captured = {}, {}
        self.waiting = []
        """Unsettled, with no process."""
        self.live = {}
        """When the attempt of each was born, oldest first."""
        self.ended = {}
        self.hung = set()
        self.waits = []
        self.surfaced, self.oversized, self.ceilings = [], 0, 0
        self.enter_turn()

    def close(self):
        try:
            self.leave_turn()
        finally:
            self.stage.close()
            self.threads.shutdown()

    @property
    def attentive(self):
        busy = self.hung | {wait.who for wait in self.waits}
        return [label for label in self.live if label not in busy]

    @property
    def unsettled(self):
        return [label for label in self.jobs if label not in self.ended]

    @property
    def has_one_oldest(self):
        """Jobs that were born together would meet the ceiling together."""
        births = [*self.live.values()][:2]
        return len(births) == 1 or (bool(births) and births[1] - births[0] > 100 * BACKOFF)

    def enter_turn(self):
        if not self.stage.in_turn:
            self.port = self.turn.enter_context(self.stage.turn())
            self.model.do(World.begin_turn)

    def leave_turn(self):
        """The host's waits are interrupted, and must take nothing with them."""
        with self.turn:
            for wait in [wait for wait in self.waits if wait.who == HOST]:
                self.waits.remove(wait)
                wait.scope.cancel(Cause.INTERRUPTED)
                with suppress(Cancelled):
                    raise AssertionError(f"a wait ended early, with {wait.future.result(PATIENCE)}")

    def tell(self, label, *order):
        self.lines[label].send(order)
        return self.hear(label)

    def hear(self, label):
        assert self.lines[label].poll(PATIENCE), f"{label} does not answer"
        return self.lines[label].recv()

    def signal(self, label, number):
        send_signal(self.stage.logged(self.stage.pids, label), number)

    def skip(self, seconds):
        """The reaper looks at the clock between the two trips."""
        self.stage.skipped += seconds
        round_trip(self.port), round_trip(self.port)

    def new_value(self):
        self.surfaced.append(value := ("v", next(self.numbers)))
        return value

    def spawn(self, parent, job=None):
        options = SpawnOptions(label := f"w{next(self.numbers)}")
        if job:
            options = options._replace(is_job=True, retries=job.retries, backoff=BACKOFF)
            options = options._replace(
                service=job.is_service, ready_timeout=2 * CEILING if job.is_probed else None
            )
        self.jobs[label] = job = job or Job()
        job.in_service = job.is_service or (parent != HOST and self.jobs[parent].in_service)
        # Births lie far enough apart for a ceiling to reach one worker, and no step reaches the next.
        self.skip(CEILING / 200 ** (self.ceilings + 1))
        if parent == HOST:
            self.enter_turn()
            puppet, needs = Puppet(self.address, label, self.handles), [*map(self.handles.get, job.needs)]
            self.handles[label] = self.port.spawn(puppet, options, None, needs)
        else:
            self.tell(parent, "spawn", options, job.needs)
        self.captured[label] = list(self.knows[parent])
        self.knows[parent].append(label)
        self.waiting.append(label)
        self.model.do(World.spawn, parent, label)
        self._go_on([])
        return label

    def get_ready(self, label):
        """After one complaint. If the host has the handle, it waits for this."""
        job, handle = self.jobs[label], self.handles.get(label)
        waiter = handle and self.threads.submit(self.port.wait_ready, handle, Cancellation())
        self.tell(label, "report_readiness", "not yet")
        assert not (waiter and waiter.done()), f"a wait for {label} ended before it was ready"
        self.tell(label, "report_readiness", "")
        assert not waiter or waiter.result(PATIENCE).is_ready
        if not job.was_ready:
            self.model.do(World.get_ready, label)
        job.is_ready = job.was_ready = True
        self._go_on([])

    def post(self, who, verb):
        value = self.new_value()
        if who == HOST:
            self.enter_turn()
            getattr(self.port, verb)(Variant(*value))
        else:
            self.tell(who, verb, value)
        self.model.do(getattr(World, verb), who, value)

    def join(self, who, targets):
        if who == HOST:
            self.enter_turn()
            waiting = Event()
            scope = Announcing(waiting.set)
            future = self.threads.submit(self.port.join, [self.handles[label] for label in targets], scope)
            assert waiting.wait(PATIENCE)
            round_trip(self.port)
            wait = Wait(who, targets, future, scope)
        else:
            assert self.tell(who, "join", targets) == "waiting"
            wait = Wait(who, targets)
        if winner := next((label for label in targets if label in self.ended), None):
            self._answered(wait, winner)
            self.model.do(World.pull, winner, who)
        else:
            self.waits.append(wait)

    def end(self, label, how, by=HOST, victim=None, cancels_retry=False):
        """End an attempt. `victim` is one of its awaiters, to be killed at the same time."""
        job = self.jobs[label]
        if how == "kill":
            self.signal(label, SIGKILL)
        elif how == "ceiling":
            self.ceilings += 1
            # A second more, since a float this large is rounded to milliseconds.
            self.skip(self.live[label] + CEILING + 1 - self.stage.now())
        elif how != "cancel":
            self.lines[label].send(("end", how))
        elif by == HOST:
            self.port.cancel(self.handles[label])
        else:
            self.tell(by, "cancel", label)
        if label in self.hung:
            self.skip(2 * GRACE)
        if how == "return" and job.is_service:
            how = "return from a service"
        if victim:
            self._end_with_victim(label, how, victim)
        elif how in ("return", "cancel") or job.attempts > job.retries:
            self._died(label, how)
            self._go_on([label])
        else:
            self._retry(label, how, cancels_retry)

    def _retry(self, label, how, is_cancelled):
        job = self.jobs[label]
        pause = BACKOFF * 2 ** (job.attempts - 1)
        assert self.stage.logged(self.stage.retries, label) == (ENDINGS[how], pause)
        del self.stage.retries[label]
        self._lose_process(label)
        self.waiting.append(label)
        self.check_running()
        if is_cancelled:
            self.stage.session.cancel(self.stage.id_of(label))
            self._died(label, "cancel")
        self.skip(pause)
        self._go_on([label] if is_cancelled else [])

    def _go_on(self, settled):
        """Follow what these endings lead to: skipped jobs, answers, and births."""
        while doomed := [label for label in self.waiting if self._failed_needs(label)]:
            for label in doomed:
                self._died(label, "skip")
            settled = settled + doomed
        order = [*self.stage.endings]
        for label in sorted(settled, key=order.index):
            if self.ended[label] == ENDINGS["skip"] and (causes := self._failed_needs(label)):
                assert min(map(order.index, causes)) < order.index(label), f"{label} ended before its need"
            self.model.do(World.settle, label, self.ended[label])
        for winner, awaiters in self._wake(settled).items():
            self.model.either([[(World.pull, winner, first, *awaiters)] for first in awaiters])
        while free := [label for label in self.waiting if self._is_free(label)]:
            self._born(free)

    def _failed_needs(self, label):
        needs = [] if self.jobs[label].attempts else self.jobs[label].needs
        return [need for need in needs if need in self.ended and self.ended[need] != ENDINGS["return"]]

    def _is_free(self, label):
        job = self.jobs[label]
        return job.attempts or all(need in self.ended or self.jobs[need].is_ready for need in job.needs)

    def _born(self, labels):
        """The dependent of a service may connect before the service does."""
        while not self.lines.keys() >= set(labels):
            line = self.stage.cleanup.enter_context(Connection(self.listener.accept()[0].detach()))
            self.lines[line.recv()] = line
        for label in labels:
            job = self.jobs[label]
            job.attempts, job.is_ready = job.attempts + 1, job.is_service and not job.is_probed
            self.waiting.remove(label)
            self.knows[label], self.live[label] = list(self.captured[label]), self.stage.now()

    def check_running(self):
        running = [
            (each.label, each.attempt, bool(each.pid), bool(each.waits_for), each.is_ready)
            for each in self.stage.session.running()
        ]
        expected = [
            (label, job.attempts, label in self.live, label in self.waiting, job.is_ready)
            for label in self.unsettled
            for job in [self.jobs[label]]
        ]
        assert running == expected, f"{running} are unsettled, not {expected}"

    def _end_with_victim(self, label, how, victim):
        self.signal(victim, SIGKILL)
        self._died(victim, "kill")
        self._died(label, how)
        awaiters = self._wake([label]).get(label, [])
        settle = World.settle, label, ENDINGS[how]
        pulls = [(World.pull, label, first, *awaiters) for first in awaiters] or [(World.pull, label)]
        die = World.settle, victim, ENDINGS["kill"]
        too_early = [[die, settle, pull] for pull in pulls]
        beaten = [[settle, pull, die] for pull in pulls]
        adopted, only_claimed = [settle, (World.pull, label, victim), die], [settle, die]
        self.model.either([*too_early, *beaten, adopted, only_claimed])

    def clear(self, cancel):
        self.stage.session.clear(cancel=cancel)
        self.model.do(World.clear)
        if cancel:
            labels = self.unsettled
            for label in labels:
                if label not in self.hung:
                    self._died(label, "cancel")
            self.skip(2 * GRACE)
            for label in list(self.live):
                self._died(label, "cancel")
            for label in labels:
                self.model.do(World.settle, label, ENDINGS["cancel"])
            waits, self.waits = self.waits, []
            for wait in waits:
                self._answered(wait, *labels)

    def _died(self, label, how):
        ending = self.stage.logged(self.stage.endings, label)
        assert ending == ENDINGS[how], f"{label} ended as {ending}, after {how}"
        self._lose_process(label)
        self.waiting = [other for other in self.waiting if other != label]
        self.ended[label] = ending

    def _lose_process(self, label):
        round_trip(self.port)
        self.live.pop(label, None)
        self.lines.pop(label, None)
        self.hung.discard(label)
        self.jobs[label].is_ready = False
        self.waits = [wait for wait in self.waits if wait.who != label]

    def _wake(self, labels):
        """The awaiters of each winner. A need and the jobs that it skips tie in a race."""
        awaiters = {}
        for wait in [wait for wait in self.waits if set(labels) & set(wait.targets)]:
            self.waits.remove(wait)
            awaiters.setdefault(self._answered(wait, *labels), []).append(wait.who)
        return awaiters

    def _answered(self, wait, *winners):
        if wait.who == HOST:
            index, report = wait.future.result(PATIENCE)
            answer = wait.targets[index], ending_of(report.outcome)
            if report.outcome.kind == "ok":
                self.handles |= report.value()
                self.knows[HOST] = list(self.handles)
        else:
            answer = self.hear(wait.who)
        legal = [(winner, self.ended[winner]) for winner in winners]
        assert answer in legal, f"{wait} gave {answer}, not one of {legal}"
        return answer[0]
