"""How a library tells the checker the type of a builtin. `notation` reads these strings."""

from typing import Final, NamedTuple

AS_WRITTEN: Final = {
    "_spawn-labelled": "spawn",
    "_spawn-job": "spawn",
    "_par-options": "par",
    "_par-settled-options": "par-settled",
}
"""The builtins that stand for a form of another, each with the name that the script has there."""
OPTIONS_AT: Final = {"_spawn-job": 0, "_par-options": 2, "_par-settled-options": 2}
"""Which argument is the written record of options."""


class Signature(NamedTuple):
    type: str
    """A computation type, such as `{a -> graded b} -> [a] -> Unit`."""
    checks_result: bool = False
    """Its result comes from outside the program, and is checked at run time against the program's uses."""
    decoder: bool = False
    """It reads a byte pipe and writes nothing, so no stage may follow it."""
    prelude: bool = False
    """A top-level binding that hides it earns a warning."""
