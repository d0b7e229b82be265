"""Running a user's program in a fresh interpreter."""

import subprocess
import sys
from textwrap import dedent


def output_of(code, cwd, *, how="file", status=0):
    """Its stdout, as lines. It must write nothing to stderr."""
    code = dedent(code)
    (cwd / "program.py").write_text(code)
    argv = {"file": ["program.py"], "command": ["-c", code], "repl": ["-qi"]}[how]
    done = subprocess.run(
        [sys.executable, *argv], cwd=cwd, input=code, capture_output=True, text=True, timeout=60, check=False
    )
    complaints = done.stderr.replace(">>> ", "").replace("... ", "").strip()
    assert (done.returncode, complaints) == (status, ""), done.stdout + done.stderr
    return done.stdout.splitlines()
