"""The work that every contender's workers do."""

import time

PATIENCE = 120


def echo(number):
    return number


def idle(roll):
    with open(roll, "ab") as file:
        file.write(b".")
    time.sleep(PATIENCE)


def reading(step):
    return {"loss": 0.25, "name": "train", "step": step}


def report(send, count):
    for step in range(count):
        send(reading(step))


def blob(size):
    return b"x" * size


def end_soon(send):
    """The pause lets the host fall idle. The monotonic clock is the same in every process."""
    time.sleep(0.01)
    send(time.monotonic())


def item(array, index):
    return array[index].item()


def timed_item(array, index):
    return time.monotonic(), item(array, index)
