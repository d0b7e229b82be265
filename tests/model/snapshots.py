"""Numbers for the states of a graph of objects, so that a method is run only once on each state."""

import marshal
import pickle
import zlib
from collections import Counter, OrderedDict
from enum import Enum
from functools import cache, partial
from hashlib import blake2b
from types import FunctionType, MethodType

_ATOMS = frozenset({type(None), bool, int, float, str, bytes})


def fingerprint(root):
    """Equal for two graphs only if they have the same classes, attributes, order and sharing.

    It lists no attribute, so one that is added later counts too. A type that it cannot see into is an error.
    """
    numbers = {}

    def walk(thing):
        if id(thing) in numbers:
            return numbers[id(thing)]
        name, has_identity, parts_of = _shape(type(thing))
        if has_identity:
            numbers[id(thing)] = (len(numbers),)
        form = [name]
        for part in parts_of(thing):
            form.append(part if type(part) in _ATOMS else walk(part))
        return form

    # Later versions of this format tell equal strings apart by their identity.
    return blake2b(marshal.dumps(walk(root), 2), digest_size=16).digest()


@cache
def _shape(kind):
    """A type's name, whether it matters that two references lead to one object, and how to get its parts."""
    name = kind.__qualname__
    if issubclass(kind, tuple):
        return name, False, tuple
    if issubclass(kind, Enum):
        return name, False, lambda member: [member.name]
    if issubclass(kind, Exception):
        return name, False, lambda error: [error.args, *vars(error).items()]
    if kind is MethodType:
        return name, False, lambda method: [method.__func__.__qualname__, method.__self__]
    if kind is FunctionType:
        return name, False, _name_of_function
    if kind is partial:
        return name, False, lambda call: [call.func, call.args, *call.keywords.items()]
    if kind in (dict, OrderedDict, Counter):
        return name, True, lambda table: [*table, *table.values()]
    if kind in (list, set):
        return name, True, list
    if any(base.__module__ in ("builtins", "collections", "itertools") for base in kind.__mro__[:-1]):
        raise TypeError(f"the fingerprint cannot see into a {kind.__name__}")
    slots = [slot for base in kind.__mro__ for slot in vars(base).get("__slots__", ())]

    def attributes(thing):
        named = getattr(thing, "__dict__", {})
        return [" ".join(named), *named.values(), *map(thing.__getattribute__, slots)]

    return name, True, attributes


def _name_of_function(function):
    if "<" in function.__qualname__:
        raise TypeError("the fingerprint cannot see into a lambda or a closure")
    return [function.__module__, function.__qualname__]


class Snapshots:
    """State 0 is `first`. Each new state is given to `check`."""

    def __init__(self, first, check):
        self.pickles = []
        self._check = check
        self._numbers = {}
        self._calls = {}
        self._spares = OrderedDict()
        """The objects that the latest calls left behind, each of which saves one `load`."""
        self._number(first)

    def load(self, number):
        return pickle.loads(zlib.decompress(self.pickles[number]))

    def run(self, number, call):
        """The state that `run(*call)` leads to, and what it returned."""
        if (known := self._calls.get((number, call))) is None:
            thing = self._spares.pop(number, None) or self.load(number)
            result = thing.run(*call)
            known = self._calls[number, call] = self._number(thing), result
            self._spares[known[0]] = thing
            if len(self._spares) > 2000:
                self._spares.popitem(last=False)
        return known

    def _number(self, thing):
        if (key := fingerprint(thing)) not in self._numbers:
            self._check(thing)
            self._numbers[key] = len(self.pickles)
            self.pickles.append(zlib.compress(pickle.dumps(thing), 1))
        return self._numbers[key]
