"""A cluster of a test's own, hosts on it, and blocks that count their starts in a file."""

import json
import subprocess
import sys
import time

import pytest

import ralx
from cluster.dask_processes import Dask
from ralx_workers import Cluster
from ralx_workers.events import ClusterTrouble
from workers.rig import PATIENCE, Gate, Host

LOST_AFTER = 4.0


class Scene(Dask):
    def __init__(self, folder, *options, **settings):
        super().__init__(folder, *options, **settings)
        self.hosts = []

    def host(self, lost_after=30.0, **options):
        cluster = Cluster(self.address, ralx.__version__, ["workers.rig"], lost_after)
        self.hosts.append(Host(cluster=cluster, **{"grace": 1, **options}))
        self.hosts[-1].supervisor.reach_cluster()
        return self.hosts[-1]

    def gate(self, name="gate"):
        return Gate(self.folder / name)

    def ask(self, expression):
        """Its value as JSON, with `client` in scope. A Dask client would leave threads in this process."""
        program = (
            "import gc; gc.disable()\n"
            "import json, os, sys, threading, distributed, psutil\n"
            "with distributed.Client(sys.argv[1]) as client: print(json.dumps(eval(sys.argv[2])))\n"
            "sys.stdout.flush(); os._exit(0)"  # Taking Dask's modules apart is a third of the cost.
        )
        done = subprocess.run(
            [sys.executable, "-c", program, self.address, expression], capture_output=True, timeout=PATIENCE
        )
        assert done.returncode == 0, done.stderr.decode()
        return json.loads(done.stdout)

    def counted(self, name, gate=None):
        """A block that notes its pid, and any earlier start that still lives. Then it counts."""
        path = str(self.folder / f"{name}.starts")

        def block(port, scope):
            import os
            import time

            with open(path, "a+") as file:
                file.seek(0)
                earlier = [line.split()[0] for line in file]
                print(os.getpid(), *(pid for pid in earlier if os.path.exists(f"/proc/{pid}")), file=file)
            for n in range(10**6 if gate is None and not earlier else 3):
                port.surface(n)
                if n == 2:
                    print("counting", flush=True)
                time.sleep(0.005)
            return gate and gate.wait(scope)

        return block

    def starts(self, name):
        """The pid of each. None may have begun beside another."""
        lines = (self.folder / f"{name}.starts").read_text().splitlines()
        assert all(len(line.split()) == 1 for line in lines), lines
        return [*map(int, lines)]

    def __exit__(self, *_):
        try:
            for host in self.hosts:
                host.close()
        finally:
            super().__exit__()


@pytest.fixture
def scene(tmp_path, ready_clients, monkeypatch):
    monkeypatch.setattr("ralx_workers.host.dask_process._process", ready_clients.start)
    with Scene(tmp_path) as made:
        yield made


def troubles(host, count=1):
    return [
        each.text
        for each in host.until(lambda: host.of(ClusterTrouble)[count - 1 :] and host.of(ClusterTrouble))
    ]


def eventually(find):
    """For what gives no event."""
    deadline = time.monotonic() + PATIENCE
    while not (found := find()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found
