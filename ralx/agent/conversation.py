"""The messages, tools and errors of a conversation with a model. They are the same for every provider."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

from ralx.agent.usage import Usage
from ralx_workers import Cancellation


class ToolError(Exception):
    """A tool cannot do what a call asks. The text tells the model why, and what to do."""


class Tool(NamedTuple):
    name: str
    description: str
    schema: dict[str, Any]
    """The JSON Schema of its arguments."""
    action: Callable[[Mapping[str, Any], Cancellation], str]
    """Gives the result's text, or raises `ToolError`. If cancelled, it reports that or raises `Cancelled`."""

    def perform(self, arguments: Mapping[str, Any], scope: Cancellation) -> str:
        refuse_unknown(arguments, self.schema)
        return self.action(arguments, scope)


def refuse_unknown(arguments: Mapping[str, Any], schema: Mapping[str, Any]) -> None:
    for name in arguments:
        if name not in schema["properties"]:
            known = " and ".join(f"`{known}`" for known in schema["properties"]) or "none"
            raise ToolError(f"there is no argument {json.dumps(name[:80])}: this tool takes {known}")


def object_schema(*required: str, **properties: dict[str, Any]) -> dict[str, Any]:
    """The schema of a tool that takes these arguments and no others."""
    return {
        "type": "object",
        "properties": properties,
        "required": [*required],
        "additionalProperties": False,
    }


class Call(NamedTuple):
    id: str
    name: str
    arguments: str
    """JSON text as the model wrote it, so perhaps malformed."""

    def subject(self) -> str:
        """The one argument that says what a call is for, or else all of them as they were written."""
        try:
            arguments = json.loads(self.arguments)
        except (ValueError, RecursionError):
            return self.arguments
        if not isinstance(arguments, dict):
            return self.arguments
        known = (text for name in ("cmd", "title", "prompt") if isinstance(text := arguments.get(name), str))
        return next(known, self.arguments if arguments else "").strip()


class Prompt(NamedTuple):
    """What the user typed, or the notices of a boundary."""

    text: str


class Reply(NamedTuple):
    text: str
    calls: tuple[Call, ...] = ()
    is_cut_short: bool = False
    """It reached the limit on a reply's length. A call that it left unfinished is not in `calls`."""
    usage: Usage = Usage(1)
    native: object = None
    """Whatever else the provider needs sent back with it, such as signed reasoning."""


class Answer(NamedTuple):
    """A tool's result. Each call of a reply has one, in order, before any other message."""

    call: str
    text: str
    is_error: bool = False


Message: TypeAlias = Prompt | Reply | Answer


class Request(NamedTuple):
    system: str
    tools: Sequence[Tool]
    messages: Sequence[Message]
    """There may be prompts in a row, a prompt after answers, and empty texts."""
    long_cache: bool = False
    """Jobs are running, so the next request may come after a long wait."""


class ModelError(Exception):
    """There will be no reply. The text is one line, holds no key, and says what to do."""


class ContextFull(ModelError):
    """The conversation no longer fits the model."""


class Listener(Protocol):
    def token(self, text: str) -> None: ...

    def retrying(self, why: str, seconds: float) -> None:
        """The tokens so far are to be discarded. The reply will start again after `seconds`."""
