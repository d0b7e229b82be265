"""The process that takes over a broker when its owner exits, for the commands that were left running.

Without a broker their calls would fail with ENOSYS, and a `git gc` in the background would keep its locks.
"""

import os
import pickle
import socket
from typing import NoReturn

from ralx_workers.sandbox.broker.loop import Broker
from ralx_workers.system import close_all_but


def main() -> NoReturn:
    """It stays in the owner's terminal session, by which it knows the commands that have left that."""
    close_all_but(())
    os.chdir("/")
    os.setpgid(0, 0)
    message, fds, _, _ = socket.recv_fds(socket.socket(fileno=0), 1 << 20, 2)
    base_rules, abilities, forker = pickle.loads(message)
    Broker(base_rules, abilities, forker, fds).run()
    os._exit(0)
