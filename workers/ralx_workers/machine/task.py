"""Our Dask task. It holds one of the machine's slots for a worker, which is a process of its own."""

import threading
from queue import SimpleQueue

import distributed
from distributed import threadpoolexecutor

from ralx_workers.machine.host_link import HostLink, Order

_links: dict[tuple[str, str], HostLink] = {}
"""By the Dask worker's address and the host's relay."""
_lock = threading.Lock()


def serve(name: str, relay: str, lost_after: float, ticket: int) -> bool:
    """Claim the ticket and, if the host grants that, outlast its worker. False if it got no answer."""
    worker, orders = distributed.get_worker(), SimpleQueue[Order]()
    with _lock:
        if (key := (worker.address, relay)) not in _links:
            _links[key] = HostLink(worker, name, relay, lost_after, lambda: _forget(key))
        link = _links[key]
        run = link.claim(ticket, orders.put)
    has_seceded = False
    while True:
        match orders.get():
            case "leave the slot":
                # The scheduler is told once. From then on, only the pool of threads counts this task.
                (threadpoolexecutor.secede if has_seceded else distributed.secede)()
                has_seceded = True
            case "take a slot":
                distributed.rejoin()
                link.seated(run)
            case ending:
                return ending == "end"


def _forget(key: tuple[str, str]) -> None:
    with _lock:
        del _links[key]
