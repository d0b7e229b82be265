"""A fixture that fails any test which leaves a process, a descriptor, a thread or a warning behind.

The test process becomes a subreaper, so that an orphan shows up as its child and cannot slip away to init.
Warnings are errors by the settings in setup.cfg, those of finalisers and threads included.
"""

import contextlib
import gc
import os
import resource
import sys
import threading
import time

import psutil
import pytest

from ralx_workers.system import become_subreaper, thread_children

PATIENCE = 10.0


def alive(pid):
    """Whether a process still runs. A dead orphan stays a zombie until the end of the test."""
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _children():
    found = set()
    for thread in os.listdir("/proc/self/task"):
        with contextlib.suppress(OSError):
            found.update(thread_children(os.getpid(), thread))
    return found


def _descriptors():
    found = set()
    for fd in os.listdir("/proc/self/fd"):
        with contextlib.suppress(FileNotFoundError):
            found.add((int(fd), os.readlink(f"/proc/self/fd/{fd}")))
    return found


def _end_processes(known):
    """Give new children a moment to finish dying, then kill and name the rest, with all below them."""
    leaked = {}
    deadline = time.monotonic() + PATIENCE
    while new := _children() - known:
        for pid in new:
            with contextlib.suppress(psutil.NoSuchProcess):
                process = psutil.Process(pid)
                try:
                    process.wait(max(0, deadline - time.monotonic()))
                except psutil.TimeoutExpired:
                    # By a second pass it is dying, and its command line is empty.
                    leaked.setdefault(pid, f"process {pid}: {' '.join(process.cmdline())[:200]}")
                    process.kill()
    return list(leaked.values())


def _forget_failure():
    """pytest keeps a failed test's frames. Freed later, their open files would warn in an innocent test."""
    if hasattr(sys, "last_value"):
        for name in ("last_type", "last_value", "last_traceback", "last_exc"):
            vars(sys).pop(name, None)
        gc.collect()


@pytest.fixture(autouse=True)
def no_leaks():
    become_subreaper()
    # Tests crash processes on purpose, and their cores would land in the checkout.
    resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))
    children, descriptors, threads = _children(), _descriptors(), set(threading.enumerate())
    yield
    _forget_failure()
    leaks = _end_processes(children)
    for thread in set(threading.enumerate()) - threads:
        thread.join(PATIENCE)
        if thread.is_alive():
            leaks.append(f"thread {thread.name}")
    if opened := _descriptors() - descriptors:
        gc.collect()
        gc.freeze()  # Most of what is left was imported, and the next collection need not walk it.
        opened = _descriptors() - descriptors
    leaks += [f"descriptor {fd}: {target}" for fd, target in sorted(opened)]
    if leaks:
        pytest.fail("the test left behind:\n  " + "\n  ".join(leaks), pytrace=False)
