"""Running one contender once: in a fresh process, with an empty home, and with its answer checked."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from time import perf_counter

BIN = Path(sys.executable).parent
PATH = os.pathsep.join([str(BIN), os.environ["PATH"], str(BIN.parent / "peers/bin")])
"""The last is where `make bench` puts what it takes from conda-forge."""
CORES = os.sched_getaffinity(0)
PATIENCE = 400
HOME = tempfile.TemporaryDirectory(prefix="ralx-bench-")
"""It holds no configuration, and lasts for the whole run so that a peer may keep caches there."""
ENVIRONMENT = {"PATH": PATH, "HOME": HOME.name, "LANG": "C.UTF-8", "TERM": "dumb"}

PACKAGES = {"pebble": ["pebble"], "data_tools": ["loky", "pandas", "sklearn"], "cluster": ["distributed"]}

SHELLS = {
    "ralx": ["ralx", "-c"],
    "attached": ["ralx", "--session", "bench", "-c"],
    "bash": ["bash", "-c"],
    "xonsh": ["xonsh", "--no-rc", "-c"],
    "nu": ["nu", "--no-config-file", "--no-std-lib", "-c"],
    "python": [sys.executable, "-c"],
}


class Missing(Exception):
    """Names a peer that is not installed."""


@contextmanager
def _started(argv, cores=CORES, **variables):
    if (program := shutil.which(argv[0], path=PATH)) is None:
        raise Missing(argv[0])
    with tempfile.TemporaryDirectory(dir=HOME.name) as folder:
        os.sched_setaffinity(0, cores)
        began = perf_counter()
        process = subprocess.Popen(
            [program, *argv[1:]],
            cwd=folder,
            env=ENVIRONMENT | variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            text=True,
        )
        os.sched_setaffinity(0, CORES)
        watchdog = threading.Timer(PATIENCE, process.kill)
        watchdog.start()
        try:
            with process:
                yield process, began
        finally:
            watchdog.cancel()
    if process.returncode:
        sys.exit(f"{' '.join(argv)[:200]}: ended with status {process.returncode}")


def _check(argv, output, expected):
    if output != expected:
        sys.exit(f"{' '.join(argv)[:200]}: printed {output!r:.200}, not {expected!r:.200}")


def script(shell, code, *lines, one_core=False):
    """`time` is the whole run of a script that prints `lines`. `work` is from its first line to its last."""
    argv = [*SHELLS[shell], code]
    with _started(argv, {max(CORES)} if one_core else CORES) as (process, began):
        output = [(line, perf_counter()) for line in process.stdout]
        process.wait()
        ended = perf_counter()
    _check(argv, [line for line, _ in output], [f"{line}\n" for line in lines])
    return {"time": ended - began, "work": output[-1][1] - output[0][1]}


def gnu_parallel(count, width, *command):
    """The whole run of a `command` that echoes, after any options. The answers may come in any order."""
    argv = ["parallel", "--plain", "--jobs", str(width), *command, ":::", *map(str, range(count))]
    with _started(argv, PARALLEL_SHELL="/bin/sh") as (process, began):
        output = process.communicate()[0]
        ended = perf_counter()
    _check(argv, sorted(map(int, output.split())), list(range(count)))
    return {"time": ended - began}


def trial(contender, name, *arguments):
    """The figures of one function of `trials`."""
    for package in PACKAGES.get(contender, ()):
        if find_spec(package) is None:
            raise Missing(package)
    if "pueue" in arguments and shutil.which("pueue", path=PATH) is None:
        raise Missing("pueue")
    code = f"import json, trials.with_{contender} as it; print(json.dumps(it.{name}(*{arguments})))"
    with _started([sys.executable, "-c", code], PYTHONPATH=str(Path(__file__).resolve().parent)) as (
        process,
        _,
    ):
        output = process.communicate()[0]
    return json.loads(output)
