"""What a script for the scripted model is made of."""

import json
import threading
from dataclasses import dataclass, field

from ralx.agent.conversation import Prompt

DROP = object()
"""The connection breaks here."""
END = object()
"""The response ends here, as valid HTTP, with the reply unfinished."""


class Say:
    """A streamed reply. Its parts are tokens of text, Use, Think, Decline, Gate, Fault, Raw, DROP and END.

    `stop` is "length" for a reply that was cut short, or any stop reason of the protocol's own.
    `usage` is all the input and the output; `cache` is how much of that input was read and written.
    A Gate or DROP that comes first comes before the response's first byte.
    """

    def __init__(self, *parts, stop=None, usage=(10, 5), cache=(0, 0)):
        self.parts, self.stop, self.usage, self.cache = parts, stop, usage, cache


class Use:
    """A tool call: `Use("ral", cmd="ls")`, or `Use("ral", '{"cmd": ')` for arguments as raw text."""

    def __init__(self, name, text=None, /, **arguments):
        self.name, self.text = name, json.dumps(arguments) if text is None else text

    @property
    def pieces(self):
        return [self.text[: len(self.text) // 2], self.text[len(self.text) // 2 :]]


@dataclass
class Think:
    text: str


@dataclass
class Decline:
    """The model's refusal, with its explanation."""

    text: str


@dataclass
class Fault:
    """An error event in a stream that began well."""

    status: int = 529
    message: str = "Overloaded"


@dataclass
class Raw:
    """One event exactly as given: a JSON value, or a string for the text of its data."""

    data: object


@dataclass
class Refuse:
    """An HTTP error, in the provider's own shape unless `body` is given."""

    status: int
    message: str = "refused"
    headers: dict = field(default_factory=dict)
    body: object = None


class Gate:
    """Holds a stream open until the test lets it go on, or the client leaves."""

    def __init__(self):
        self._reached, self._opened, self._left = (threading.Event() for _ in range(3))

    def wait(self):
        assert self._reached.wait(25), "no reply reached the gate"

    def open(self):
        self._opened.set()

    def wait_for_hang_up(self):
        assert self._left.wait(25), "the client kept its connection"

    def hold(self, has_left):
        self._reached.set()
        while not self._opened.wait(0.01):
            if has_left():
                self._left.set()
                raise ConnectionResetError


class Malformed(Exception):
    """The real service answers this request with a 400."""


def require(condition, complaint):
    if not condition:
        raise Malformed(complaint)


def add_prompt(messages, text):
    if messages and isinstance(messages[-1], Prompt):
        text = f"{messages.pop().text}\n\n{text}"
    messages.append(Prompt(text))
