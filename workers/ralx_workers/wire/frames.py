"""What crosses a worker's pipe: frames of a kind, a length and a body.

The body of a value frame is one encoded value, which the host keeps as it is. The body of a control frame is
an encoded list, whose first item names the message, and then opaque bytes.

    worker to host                                                host to worker
    spawn ASK LABEL HELD WATCHED PATH HANDLES TEAM                task SLOT PATH HANDLES GRANTS + pickle
          LIMITS GRANT + pickle
    join ASK IDS, poll ASK ID, is-cancelled ASK ID                answer ASK HANDLES VALUE + bytes
    adopt ASK, leave ASK (either ends a join), withdraw ASK       refused ASK [] WHY
    has-settled ASK ID, pid ASK ID, cancel ID, release ID, drop IDS
    result OUTCOME HANDLES + pickle, or plain data if confined
    spawn-with-boundary, as spawn; and from a worker so spawned:
    attend ASK (which leave ends), outstanding ASK, running ASK
    take ASK NEWEST, and then taken ASK COUNT
"""

from struct import Struct

from ralx_workers.cancellation import Cause
from ralx_workers.data import Data
from ralx_workers.port import Outcome, Refused
from ralx_workers.wire.codec import Bytes, Malformed, decode, encode

GARBLED, CONTROL, CARD, IO, NOTIFY = range(5)
HEADER = Struct("<BQ")
READ_SIZE = 1 << 16
MAX_VALUE = 16 << 20
"""No buffer could keep a larger value, so it is sent as an empty body, which counts as one lost."""


def value_frame(kind: int, value: Data) -> bytes:
    body = encode(value)
    return HEADER.pack(kind, len(body)) + body if len(body) <= MAX_VALUE else HEADER.pack(kind, 0)


def control_frame(message: list[Data], *tail: Bytes) -> list[Bytes]:
    """The frame in parts, so that a large tail is never copied."""
    body = encode(message)
    size = sum(map(len, tail))
    head = HEADER.pack(CONTROL, len(body) + size) + body
    return [b"".join((head, *tail))] if size < READ_SIZE else [head, *filter(None, tail)]


def read_control(body: Bytes, longest_message: int | None = None) -> tuple[Data, memoryview]:
    """`longest_message` is for a sender that is not trusted."""
    message, end = decode(body[:longest_message], printable=longest_message is not None)
    return message, memoryview(body)[end:]


def sendable(outcome: Outcome) -> Outcome:
    """The outcome, less a detail that is not plain data, or is too deep to fit in the answer to a `join`."""
    try:
        encode([[[[outcome.detail]]]])
    except Refused:
        return outcome._replace(detail=None)
    return outcome


def read_outcome(fields: Data) -> Outcome:
    match fields:
        case [
            "ok" | "err" | "panic" as kind,
            int(status),
            str(message),
            cause,
            int() | None as signal,
            detail,
        ]:
            if cause is None or cause in list(Cause):
                return sendable(Outcome(kind, status, message, cause and Cause(cause), signal, detail))
    raise Malformed("not an outcome")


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
