"""The doctor's trial of ralx itself: a fresh `ralx` runs a command, spawns, and kills a worker's tree."""

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Mapping

from ralx_workers import system

STEPS = ("run a command", "spawn a worker", "kill a worker's tree")

# Each step that succeeds prints one line.
_SCRIPT = """
let [leave_tree, find_tree] = !{args}
let run = { |code| ./python -I -S -c $code }
run 'print("ran")'
echo !{await !{spawn { return spawned }}}[value]
await !{spawn { run $leave_tree }}
run $find_tree
"""

# Two orphans, in a session of their own, hold a lock. If nothing kills them, they end with the trial.
_LEAVE_TREE = """
import fcntl, os, time
lock = open("lock", "x")
fcntl.flock(lock, fcntl.LOCK_EX)
reader, writer = os.pipe()
if os.fork():
    os.read(reader, 1)
else:
    os.setsid()
    if os.fork():
        os.write(writer, b".")
    for _ in range(600):
        if os.path.exists(lock.name):
            time.sleep(0.1)
"""

_FIND_TREE = """
import fcntl, sys
try:
    fcntl.flock(lock := open("lock"), fcntl.LOCK_EX | fcntl.LOCK_NB)
except BlockingIOError:
    sys.exit("its commands outlived it")
print("killed")
"""


def try_ralx(patience: float = 20.0) -> tuple[int, str]:
    """How many of `STEPS` succeeded, and why the next did not. It gives up after `patience` seconds."""
    with tempfile.TemporaryDirectory(prefix="ralx-doctor-") as folder:
        arguments = ["-c", _SCRIPT, _LEAVE_TREE, _FIND_TREE]
        lines, why = run_ralx(arguments, folder, patience, cwd=folder, env=os.environ)
    return len(lines), why


def run_ralx(
    arguments: list[str], folder: str, patience: float, *, cwd: str, env: Mapping[str, str]
) -> tuple[list[str], str]:
    """The lines that it printed, and why it printed no more. `folder` gets its files, and a `python`."""
    # A process that is left behind would keep a pipe open.
    with open(f"{folder}/out", "w+b") as out, open(f"{folder}/err", "w+b") as err:
        os.symlink(sys.executable, f"{folder}/python")
        with subprocess.Popen(
            [sys.executable, "-P", "-m", "ralx", *arguments],
            cwd=cwd,
            env={**env, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            stdin=subprocess.DEVNULL,
            stdout=out,
            stderr=err,
        ) as ralx:
            try:
                why = f"ralx ended with status {ralx.wait(patience)}"
                err.seek(0)
                why = re.sub(r"^error\S*: ", "", err.readline().decode(errors="replace").strip()) or why
            except subprocess.TimeoutExpired:
                why = f"it had not finished after {patience:g} seconds"
                system.kill_trees({ralx.pid})
        out.seek(0)
        return out.read().decode(errors="replace").splitlines(), why
