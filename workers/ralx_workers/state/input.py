"""What has been sent to a worker and has yet to be written to its input. Host, no I/O."""

from ralx_workers.limits import show_size
from ralx_workers.port import MAX_INPUT, Refused

LONGEST_LINE = 4095
"""A terminal that collects lines drops the rest of a longer one, and tells nobody."""
_ENDS_A_LINE = bytes.maketrans(b"\r\x03\x04\x1a\x1c", b"\n" * 5)
"""Enter, and the keys that pass a line on or throw it away."""


class Input:
    """That of one attempt, which need not have begun."""

    __slots__ = ("is_closed", "open_line", "unwritten")

    def __init__(self) -> None:
        self.unwritten = bytearray()
        self.is_closed = False
        self.open_line = 0
        """How many bytes have been sent since the end of the last line."""

    def add(self, data: bytes, label: str, collects_lines: bool) -> None:
        """All of it, or none and `Refused`."""
        if self.is_closed:
            raise Refused(f"the input of '{label}' has been closed")
        if len(self.unwritten) + len(data) > MAX_INPUT:
            raise Refused(
                f"'{label}' has yet to read {len(self.unwritten):,} bytes, and at most "
                f"{show_size(MAX_INPUT)} can wait for it, so none of this was sent"
            )
        keys = data.translate(_ENDS_A_LINE)
        if collects_lines:
            start = -self.open_line
            while len(keys) - start > LONGEST_LINE:
                if not (start := keys.rfind(b"\n", max(start, 0), max(start + LONGEST_LINE + 1, 0)) + 1):
                    raise Refused(
                        f"the terminal of '{label}' takes at most {LONGEST_LINE:,} bytes in a line, so none "
                        "of this was sent: use a file, or input: `pipe"
                    )
        last = keys.rfind(b"\n")
        self.open_line = len(keys) - last - 1 + (self.open_line if last < 0 else 0)
        self.unwritten += data
