"""What runs in the workers of a storm. The launcher preloads this, so it imports nothing heavy."""

import os
import signal
import time

from ralx_workers import SpawnOptions, TaskFailed, Variant

REACH = 4
"""How far back a join or a need may reach among the handles."""


def end(how):
    if how == "fail":
        raise TaskFailed(3, "told to fail")
    if how == "exit":
        os._exit(7)
    if how == "segfault":
        os.kill(os.getpid(), signal.SIGSEGV)
    while how == "hang":
        signal.pause()


def spawn(port, receipts, label, plan, options, needs, handles):
    """The new worker captures the `handles`, and its own is added to them."""
    label, needs = f"{label}-job" if options.get("is_job") else label, pick(handles, needs)
    handles.append(
        port.spawn(Runner(receipts, label, plan, handles), SpawnOptions(label, **options), None, needs)
    )


def pick(handles, steps_back):
    return [handles[~(back % len(handles))] for back in steps_back if handles]


class Runner:
    """A task that follows its plan at full speed, and writes a receipt when each `surface` has returned."""

    def __init__(self, receipts, label, plan, handles):
        self.receipts, self.label, self.plan, self.handles = receipts, label, plan, handles[-REACH:]

    def __call__(self, port, scope):
        receipts = os.open(self.receipts, os.O_WRONLY)
        for move, *args in self.plan:
            name = f"{self.label}.{time.monotonic_ns()}"  # It grows from each attempt to the next, too.
            os.write(receipts, f"begun {move} {name} {os.getpid()}\n".encode())
            if move in ("surface", "notify"):
                getattr(port, move)(Variant(move, [name, bytes(args[0])]))
                os.write(receipts, f"returned {move} {name} {os.getpid()}\n".encode())
            elif move == "spawn":
                spawn(port, self.receipts, name, *args, self.handles)
            elif move == "join" and self.handles:
                port.join(pick(self.handles, args), scope)
            else:
                end(move)
