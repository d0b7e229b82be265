"""Puts a conversation into a form that every server accepts, whatever the user or the model wrote in it."""

import json
import re
from collections.abc import Sequence
from typing import Any

from ralx.agent.conversation import Call, Message, Prompt, Reply

NO_TEXT = "(no text)"


def alternating(messages: Sequence[Message]) -> list[Message]:
    """Drop empty messages and join consecutive prompts, as many chat templates require."""
    kept: list[Message] = []
    for message in messages:
        last = kept[-1] if kept else None
        if isinstance(message, Prompt):
            if not message.text.strip():
                continue
            if isinstance(last, Prompt):
                message = Prompt(f"{kept.pop().text}\n\n{message.text}")
        elif isinstance(message, Reply):
            if not (message.text.strip() or message.calls):
                continue
            if isinstance(last, Reply | None):
                kept.append(Prompt(NO_TEXT))
        kept.append(message)
    return kept if kept and not isinstance(kept[-1], Reply) else [*kept, Prompt(NO_TEXT)]


def parsed(arguments: str) -> dict[str, Any] | None:
    """A call's arguments, if they are a JSON object."""
    try:
        value = json.loads(arguments)
        json.dumps(value, allow_nan=False)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def arguments_of(call: Call) -> dict[str, Any]:
    """Servers parse past calls, so one that was malformed would spoil every later request."""
    return parsed(call.arguments) or {}


def as_function(call: Call) -> dict[str, str]:
    """A past call for OpenAI's protocols. A model may make up a name that the server will not take back."""
    name = re.sub("[^a-zA-Z0-9_-]", "_", call.name)[:64] or "_"
    return {"name": name, "arguments": json.dumps(arguments_of(call), ensure_ascii=False)}


def fix_surrogates(text: str) -> str:
    """Rejoin surrogates that came in separate tokens, and replace lone ones, which UTF-8 cannot carry."""
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
