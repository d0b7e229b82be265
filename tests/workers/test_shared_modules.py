"""The top-level files of the executor are in every launcher, so each fork pays for what they import."""

import subprocess
import sys

PROBE = """
import sys, typing
sys.path.insert(0, sys.argv[1])
before = set(sys.modules)
import ralx_workers, ralx_workers.one_shot, ralx_workers.rehearsals
print(*set(sys.modules) - before)
"""


def test_the_top_level_files_load_nothing_heavy(request):
    command = [sys.executable, "-S", "-c", PROBE, request.config.rootpath / "workers"]
    loaded = set(subprocess.check_output(command, text=True).split())
    assert "ralx_workers.port" in loaded
    heavy = {"threading", "dataclasses", "inspect", "logging", "re", "subprocess", "ralx_workers.events"}
    assert not loaded & heavy
