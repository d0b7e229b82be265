"""OpenAI's Responses protocol. The server stores nothing, so each request carries the whole conversation."""

import secrets
from collections.abc import Sequence
from typing import Any, NamedTuple

import openai

from ralx.agent.conversation import Answer, Call, Message, Prompt, Reply, Request
from ralx.agent.providers.base import Json, ProviderApi, ReplyBuilder
from ralx.agent.providers.endpoint import Endpoint
from ralx.agent.providers.errors import FailureKind, RequestFailed
from ralx.agent.providers.history import as_function, fix_surrogates, parsed
from ralx.agent.providers.stops import check_stop
from ralx.agent.usage import Usage

_LONG_CACHES: Json = {"prompt_cache_options": {"ttl": "12h"}, "prompt_cache_retention": "24h"}
"""Newer models take the first, and older ones the second."""
_BETWEEN_MESSAGES = "\n\n"


class _Output(NamedTuple):
    """A reply's items as they go back. They have no ids, which would refer to what was never stored."""

    items: list[Json]


class OpenAiResponses(ProviderApi):
    sdk = openai
    client = openai.AsyncOpenAI

    def __init__(self, endpoint: Endpoint, read_timeout: float) -> None:
        super().__init__(endpoint, read_timeout)
        self._cache_key = secrets.token_hex(16)
        self._refused: set[str] = set()
        """The optional fields that this server or model lacks."""

    async def send(self, client: Any, **body: Any) -> Any:
        # An older SDK has no argument for these.
        caching = {name: body.pop(name) for name in _LONG_CACHES if name in body}
        return await client.responses.create(**body, extra_body=caching)

    def body(self, request: Request) -> Json:
        system, tools, messages, long_cache = request
        items = [item for message in messages for item in _items(message)]
        body: Json = {"model": self.endpoint.model, "input": items, "store": False}
        optional = {"include": ["reasoning.encrypted_content"], "prompt_cache_key": self._cache_key}
        body |= {name: value for name, value in optional.items() if name not in self._refused}
        if long_cache:
            body |= self._long_cache()
        if self.endpoint.max_reply_tokens:
            body["max_output_tokens"] = self.endpoint.max_reply_tokens
        if system.strip():
            body["instructions"] = system
        if tools:
            # Strict is the default here, and would make the model fill in every optional argument.
            specs = ({"name": t.name, "description": t.description, "parameters": t.schema} for t in tools)
            body["tools"] = [{"type": "function", **spec, "strict": False} for spec in specs]
        return body

    def reply_builder(self, messages: Sequence[Message]) -> ReplyBuilder:
        return _ReplyBuilder()

    def reduce_request(self, body: Json, error_text: str) -> bool:
        if "invalid_encrypted_content" in error_text:
            # Only the account that made the reasoning can read it, and a gateway may use several.
            before = body["input"]
            body["input"] = [item for item in before if item["type"] != "reasoning"]
            return len(body["input"]) < len(before)
        signs = {name: name for name in (*_LONG_CACHES, "prompt_cache_key")}
        signs |= {"'include'": "include", "ncrypted content is not supported": "include"}
        name = next((name for sign, name in signs.items() if name in body and sign in error_text), None)
        if name is None:
            return False
        self._refused.add(name)
        del body[name]
        if name in _LONG_CACHES:
            body |= self._long_cache()
        return True

    def _long_cache(self) -> Json:
        return next(({name: value} for name, value in _LONG_CACHES.items() if name not in self._refused), {})


def _items(message: Message) -> list[Json]:
    if isinstance(message, Prompt):
        return [{"type": "message", "role": "user", "content": message.text}]
    if isinstance(message, Answer):
        return [{"type": "function_call_output", "call_id": message.call, "output": message.text}]
    if isinstance(message.native, _Output):
        return message.native.items
    return [_said(message.text)] * bool(message.text.strip()) + [*map(_function_call, message.calls)]


def _said(text: str, phase: str | None = None) -> Json:
    return {"type": "message", "role": "assistant", "content": text} | ({"phase": phase} if phase else {})


def _function_call(call: Call) -> Json:
    return {"type": "function_call", "call_id": call.id, **as_function(call)}


class _ReplyBuilder:
    def __init__(self) -> None:
        self._items: list[Json] = []
        self._response: Json | None = None
        self._speaking: object = None
        """The index of the message that the last token belonged to."""

    def add(self, event: Json) -> str:
        match event["type"]:
            case "response.output_text.delta":
                before, self._speaking = self._speaking, event.get("output_index")
                return _BETWEEN_MESSAGES * (before not in (None, self._speaking)) + str(event["delta"])
            case "response.output_item.done":
                self._items.append(event["item"])
            case "response.completed" | "response.incomplete":
                self._response = event["response"]
            case "response.failed":
                raise RequestFailed.in_stream(event["response"].get("error"))
            case "error":
                raise RequestFailed.in_stream(event)
        return ""

    def finish(self) -> Reply:
        if (response := self._response) is None:
            raise RequestFailed(FailureKind.DROPPED)
        # An item that was cut short may be listed only at the end, and some servers list nothing there.
        items = max(self._items, response.get("output") or [], key=len)
        reason = (response.get("incomplete_details") or {}).get("reason") or response.get("status")
        is_cut_short = check_stop(reason, is_empty=not items)
        native: list[Json] = []
        calls, texts = [], []
        for item in items:
            if item["type"] == "message":
                if text := _text(item):
                    texts.append(text)
                    native.append(_said(text, item.get("phase")))
            elif item["type"] == "function_call":
                arguments = item.get("arguments") or ""
                if not (is_cut_short and parsed(arguments) is None):
                    name, arguments = fix_surrogates(item["name"]), fix_surrogates(arguments.strip() or "{}")
                    calls.append(Call(str(item["call_id"]), name, arguments))
                    native.append(_function_call(calls[-1]))
            elif item["type"] == "reasoning" and (sealed := item.get("encrypted_content")):
                summary = item.get("summary") or []
                native.append({"type": "reasoning", "summary": summary, "encrypted_content": sealed})
        # The server refuses reasoning that is not followed by what it led to.
        while native and native[-1]["type"] == "reasoning":
            native.pop()
        usage = response.get("usage") or {}
        details = usage.get("input_tokens_details") or {}
        cache = details.get("cached_tokens"), details.get("cache_write_tokens")
        counts = (int(n or 0) for n in (usage.get("input_tokens"), *cache, usage.get("output_tokens")))
        text = _BETWEEN_MESSAGES.join(texts)
        return Reply(text, tuple(calls), is_cut_short, Usage(1, *counts), _Output(native))


def _text(message: Json) -> str:
    parts = message.get("content") or ()
    for part in parts:
        if part["type"] == "refusal":
            raise RequestFailed(FailureKind.REFUSED, part["refusal"])
    return fix_surrogates("".join(part.get("text") or "" for part in parts))
