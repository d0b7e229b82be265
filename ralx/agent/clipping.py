"""Output and values as a model reads them: whole if they fit, else both ends and a count of the rest."""

from collections.abc import Iterator
from threading import Lock

from ralx.runtime.polling import in_order
from ralx.runtime.process.streams import Sink
from ralx.runtime.values import BARE, MAPS, HandleValue, List, Value, Variant
from ralx.runtime.values.text import counted, leaf_text
from ralx.syntax.quoting import fenced, label
from ralx_workers import Cancellation, HeadTail, abridged

ROOM = 16_000
"""What one stream or value may take: bytes of the first, characters of the second."""

_LEAST = 200
"""With less room than this, nothing more of a container is worth showing."""
_DEEPEST = 200


class Ends(Sink):
    """Keeps the first and the last bytes of a stream of any length. Any thread may write."""

    def __init__(self, room: int = ROOM) -> None:
        self._kept = HeadTail(room // 2, room // 2)
        self._lock = Lock()

    def write(self, data: bytes, scope: Cancellation | None = None) -> None:
        with self._lock:
            self._kept.add(data)

    def text(self) -> str:
        with self._lock:
            return _decoded(self._kept)

    def take(self) -> str:
        """The text so far, which is then forgotten."""
        with self._lock:
            kept, self._kept = self._kept, HeadTail(self._kept.head_size, self._kept.tail_size)
        return _decoded(kept)


def both_ends(text: str | bytes, room: int = ROOM) -> str:
    if isinstance(text, str):
        return abridged(text, room, lambda lost: f"\n{_gap(lost, 'character')}\n")
    (ends := Ends(room)).write(text)
    return ends.text()


def value_text(value: Value) -> str:
    """In ral's notation, with bytes as text. Text on its own is not quoted."""
    return both_ends(value) if isinstance(value, (str, bytes)) and value else _fitted(value, ROOM, {})


def _decoded(kept: HeadTail) -> str:
    gap = f"\n{_gap(kept.lost, 'byte')}\n" if kept.lost else ""
    return (kept.head + gap.encode() + kept.tail).decode(errors="replace")


def _gap(count: int, noun: str) -> str:
    return f"[… {counted(count, noun, ',')} left out …]"


def _fitted(value: Value, room: int, sorted_keys: dict[int, list[str]]) -> str:
    """The cost follows `room`, except that the keys of each map are sorted: once, however it is shared."""
    if isinstance(value, (str, bytes)):
        return fenced(both_ends(value, max(room, _LEAST)))
    if (whole := _whole(value, room)) is not None:
        return whole
    room -= room // 16 + 1  # So that a deep value runs out of room before Python does of stack.
    if isinstance(value, Variant) and value.payload is not BARE:
        tag = f"`{value.tag} "
        return tag + (_fitted(value.payload, room - len(tag), sorted_keys) if room >= _LEAST else "…")
    if not isinstance(value, (List, *MAPS)) or not len(value):
        return _leaf(value)
    if isinstance(value, MAPS) and id(value) not in sorted_keys:
        sorted_keys[id(value)] = in_order(value, Cancellation())  # In pieces, so that other threads run.
    keys = sorted_keys.get(id(value), [])
    head: list[str] = []
    tail: list[str] = []
    while (left := len(value) - len(head) - len(tail)) and room >= _LEAST:
        end, at = (head, len(head)) if len(head) == len(tail) else (tail, len(value) - len(tail) - 1)
        lead, item = ("", value[at]) if isinstance(value, List) else (_key(keys[at]), value[keys[at]])
        end.append(lead + _fitted(item, room // min(left, 2), sorted_keys))
        room -= len(end[-1]) + 2
    gap = [_gap(left, "field" if keys else "item")] if left else []
    return f"[{', '.join([*head, *gap, *reversed(tail)])}]"


def _whole(value: Value, room: int) -> str | None:
    """None if it does not fit."""
    pieces: list[str] = []
    stack: list[Iterator[str | tuple[Value]]] = [iter([(value,)])]
    while stack:
        if len(stack) > _DEEPEST + 1:
            return None
        match next(stack[-1], None):
            case None:
                stack.pop()
            case str(piece):
                pieces.append(piece)
                if (room := room - len(piece)) < 0:
                    return None
            case (inner,):
                if isinstance(inner, (str, bytes, List, *MAPS)) and len(inner) > room:
                    return None
                stack.append(_parts(inner))
    return "".join(pieces)


def _parts(value: Value) -> Iterator[str | tuple[Value]]:
    """A value's own text, with each value inside it in a tuple."""
    if isinstance(value, List) and len(value):
        for at, item in enumerate(value):
            yield from (", " if at else "[", (item,))
        yield "]"
    elif isinstance(value, MAPS) and value:
        for at, key in enumerate(sorted(value)):
            yield from (", " if at else "[", _key(key), (value[key],))
        yield "]"
    elif isinstance(value, Variant) and value.payload is not BARE:
        yield from (f"`{value.tag} ", (value.payload,))
    else:
        yield _leaf(value)


def _key(key: str) -> str:
    return label(key[:_LEAST] + ("…" if key[_LEAST:] else "")) + ": "


def _leaf(value: Value) -> str:
    if isinstance(value, HandleValue):
        return f"<worker {value.worker.id}>"
    return fenced(leaf_text(value)) if isinstance(value, (str, bytes)) else leaf_text(value)
