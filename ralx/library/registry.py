"""The table of builtins, which `@builtin` fills as each family's module is imported."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

from ralx.checker.signatures import Signature
from ralx.runtime.errors import ARGUMENT_CHECKS, BUILTIN
from ralx.runtime.values import Map, Native, Value

F = TypeVar("F", bound=Callable[..., Value])


class BuiltinDefinition(NamedTuple):
    native: Native
    signature: Signature
    summary: str
    params: tuple[str, ...]
    family: str
    """The module that defines it."""


REGISTERED: dict[str, BuiltinDefinition] = {}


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
        REGISTERED[name] = BuiltinDefinition(
            Native(name, function, len(params), extras),
            Signature(type, checks_result="site" in extras, decoder=decoder, prelude=prelude),
            summary,
            params,
            function.__module__.rpartition(".")[2],
        )
        return function

    return register


def _fits(signature: str, params: tuple[str, ...], variables: Map) -> bool:
    from ralx.runtime.values.type_check import fits_signature

    return fits_signature(signature, [variables[name] for name in params])
