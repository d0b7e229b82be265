"""Sparing each fork of the launcher the hooks of `threading` and `logging`.

They mend the locks that other threads held at a fork, and the launcher has no other thread. So they are
withheld, until a worker registers them for its own forks or a preloaded module shows a need for them.
"""

import os
from collections.abc import Callable
from importlib import import_module

_register = os.register_at_fork
_withheld: list[dict[str, Callable[[], object]]] = []


def withhold() -> None:
    """Call this before anything else imports those two."""
    vars(os)["register_at_fork"] = lambda **hooks: _withheld.append(hooks)
    import_module("threading")
    import_module("logging")
    vars(os)["register_at_fork"] = _register_after_them


def release() -> None:
    vars(os)["register_at_fork"] = _register
    while _withheld:
        _register(**_withheld.pop(0))


def _register_after_them(**hooks: Callable[[], object]) -> None:
    """Any other hook may start a thread or log something."""
    release()
    _register(**hooks)
