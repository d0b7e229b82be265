"""Quotes messages as plain text that fits a given room. All sizes are in bytes of UTF-8."""

from collections.abc import Sequence

from ralx.agent.clipping import both_ends
from ralx.agent.conversation import Answer, Message, Prompt, Reply

_SHORTEST = 400
"""No message is clipped to less."""
_FRAME = 80
"""What its tags and the mark of a gap add to a message."""


def size_of(text: str) -> int:
    return len(text.encode(errors="replace"))


def shortened(text: str, room: int) -> str:
    return both_ends(text.encode(errors="replace"), max(room, _SHORTEST))


def length_of(messages: Sequence[Message]) -> int:
    return sum(size_of(text) + _FRAME for _, text in _parts(messages))


def latest(messages: Sequence[Message], room: int) -> list[Message]:
    """The last messages that fit, and at least the last one. A reply and its answers stay together."""
    start = end = len(messages)
    for at in reversed(range(end)):
        if not isinstance(messages[at], Answer):
            room -= length_of(messages[at:start])
            if room < 0 and start < end:
                break
            start = at
    return [*messages[start:]]


def quoted(messages: Sequence[Message], room: int) -> str:
    """The longest messages lose their middles first. If that is not enough, so does the whole."""
    parts = _parts(messages)
    sizes = sorted(size_of(text) for _, text in parts)
    left = most = room - _FRAME * len(parts)
    for done, size in enumerate(sizes):
        if size > (most := left // (len(sizes) - done)):
            break
        left -= size
    return shortened("\n".join(f"<{tag}>\n{shortened(text, most)}\n</{tag}>" for tag, text in parts), room)


def _parts(messages: Sequence[Message]) -> list[tuple[str, str]]:
    parts = []
    for message in messages:
        match message:
            case Prompt():
                parts.append(("prompt", message.text))
            case Reply():
                parts += [("assistant", message.text)] if message.text.strip() else []
                parts += [("call", f"{call.name} {call.arguments}") for call in message.calls]
            case Answer():
                parts.append(("error" if message.is_error else "result", message.text))
    return parts
