"""The executor: runs a callable in a process of its own and delivers what it surfaces exactly once.

These are the words that every process shares. Programs import them from here, and the executor's own modules
from where they are defined. The others that programs may import are named in setup.cfg.
"""

from ralx_workers.cancellation import *  # noqa: F403
from ralx_workers.cluster import *  # noqa: F403
from ralx_workers.data import *  # noqa: F403
from ralx_workers.events import *  # noqa: F403
from ralx_workers.limits import *  # noqa: F403
from ralx_workers.port import *  # noqa: F403
from ralx_workers.text import *  # noqa: F403
