"""A front end that uses a session at random until it is killed, and the jobs that it starts.

Each writes what it was told, or did, as one line of a shared diary.
"""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial
from random import Random

from ralx_workers import Cancellation, Died, Refused, Rules, SpawnOptions
from ralx_workers.client.named_session import NamedSession
from ralx_workers.wire.session_folder import SessionFolder

VALUES = 5
MOST_JOBS = 6


def note(diary, *fields):
    fd = os.open(diary, os.O_WRONLY | os.O_APPEND)
    os.write(fd, json.dumps(fields).encode() + b"\n")
    os.close(fd)


def job(diary, label, pace, port, scope):
    child = subprocess.Popen(["sleep", "600"], start_new_session=True)
    note(diary, "ran", label, [os.getpid(), child.pid])
    for value in range(VALUES):
        port.surface(value)
        note(diary, "surfaced", label)
        if value == 2:
            port.notify("half way")
        time.sleep(pace)


def ending(outcome):
    return "lost" if outcome.is_lost else "skipped" if outcome.is_skipped else outcome.kind


def show(diary, delivery, pause=0):
    kind = ending(delivery.outcome) if delivery.outcome else "notified"
    values = [each.value for each in delivery.values]
    note(diary, "shown", delivery.worker, delivery.label, kind, values, delivery.is_repeat)
    time.sleep(pause)  # So that kills fall between showing and acknowledging.


def attach(diary):
    def observe(event):
        if isinstance(event, Died):
            note(diary, "settled", event.worker.id, ending(event.outcome))

    folder, warn = SessionFolder.named("work"), partial(note, diary, "trouble")
    return NamedSession(
        folder, "1.0", [__name__], warn=warn, rules=Rules(max_workers=3), observe=observe, waits_for_all=True
    )


def main(diary, seed):
    random, session, mine = Random(seed), attach(diary), []
    receive = partial(show, diary, pause=0.01)
    for number in range(10_000):
        label = f"{seed}-{number}"
        task, options = partial(job, diary, label, random.choice([0, 0.002, 0.02])), SpawnOptions(label)
        with suppress(Refused):  # The server died before it answered.
            match random.choice(["start", "start", "need", "wait", "notices", "notices", "leave"]):
                case "start" | "need" as move if len(session.running()) < MOST_JOBS:
                    mine.append(session.start(task, options, mine[-1:] if move == "need" else []).id)
                    note(diary, "started", mine[-1], label)
                case "wait":
                    session.await_each(mine[-2:], lambda _, batch: batch and receive(batch), Cancellation())
                case "leave":
                    session.close()
                    session = attach(diary)
                case _:
                    session.wait(0.05)
                    session.deliver(receive)
        print(flush=True)
    sys.exit("nobody killed this client")
