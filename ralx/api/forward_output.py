"""Passing what a worker printed to the program's own streams, where a notebook or a capture finds it."""

import sys
from contextlib import suppress

from ralx_workers import Output, Stream


def observe(event: object) -> None:
    if isinstance(event, Output) and event.worker.output in ("printed", "redrawn"):
        write(event.stream, event.data)


def write(stream: Stream, data: bytes) -> None:
    # A stream that is closed or broken loses the text, and fails no task.
    with suppress(OSError, ValueError):
        if data and (file := getattr(sys, stream)) is not None:
            file.write(data.decode(sys.getfilesystemencoding(), "backslashreplace"))
            file.flush()
