"""`ralx job` and pueue, through their commands. Each has its state, and its socket, in the trial's folder."""

import json
import os
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from trials import gauges, tasks

HERE = Path.cwd()
os.environ.update(XDG_STATE_HOME=str(HERE), PUEUE_CONFIG_PATH=str(HERE / "pueue.yml"))
STAMPED = "sleep 0.5; date +%s.%N > ended"


def _run(*argv):
    return subprocess.run(argv, check=True, capture_output=True, text=True).stdout


def _timed(*argv):
    began = time.perf_counter()
    _run(*argv)
    return time.perf_counter() - began


class _Ralx:
    def __init__(self, width):
        self.start = ["ralx", "job", "start", "--max-workers", str(width)]
        self.wait = ["ralx", "job", "wait"]

    @contextmanager
    def serving(self):
        """A service takes no seat, and keeps the server from leaving."""
        _run("ralx", "job", "start", "--service", "--", "sleep", str(10 * tasks.PATIENCE))
        try:
            yield self
        finally:
            _run("ralx", "job", "stop")

    def needing(self, id):
        return [*self.start, "--needs", id]

    def successes(self):
        return sum(row["status"] == 0 for row in json.loads(_run("ralx", "job", "list", "--json")))


class _Pueue:
    def __init__(self, width):
        self.start = ["pueue", "add", "--print-task-id", "--escape"]
        self.wait = ["pueue", "wait", "--quiet"]
        self._width = width

    @contextmanager
    def serving(self):
        places = {"pueue_directory": HERE, "runtime_directory": HERE, "unix_socket_path": HERE / "socket"}
        shared = {"use_unix_socket": True, **{name: str(path) for name, path in places.items()}}
        Path("pueue.yml").write_text(json.dumps({"shared": shared}))
        with subprocess.Popen(["pueued"], stdout=subprocess.DEVNULL) as daemon:
            try:
                gauges.until(Path("socket").exists)
                _run("pueue", "parallel", str(self._width))
                yield self
            finally:
                daemon.terminate()

    def needing(self, id):
        return [*self.start, "--after", id]

    def successes(self):
        listed = json.loads(_run("pueue", "status", "--json"))["tasks"].values()
        return sum(task["status"].get("Done", {}).get("result") == "Success" for task in listed)


def _serving(tool, width=2):
    return {"ralx": _Ralx, "pueue": _Pueue}[tool](width).serving()


def start(tool):
    """The command's whole run, with the server running: the median of 15."""
    with _serving(tool) as jobs:
        return {"time": median(_timed(*jobs.start, "--", "sleep", "60") for _ in range(15))}


def cold_start():
    times = []
    for _ in range(5):
        times.append(_timed("ralx", "job", "start", "true"))
        _run("ralx", "job", "stop")
    return {"time": median(times)}


def waited(tool):
    """From a job's last command to the exit of the `wait` that was running: the median of 7."""
    delays = []
    with _serving(tool) as jobs:
        for _ in range(7):
            _run(*jobs.wait, _run(*jobs.start, "--", "sh", "-c", STAMPED).strip())
            delays.append(time.time() - float(Path("ended").read_text()))
    return {"time": median(delays)}


def noticed():
    """To when a hook would find the notice `due`, and on to when it has printed that."""
    due, printed = [], []
    with _serving("ralx") as jobs:
        for _ in range(7):
            _run(*jobs.start, "--label", "b", "--", "sh", "-c", STAMPED)
            gauges.until(lambda: not os.path.exists("ralx/sessions/default/status"))
            due.append(time.time() - (ended := float(Path("ended").read_text())))
            assert _run("ralx", "job", "notices") == "[spawn 'b' finished]\n"
            printed.append(time.time() - ended)
    return {"due": median(due), "time": median(printed)}


def queue(tool, count, width):
    """A command for each job, while the first holds them all back. `drained` is from its end to theirs."""
    os.mkfifo("gate")
    with _serving(tool, width) as jobs:
        gate = _run(*jobs.start, "--", "cat", "gate").strip()
        began = time.perf_counter()
        ids = [_run(*jobs.needing(gate), "--", "true").strip() for _ in range(count)]
        queued = time.perf_counter()
        Path("gate").write_text("")
        _run(*jobs.wait, *ids[-width:])
        drained = time.perf_counter()
        assert jobs.successes() == count + 1
    return {"queued": queued - began, "drained": drained - queued, "time": drained - began}


def idle_hook(count=20_000):
    """What bash runs before a prompt, while a job is running."""
    loop = f'for ((n = 0; n < {count}; n++)); do eval "$PROMPT_COMMAND"; done'
    script = f'eval "$(ralx job hook bash)"; a=$EPOCHREALTIME; {loop}; echo $a $EPOCHREALTIME'
    with _serving("ralx"):
        began, ended = map(float, _run("bash", "-c", script).split())
    return {"time": (ended - began) / count}


def idle_cpu(seconds=5):
    """Of the server, its tree and an attached front end, while a job sleeps."""
    import psutil

    from ralx_workers.system import cpu_time

    with (
        _serving("ralx"),
        subprocess.Popen(["ralx", "job", "wait", "1"], stderr=subprocess.DEVNULL) as client,
    ):
        time.sleep(1)
        server = psutil.Process(int(Path("ralx/sessions/default/server.lock").read_text()))
        pids = [client.pid, server.pid, *(each.pid for each in server.children(recursive=True))]
        before = sum(map(cpu_time, pids))
        time.sleep(seconds)
        used = sum(map(cpu_time, pids)) - before
        client.terminate()
    return {"time": used / 1e9}
