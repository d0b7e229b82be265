"""Real `dask scheduler` and `dask worker` processes, on loopback or in a network namespace."""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

PATIENCE = 30
DASK = str(Path(sys.executable).with_name("dask"))


class Dask:
    """Use it in a `with`. Each process writes its log to a file in `folder`."""

    def __init__(self, folder, *options, host="127.0.0.1", under=(), env=None):
        """`options` are the scheduler's, and `under` is a command to run it with."""
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.file = self.folder / "scheduler.json"
        self.workers = {}
        self._processes = []
        self.scheduler = self._start(
            "scheduler",
            [*under, DASK, "scheduler", "--port=0", f"--scheduler-file={self.file}", *options],
            host,
            env,
        )

    @property
    def address(self):
        def written():
            with suppress(FileNotFoundError, ValueError):
                return json.loads(self.file.read_text())["address"]

        return self._until(written, self.scheduler, "scheduler")

    def add_worker(self, name, *options, threads=2, host="127.0.0.1", under=(), env=None, waits=True):
        """With no nanny, so that the process is the Dask worker itself, and stays dead if it is killed."""
        command = [*under, DASK, "worker", f"--scheduler-file={self.file}", "--no-nanny", f"--name={name}"]
        command += [f"--nthreads={threads}", "--memory-limit=0", *options]
        self.workers[name] = self._start(name, command, host, env)
        if waits:
            self.wait_for(name)
        return self.workers[name]

    def wait_for(self, *names):
        for name in names:
            self._until(lambda name=name: "Registered to" in self.log(name), self.workers[name], name)

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._processes:
            below = []
            with suppress(psutil.Error):
                below = psutil.Process(process.pid).children(recursive=True) if process.poll() is None else []
            process.kill()
            process.wait()
            psutil.wait_procs(below, PATIENCE)  # A launcher ends with its Dask worker.

    def _start(self, name, command, host, env):
        variables = {
            **{key: value for key, value in os.environ.items() if key in ("PATH", "HOME", "LANG", "TMPDIR")},
            "DASK_TEMPORARY_DIRECTORY": str(self.folder),
            "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
            # It only measures the event loop, and at 20 ms is most of what an idle process costs.
            "DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL": "500ms",
            **(env or {}),
        }
        place = [f"--host={host}"] if host else []  # Otherwise the command has its own --listen-address.
        command = [*command, *place, "--no-dashboard", f"--dashboard-address={host or '127.0.0.1'}:0"]
        with open(self.folder / f"{name}.log", "w") as log:
            process = subprocess.Popen(
                command, cwd=self.folder, env=variables, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        self._processes.append(process)
        return process

    def _until(self, find, process, name):
        """Dask's commands give no event to wait on."""
        deadline = time.monotonic() + PATIENCE
        while not (found := find()):
            assert process.poll() is None and time.monotonic() < deadline, self.log(name)
            time.sleep(0.01)
        return found
