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

from proof.model import HOST, Model, World
from proof.puppet import Announcing, Puppet, ending_of, round_trip
from proof.stage import CEILING, GRACE, PATIENCE, Stage, send_signal
from ralx_workers.cancellation import Cancelled, Cause
from ralx_workers.data import Variant
from ralx_workers.port import SpawnOptions

ENDINGS = {
    "return": ("ok", 0),
    "fail": ("err", 3),
    "exit": ("panic", 7),
    "segfault": ("panic", 139),
    "kill": ("panic", 137),
    "cancel": ("err", 143),
    "ceiling": ("err", 124),
}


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
        self.live = {}
        """When each was born, oldest first."""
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

    def spawn(self, parent):
        label = f"w{next(self.numbers)}"
        # Births lie far enough apart for a ceiling to reach one worker, and no step reaches the next.
        self.skip(CEILING / 200 ** (self.ceilings + 1))
        if parent == HOST:
            self.enter_turn()
            self.handles[label] = self.port.spawn(Puppet(self.address, self.handles), SpawnOptions(label))
        else:
            self.tell(parent, "spawn", label)
        self.lines[label] = self.stage.cleanup.enter_context(Connection(self.listener.accept()[0].detach()))
        self.knows[label] = list(self.knows[parent])
        self.knows[parent].append(label)
        self.live[label] = self.stage.now()
        self.model.do(World.spawn, parent, label)
        return label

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

    def end(self, label, how, by=HOST, victim=None):
        """End a worker. `victim` is one of its awaiters, to be killed at the same time."""
        if how == "kill":
            self.signal(label, SIGKILL)
        elif how == "ceiling":
            self.ceilings += 1
            self.skip(self.live[label] + CEILING - self.stage.now())
        elif how != "cancel":
            self.lines[label].send(("end", how))
        elif by == HOST:
            self.port.cancel(self.handles[label])
        else:
            self.tell(by, "cancel", label)
        if label in self.hung:
            self.skip(2 * GRACE)
        if victim:
            self.signal(victim, SIGKILL)
            self._died(victim, "kill")
        self._died(label, how)
        awaiters = self._wake(label)
        settle = World.settle, label, ENDINGS[how]
        pulls = [(World.pull, label, first, *awaiters) for first in awaiters] or [(World.pull, label)]
        if not victim:
            self.model.either([[settle, pull] for pull in pulls])
            return
        die = World.settle, victim, ENDINGS["kill"]
        too_early = [[die, settle, pull] for pull in pulls]
        beaten = [[settle, pull, die] for pull in pulls]
        adopted, only_claimed = [settle, (World.pull, label, victim), die], [settle, die]
        self.model.either([*too_early, *beaten, adopted, only_claimed])

    def clear(self, cancel):
        self.stage.session.clear(cancel=cancel)
        self.model.do(World.clear)
        if cancel:
            labels = list(self.live)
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
                self._answered(wait, wait.targets[wait.future.result(PATIENCE)[0]])

    def _died(self, label, how):
        ending = self.stage.logged(self.stage.endings, label)
        assert ending == ENDINGS[how], f"{label} ended as {ending}, after {how}"
        round_trip(self.port)
        del self.live[label]
        self.ended[label] = ending
        self.waits = [wait for wait in self.waits if wait.who != label]

    def _wake(self, label):
        woken = [wait for wait in self.waits if label in wait.targets]
        for wait in woken:
            self.waits.remove(wait)
            self._answered(wait, label)
        return [wait.who for wait in woken]

    def _answered(self, wait, winner):
        if wait.who == HOST:
            index, report = wait.future.result(PATIENCE)
            answer = wait.targets[index], ending_of(report.outcome)
            if report.outcome.kind == "ok":
                self.handles |= report.value()
                self.knows[HOST] = list(self.handles)
        else:
            answer = self.hear(wait.who)
        assert answer == (winner, self.ended[winner]), f"{wait} gave {answer}, not {winner}"
