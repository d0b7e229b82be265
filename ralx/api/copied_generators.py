"""Telling the program when its tasks draw the same numbers, each from its own copy of a global generator.

The copy is left as it is, since nothing shows whether the program chose its seed.
"""

import logging
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from typing import Any
from weakref import WeakKeyDictionary

from ralx.api.lending import Lender, Line, Serve, Ticket
from ralx.api.task_end import at_end
from ralx_workers.wire.inherited import Reduced

_MOST_REMEMBERED = 4096


class _Draws:
    """In the program: the states that the tasks of one executor or session have drawn from."""

    def __init__(self) -> None:
        self._first: dict[tuple[int, int], object] = {}
        self.warned: dict[str, object] = {}

    def serve(self, generator: object, connection: Connection) -> None:
        key, task = (id(generator), hash(connection.recv_bytes())), object()
        if len(self._first) > _MOST_REMEMBERED:
            self._first.clear()
        # Tasks end at once, and `setdefault` is atomic.
        if self._first.setdefault(key, task) is not task and self.warned.setdefault("by", task) is task:
            logging.getLogger("ralx").warning(
                "ralx: tasks drew the same random numbers, since each has its own copy of %s. "
                "Make the generator in the task, or pass each task a seed of its own.",
                _name_of(generator),
            )
        connection.send_bytes(b"")


_draws: WeakKeyDictionary[Lender, _Draws] = WeakKeyDictionary()


def reduce(generator: Any, lender: Lender, lend: Callable[[Serve], Ticket]) -> Reduced | None:
    if (draws := _draws.setdefault(lender, _Draws())).warned:
        return None
    make, args, *state = generator.__reduce__()
    return make, args, (lend(partial(draws.serve, generator)), *state), None, None, _watch


def _name_of(generator: object) -> str:
    for home, module in sys.modules.copy().items():
        for name, value in (vars(module).copy() if type(module) is type(sys) else {}).items():
            if value is generator:
                return f"the global `{name}` of {home}"
    return f"a {type(generator).__name__} that a global, a class or `initargs` holds"


def _watch(generator: Any, sent: tuple[Any, ...]) -> None:
    """In the task."""
    ticket, *state = sent
    if state and state[0] is not None:
        generator.__setstate__(state[0])
    start, seedings = pickle.dumps(generator), []

    def seed(method: Callable[..., None], *args: object, **kwargs: object) -> None:
        seedings.append(method)
        method(*args, **kwargs)

    def report() -> None:
        if seedings or pickle.dumps(generator) == start:
            return
        # The `seed` of a `RandomState` cannot be watched, but different seeds leave different keys.
        key = repr(generator.get_state(legacy=False)["state"].get("key")) if is_legacy else ""
        with suppress(OSError, EOFError):
            Line(ticket).ask(start + key.encode())

    is_legacy = type(generator).__name__ == "RandomState"
    if type(generator).__name__ == "Random":
        vars(generator).update(
            {name: partial(seed, getattr(generator, name)) for name in ("seed", "setstate")}
        )
    at_end(report)
