"""The process that takes over a broker when its owner exits, for the commands that were left running.

Without a broker their calls would fail with ENOSYS, and a `git gc` in the background would keep its locks.
"""

import os
import pickle
from typing import NoReturn

from ralx_workers.sandbox.broker.loop import Broker
from ralx_workers.sandbox.side_process import only_owner
from ralx_workers.system import receive


def main() -> NoReturn:
    """It stays in the owner's terminal session, by which it knows the commands that have left that."""
    owner = only_owner()
    os.setpgid(0, 0)
    with owner:
        message, fds = receive(owner, 1 << 20)
    base_rules, abilities, forker = pickle.loads(message)
    Broker(base_rules, abilities, forker, fds).run()
    os._exit(0)
