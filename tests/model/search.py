"""The breadth-first search of every state of a scenario, and the shortest trace to a violation."""

from collections import deque
from enum import Enum
from typing import NamedTuple

from model.invariants import Violation, check_end, check_world
from model.world import FAULTS
from ralx_workers.options import SpawnOptions
from ralx_workers.wire.codec import decode, decode_record
from ralx_workers.wire.messages import parse
from ralx_workers.wire.session_messages import ToServer


class Totals(NamedTuple):
    states: int
    transitions: int
    collector_states: int


class Counterexample(AssertionError):
    def __init__(self, fault, trace):
        self.invariant = fault.invariant if isinstance(fault, Violation) else "exception"
        self.trace = trace
        lines = (f"{number:3}. {line}" for number, line in enumerate(trace, 1))
        super().__init__("\n".join([f"{type(fault).__name__}: {fault}", *lines]))


def explore(first, most=100_000):
    """Raises `Counterexample`. A world with more than `most` states fails too, so none is cut short."""
    numbers = {}

    def key(world):
        return tuple([numbers.setdefault(part, len(numbers)) for part in world.parts()])

    # A path is the path before it and one step, so the states share their common beginnings.
    seen, frontier, transitions = {key(first)}, deque([(first, None)]), 0
    while frontier:
        world, path = before = frontier.popleft()
        try:
            steps = list(world.steps())
            if all(step[0] in FAULTS for step in steps):
                check_end(world)
            for step in steps:
                path = before[1], step
                after = world.after(step)
                if (state := key(after)) not in seen:
                    check_world(after)
                    seen.add(state)
                    frontier.append((after, path))
        except Exception as fault:
            raise Counterexample(fault, _trace(first, path)) from fault
        transitions += len(steps)
        assert len(seen) <= most, f"the scenario has more than {most:,} states"
    return Totals(len(seen), transitions, len(first.snapshots.pickles))


def _trace(world, path):
    steps, lines = [], []
    while path:
        path, step = path
        steps.insert(0, step)
    for step in steps:
        lines.append(_describe(world, *step))
        if len(lines) < len(steps):  # The last may be the one that raises.
            world = world.after(step)
    return lines


def _describe(world, method, name, *args):
    if method == "does":
        return f"{name}: {_words(args)}"
    if method == "is_heard":
        return f"the collector, from {name}: {_call(*world.processes[name].outbox[0])}"
    return f"{name or 'the collector'} {method.replace('_', ' ')} {_words(args)}".rstrip()


def _call(method, *args):
    if method == "message":
        return _words([parse(args[1])[0]])
    if method == "request":
        return _words([decode_record(ToServer, args[2])[0]])
    if method in ("card", "notify"):
        return decode(args[1])[0]
    return _call(*args[1:]) if method == "call" else _words([method, *args])


def _words(things):
    return " ".join(_word(thing) for thing in things if thing not in ((), []))


def _word(thing):
    if isinstance(thing, SpawnOptions):
        return thing.label
    if isinstance(thing, tuple):
        return f"{type(thing).__name__.removeprefix('tuple')}({_words(thing)})"
    return thing.name if isinstance(thing, Enum) else str(thing)
