"""How bytes on a worker's connection are cut into frames: a kind, a length and a body. Host and worker.

The body of a value frame is one encoded value, which the host keeps as it is. The body of a control frame is
one of the `messages`.
"""

from collections.abc import Sequence
from struct import Struct
from typing import TypeAlias

from ralx_workers.data import Data, Variant
from ralx_workers.results import Decoding, Delivery, Surfaced
from ralx_workers.wire.codec import Bytes, Malformed, decode, encode

GARBLED, CONTROL, CARD, IO, NOTIFY = range(5)
HEADER = Struct("<BQ")
READ_SIZE = 1 << 16
MAX_VALUE = 16 << 20
"""No buffer could keep a larger value, so it is sent as an empty body, which counts as one lost."""

EncodedValue: TypeAlias = tuple[int | None, Bytes, bool]
"""A `Surfaced` whose value is still encoded. It is compact, and no work for the collector."""


def value_frame(kind: int, value: Data) -> bytes:
    body = encode(value)
    return HEADER.pack(kind, len(body)) + body if len(body) <= MAX_VALUE else HEADER.pack(kind, 0)


def surfaced(item: EncodedValue) -> Surfaced:
    worker, body, io = item
    try:
        return Surfaced(worker, decode(body, printable=True)[0], io)
    except Malformed as fault:
        return Surfaced(worker, Variant("unreadable", str(fault)))


def with_values(delivery: Delivery, encoded: Sequence[EncodedValue]) -> Delivery:
    return delivery._replace(values=Decoding(surfaced, encoded))


class FrameReader:
    """Reassembles frames from whatever pieces they arrive in. A torn last frame is never returned."""

    __slots__ = ("_longest_control", "_needed", "_partial")

    def __init__(self, longest_control: int = 1 << 40) -> None:
        self._longest_control = longest_control
        self._partial = bytearray()
        self._needed = 0

    def feed(self, data: bytes) -> list[tuple[int, Bytes]]:
        """The frames that are now whole. A bad header ends them, as one frame of kind `GARBLED`."""
        frames: list[tuple[int, Bytes]] = []
        if partial := self._partial:
            partial += data
            if len(partial) < self._needed:
                return frames
            if self._needed > READ_SIZE:
                # A large body is handed on in the buffer that it grew in.
                data = bytes(partial[self._needed :])
                del partial[self._needed :]
                frames.append((partial[0], memoryview(partial)[HEADER.size :]))
            else:
                data = bytes(partial)
        at, size = 0, len(data)
        self._needed = header_size = HEADER.size
        read_header = HEADER.unpack_from
        while (start := at + header_size) <= size:
            kind, length = read_header(data, at)
            if not CONTROL <= kind <= NOTIFY or length > (
                self._longest_control if kind == CONTROL else MAX_VALUE
            ):
                return [*frames, (GARBLED, b"")]
            if start + length > size:
                self._needed += length
                break
            at = start + length
            frames.append((kind, data[start:at]))
        self._partial = bytearray(data[at:])
        return frames
