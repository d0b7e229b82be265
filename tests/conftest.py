import atexit
import gc
import os
import shutil
import signal
import sys
import tempfile
import threading

import pytest

from leaks import no_leaks  # noqa: F401

# On a runner, `ralx ci` under test would print workflow commands and add to the real step's summary.
for name in ("GITHUB_ACTIONS", "GITHUB_STEP_SUMMARY"):
    os.environ.pop(name, None)

# Each project that runs a command under `workspace` gets a folder in here.
os.environ["XDG_CACHE_HOME"] = tempfile.mkdtemp(prefix="ralx-cache-")
atexit.register(shutil.rmtree, os.environ["XDG_CACHE_HOME"], ignore_errors=True)

# A suite started with `&` or `nohup` would pass these on, ignored, to every process that it tests.
for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, lambda *_: None)

# Full collections walk all the model checker's states, so make them rare. Young ones are cheapest when small.
gc.set_threshold(*gc.get_threshold()[:2], 200)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What collection makes lives to the end, and walking it would stall a test for up to a second."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_collection_finish():
    """Hypothesis draws on the literals of every loaded module, so examples would vary with test order."""
    providers = sys.modules.get("hypothesis.internal.conjecture.providers")
    if hasattr(providers, "_local_constants"):
        providers._get_local_constants = lambda: providers._local_constants


@pytest.fixture
def patient_timeouts(tmp_path, monkeypatch):
    """In this process, a timeout of under a second waits until there is a file `begun` in `tmp_path`.

    It gives the seconds of each timeout that has been set.
    """
    asked = []

    class Timer(threading.Timer):
        def __init__(self, seconds, *rest):
            asked.append(seconds)
            super().__init__(seconds, *rest)

        def run(self):
            while self.interval < 1 and not (tmp_path / "begun").exists() and not self.finished.wait(0.005):
                pass
            super().run()

    monkeypatch.setattr(threading, "Timer", Timer)
    return asked
