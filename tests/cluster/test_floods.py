"""D20: much data, many machines and many attempts delay no ping for long, so no healthy machine is lost."""

import socket
import sys
import threading
import time
from contextlib import contextmanager, suppress
from types import SimpleNamespace

import pytest

import ralx
from ralx_workers import Cluster, SpawnOptions
from ralx_workers.host.tickets import Tickets
from ralx_workers.wire.cluster_messages import Machines
from workers.rig import Host


@contextmanager
def slow_way_to(address, bytes_a_second):
    """Another address of that scheduler."""
    sockets, threads = [], []

    def start(work, *arguments):
        threads.append(threading.Thread(target=work, args=arguments))
        threads[-1].start()

    def carry(source, sink):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                sink.sendall(data)
                time.sleep(len(data) / bytes_a_second)
            sink.shutdown(socket.SHUT_WR)

    def accept():
        with suppress(OSError):
            while True:
                near = listener.accept()[0]
                far = socket.create_connection(("127.0.0.1", int(address.rpartition(":")[2])))
                sockets.extend([near, far])
                start(carry, near, far)
                start(carry, far, near)

    sockets.append(listener := socket.create_server(("127.0.0.1", 0)))
    start(accept)
    try:
        yield f"tcp://127.0.0.1:{listener.getsockname()[1]}"
    finally:
        for each in sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
        for thread in threads:
            thread.join()
        for each in sockets:
            each.close()


@pytest.mark.cluster
@pytest.mark.parametrize("sent, returned", [(0, 1 << 20), (1 << 20, 0)], ids=["results", "tasks"])
def test_data_that_takes_longer_than_a_lease_to_cross_a_slow_link_loses_no_machine(scene, sent, returned):
    scene.add_worker("first", threads=32)
    with slow_way_to(scene.address, 4 << 20) as address:
        scene.hosts.append(host := Host(cluster=Cluster(address, ralx.__version__, ["workers.rig"], 10)))
        host.supervisor.reach_cluster()
        data = bytes(sent)
        handles = [host.spawn(lambda *_: (len(data), bytes(returned)), waits=False) for _ in range(32)]
        reports = [host.join(handle) for handle in handles]
        assert {each.outcome.message for each in reports} == {""}
        assert all(each.value() == (sent, bytes(returned)) for each in reports)


def test_a_machine_that_joins_costs_no_more_for_each_waiting_attempt_in_a_large_cluster():
    class Waiting(SimpleNamespace):
        __hash__ = object.__hash__

    def calls(machines):
        tickets, made = Tickets(lambda _: None, pytest.fail, pytest.fail), []
        for id in range(500):
            tickets.request(Waiting(id=id, depth=0, options=SpawnOptions("x", resources={"GPU": 1})))
        tickets.issue_due()
        sys.setprofile(lambda *_: made.append(None))
        try:
            tickets.see(Machines({f"tcp://{n}": (8, {"GPU": 1}) for n in range(machines)}, [], {}))
        finally:
            sys.setprofile(None)
        return len(made)

    assert calls(200) < 2 * calls(2)
