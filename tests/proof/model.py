"""The delivery contract as plain lists. It imports nothing of ralx, and knows no flag, claim or pipe."""

from collections import Counter
from copy import deepcopy
from dataclasses import dataclass, field
from typing import NamedTuple

HOST = ""


class Turn(NamedTuple):
    label: str
    ending: tuple | None
    """Outcome and status, or None for a `notify` or for readiness."""
    values: list


@dataclass
class Job:
    """What D17 says of one worker. A bare spawn has the defaults."""

    needs: list = field(default_factory=list)
    retries: int = 0
    is_service: bool = False
    is_probed: bool = False
    """It says when it is ready."""
    in_service: bool = False
    attempts: int = 0
    is_ready: bool = False
    was_ready: bool = False


@dataclass
class World:
    """One way that things may have gone."""

    generation: int = 0
    born_in: dict = field(default_factory=dict)
    batches: dict = field(default_factory=dict)
    overflowed: Counter = field(default_factory=Counter)
    inbox: list = field(default_factory=list)
    dropped: list = field(default_factory=list)
    screen: list = field(default_factory=list)
    """Values pulled into the live frame, and boundary turns, since the last look."""

    def begin_turn(self):
        self.born_in[HOST] = self.generation

    def spawn(self, parent, label):
        self.born_in[label] = self.born_in[parent]
        self.batches[label] = []

    def surface(self, label, value):
        (self.screen if label == HOST else self.batches[label]).append(value)

    def overflow(self, label):
        self.overflowed[label] += 1

    def notify(self, label, value):
        self._post(Turn(label, None, [value]))

    def get_ready(self, label):
        self._post(Turn(label, None, []))

    def settle(self, label, ending):
        marker = [("overflow", self.overflowed[label])] if self.overflowed[label] else []
        self._post(Turn(label, ending, self.batches.pop(label) + marker))

    def pull(self, label, *awaiters):
        """The first awaiter that can still be shown takes the batch, if there is one."""
        able = [who for who in awaiters if who == HOST or self.born_in[who] == self.generation]
        if able and (batch := self._batch(label)):
            self.inbox.remove(batch)
            for value in batch.values:
                self.surface(able[0], value)

    def pull_some(self, label, count):
        """The host's `await` is interrupted after `count` values, and the rest keep their place."""
        batch = self._batch(label)
        if batch and count < len(batch.values):
            self.screen += batch.values[:count]
            del batch.values[:count]
        else:
            self.pull(label, HOST)

    def boundary(self, count=None, awaited=None):
        for turn in [turn for turn in self.inbox if turn is not self._batch(awaited)][:count]:
            self.inbox.remove(turn)
            self.screen.append(turn)

    def clear(self):
        self.generation += 1
        self.dropped += self.inbox
        self.inbox = []

    def _post(self, turn):
        (self.inbox if self.born_in[turn.label] == self.generation else self.dropped).append(turn)

    def _batch(self, label):
        return next((turn for turn in self.inbox if turn.label == label and turn.ending), None)


class Model:
    """Every world that agrees with what has been seen. A race adds worlds, and a look rules some out."""

    def __init__(self):
        self.worlds = [World()]

    def do(self, move, *args):
        for world in self.worlds:
            move(world, *args)

    def either(self, histories):
        """Any one of these happened. A history is a list of moves, each with its arguments."""
        before, self.worlds = self.worlds, []
        for start in before:
            for history in histories:
                world = deepcopy(start)
                for move, *args in history:
                    move(world, *args)
                if world not in self.worlds:
                    self.worlds.append(world)

    def look(self, screen, dropped):
        def view(world):
            return world.screen, sorted(turn.label for turn in world.dropped)

        seen, legal = (screen, sorted(dropped)), [view(world) for world in self.worlds]
        self.worlds = [world for world in self.worlds if view(world) == seen]
        assert self.worlds, f"shown and dropped: {seen}\nbut the contract allows only: {legal}"
        for world in self.worlds:
            world.screen = []
