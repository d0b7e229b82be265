"""The random generators and values that an import leaves, of which every worker would get the same copy.

An unused generator of numpy's that the import seeded from the system is seeded again in each worker. For any
other, the import is not shared: its seed may be a constant, which must stay, or the time, which must not.
"""

import gc
import os
import random
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, Self

_NUMPY_SEED_BYTES = 16
_FRESH = 623
"""The position of numpy's global generator until the first number is drawn."""
_HARMLESS_DRAWERS = ("rich", "scipy")
"""They draw only to number a terminal's links, and for the examples in docstrings."""
_DRAWS = "it draws a random value"
_namers: list[object] = []
"""`tempfile`'s makers of names. Each has a generator, which it replaces after a fork."""


class GeneratorWatch:
    """Wrap one import in this. All objects from before it must be frozen."""

    def __init__(self) -> None:
        self.reseed: list[Callable[[], object]] = []
        self._fault = ""
        self._entropy: dict[int, bool] = {}
        """Each seed that numpy has drawn, and whether a value may have come of it."""
        self._is_open = self._is_excused = False

    def __enter__(self) -> Self:
        self._is_open, self._had_torch = True, "torch" in sys.modules
        self._state, self._numpy_state = random.getstate(), _numpy_state()
        if tempfile := sys.modules.get("tempfile"):
            vars(tempfile)["_name_sequence"] = None  # It is made for the first name.
        self._originals = urandom, seed = os.urandom, random.seed

        # A package may keep one of these, so they go on working.
        def watched_urandom(size: int, /) -> bytes:
            drawn = urandom(size)
            if self._is_open:
                self._drew(drawn, sys._getframe(1))
            return drawn

        def watched_seed(a: Any = None, version: int = 2) -> None:
            if a is not None:
                self._fault = "it seeds the global generator of `random`"
            self._note_use()
            seed(a, version)
            self._state = random.getstate()

        self._replace(watched_urandom, watched_seed)
        return self

    def __exit__(self, *_: object) -> None:
        self._is_open = False
        self._replace(*self._originals)
        self._note_use()

    @contextmanager
    def inside(self, package: str) -> Iterator[None]:
        """Wrap each inner import in this."""
        if package not in _HARMLESS_DRAWERS or self._is_excused:
            yield
            return
        self._note_use()
        self._is_excused = True
        try:
            yield
        finally:
            self._is_excused, self._state = False, random.getstate()

    def _note_use(self) -> None:
        if not self._is_excused and random.getstate() != self._state:
            self._fault = _DRAWS

    def _replace(self, urandom: Callable[..., bytes], seed: Callable[..., None]) -> None:
        vars(os)["urandom"] = vars(random)["_urandom"] = urandom
        vars(random)["seed"] = seed

    def _drew(self, drawn: bytes, frame: FrameType | None) -> None:
        if frame and frame.f_code.co_name == "getrandbits" and len(drawn) == _NUMPY_SEED_BYTES:
            self._entropy[int.from_bytes(drawn)] = not self._is_excused
            return
        while frame and frame.f_code.co_name != "<module>" and _is_standard(frame):
            frame = frame.f_back
        if frame and not self._is_excused and not _is_standard(frame):
            self._fault = _DRAWS

    def fault(self) -> str:
        """Why the import cannot be shared, if it cannot. Otherwise this fills `reseed`."""
        if getattr(sys.modules.get("tempfile"), "_name_sequence", None):
            return "it makes a temporary file or directory"
        numpy = sys.modules.get("numpy.random")
        gc.collect()
        namer = vars(sys.modules.get("tempfile", os)).get("_RandomNameSequence")
        found = _living(random.Random, numpy and numpy.BitGenerator, namer)
        _namers.extend(each for each in found if type(each) is namer)
        safe = [*_namers, *(vars(each).get("_rng") for each in _namers)]
        for generator in found:
            if isinstance(generator, random.SystemRandom) or generator in safe:
                continue
            seed: Any = getattr(generator, "_seed_seq", None)
            if getattr(seed, "entropy", None) not in [*self._entropy]:
                return f"it keeps a random generator ({type(generator).__name__})"
            is_global = numpy and generator is numpy.mtrand._rand._bit_generator
            if is_global or str(generator.state) == str(type(generator)(seed).state):
                self._entropy[seed.entropy] = False
            self.reseed.append(generator.__init__)
        if (state := _numpy_state()) != self._numpy_state and (self._numpy_state or state[0] != _FRESH):
            return "it seeds or uses numpy's global generator"
        if torch := sys.modules.get("torch"):
            if torch.initial_seed() < 2**32:
                return "it seeds torch's generator"
            self.reseed += [] if self._had_torch else [torch.default_generator.seed]
        return self._fault or (_DRAWS if any(self._entropy.values()) else "")


def _numpy_state() -> tuple[int, ...]:
    if numpy := sys.modules.get("numpy.random"):
        _, key, position, *_ = numpy.get_state()
        return position, int(key[1])
    return ()


def _is_standard(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).partition(".")[0] in sys.stdlib_module_names


def _living(*bases: Any) -> list[Any]:
    objects = gc.get_objects()
    kinds = {kind for kind in set(map(type, objects)) if any(base in kind.__mro__ for base in bases)}
    return [each for each in objects if type(each) in kinds] if kinds else []
