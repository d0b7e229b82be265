"""The executor: runs a callable in a process of its own and delivers what it surfaces exactly once.

These are the words that every process shares. Programs import them from here, and the executor's own modules
from where they are defined. The others that programs may import are named in setup.cfg.
"""

from typing import TYPE_CHECKING

from ralx_workers.cancellation import *  # noqa: F403
from ralx_workers.cluster import *  # noqa: F403
from ralx_workers.data import *  # noqa: F403
from ralx_workers.limits import *  # noqa: F403
from ralx_workers.options import *  # noqa: F403
from ralx_workers.port import *  # noqa: F403
from ralx_workers.results import *  # noqa: F403
from ralx_workers.text import *  # noqa: F403

if TYPE_CHECKING:
    from ralx_workers.events import *  # noqa: F403
else:

    def __getattr__(name):
        """Only a host has events, so a launcher never loads them."""
        if name[:1].isupper():
            from ralx_workers import events

            if hasattr(events, name):
                globals()[name] = getattr(events, name)
                return globals()[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
