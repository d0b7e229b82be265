"""The table of builtins, which `@builtin` fills as each family's module is imported."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

from ralx.checker.signatures import Signature
from ralx.runtime.errors import ARGUMENT_CHECKS, BUILTIN
from ralx.runtime.values import Map, Native, Value

F = TypeVar("F", bound=Callable[..., Value])


class Topic(NamedTuple):
    """One public name, as `help`, `explain` and the reference present it."""

    call: str
    signature: Signature
    summary: str
    family: str
    """The module that defines it."""

    @property
    def type(self) -> str:
        from ralx.checker.printing import show_signature

        return show_signature(self.signature)


REGISTERED: dict[str, tuple[Native, Topic]] = {}


def builtin(
    name: str, type: str, summary: str, *, prelude: bool = False, decoder: bool = False
) -> Callable[[F], F]:
    """Declare `function(cx, *args)` as a builtin of the given type, with its help line.

    A keyword-only parameter `site` gives it the type to check its result against, and `bindings` gives it
    the session's bindings.
    """

    def register(function: F) -> F:
        code = function.__code__
        params = code.co_varnames[1 : code.co_argcount]
        extras = code.co_varnames[code.co_argcount : code.co_argcount + code.co_kwonlyargcount]
        function.__code__ = code.replace(co_name=BUILTIN + name)
        ARGUMENT_CHECKS[function.__code__] = partial(_fits, type, params)
        signature = Signature(type, checks_result="site" in extras, decoder=decoder, prelude=prelude)
        topic = Topic(" ".join((name, *params)), signature, summary, function.__module__.rpartition(".")[2])
        REGISTERED[name] = Native(name, function, len(params), extras), topic
        return function

    return register


prelude = partial(builtin, prelude=True)
decoder = partial(builtin, decoder=True)
"""See `Signature` for what these two kinds of builtin are."""


def _fits(signature: str, params: tuple[str, ...], variables: Map) -> bool:
    from ralx.runtime.values.type_check import fits_signature

    return fits_signature(signature, [variables[name] for name in params])
