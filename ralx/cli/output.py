"""How `ralx job` and `ralx log` write: results to stdout, where a failure counts, and remarks to stderr."""

import os
from contextlib import suppress

import click

from ralx_workers import Cause, visible
from ralx_workers.system import write_fully


def write_out(data: bytes) -> None:
    """If that fails, exit. A reader that has left is expected, so that is not said."""
    try:
        write_fully(1, data)
    except BrokenPipeError:
        raise click.exceptions.Exit(Cause.READER_GONE.status) from None
    except OSError as error:
        say(f"cannot write to standard output: {error.strerror}")
        raise click.exceptions.Exit(1) from None


def say(message: str, prefix: str = "ralx: ") -> None:
    with suppress(OSError):
        write_fully(2, f"{prefix}{visible(message)}\n".encode(errors="backslashreplace"))


def end_interrupted_line() -> None:
    """The terminal has echoed `^C`. bash ends that line only for a command that dies of the signal."""
    if os.isatty(2):
        say("", prefix="")
