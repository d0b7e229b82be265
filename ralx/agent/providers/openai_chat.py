"""OpenAI's Chat Completions protocol, including the ways in which compatible servers depart from it."""

import json
import secrets
from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import httpx2
import openai

from ralx.agent.conversation import Answer, Call, Message, Prompt, Reply, Request
from ralx.agent.providers.base import Json, ProviderApi, ReplyBuilder
from ralx.agent.providers.errors import MALFORMED_CALL, FailureKind, RequestFailed
from ralx.agent.providers.history import as_function, fix_surrogates, parsed
from ralx.agent.providers.stops import check_stop
from ralx.agent.usage import Usage

_DONE = {"object": "done"}


class _Reasoning(NamedTuple):
    """Fields that are not OpenAI's own. Each goes back under the name that it came with."""

    of_message: Json
    of_calls: dict[str, Json]


class OpenAiChat(ProviderApi):
    sdk = openai
    client = openai.AsyncOpenAI
    _reports_usage = True
    _limit_name = "max_tokens"

    async def send(self, client: Any, **body: Any) -> Any:
        return await client.chat.completions.create(**body)

    async def events(self, stream: Any) -> AsyncGenerator[Json, None]:
        """The SDK would hide `[DONE]`, which on some servers is the only sign that a reply is whole."""
        stream.response.headers["content-type"] = "text/event-stream"  # Some call it plain text.
        async for event in httpx2.EventSource(stream.response):
            if event.data.startswith("[DONE]"):
                yield _DONE
                return
            if event.data:
                yield json.loads(event.data)

    def body(self, request: Request) -> Json:
        system, tools, messages, _ = request
        instructions = [{"role": "system", "content": system}] if system.strip() else []
        body: Json = {"model": self.endpoint.model, "messages": [*instructions, *map(_message, messages)]}
        if self._reports_usage:
            body["stream_options"] = {"include_usage": True}
        if self.endpoint.max_reply_tokens:
            body[self._limit_name] = self.endpoint.max_reply_tokens
        if tools:
            specs = ({"name": t.name, "description": t.description, "parameters": t.schema} for t in tools)
            body["tools"] = [{"type": "function", "function": spec} for spec in specs]
        return body

    def reply_builder(self, messages: Sequence[Message]) -> ReplyBuilder:
        return _ReplyBuilder({message.call for message in messages if isinstance(message, Answer)})

    def reduce_request(self, body: Json, error_text: str) -> bool:
        if "max_completion_tokens" in error_text and "max_tokens" in body:
            self._limit_name = "max_completion_tokens"
            body[self._limit_name] = body.pop("max_tokens")
            return True
        if "stream_options" not in error_text:
            return False
        self._reports_usage = False
        return body.pop("stream_options", None) is not None


def _message(message: Message) -> Json:
    if isinstance(message, Prompt):
        return {"role": "user", "content": message.text}
    if isinstance(message, Answer):
        return {"role": "tool", "tool_call_id": message.call, "content": message.text}
    reasoning = message.native if isinstance(message.native, _Reasoning) else _Reasoning({}, {})
    encoded = {"role": "assistant", "content": message.text, **reasoning.of_message}
    if message.calls:
        encoded["tool_calls"] = [_call(call) | reasoning.of_calls.get(call.id, {}) for call in message.calls]
    return encoded


def _call(call: Call) -> Json:
    return {"id": call.id, "type": "function", "function": as_function(call)}


def _usage(usage: Json) -> Usage:
    details = usage.get("prompt_tokens_details") or {}
    read, written, total = (
        int(usage.get(f"{name}_tokens") or 0) for name in ("prompt", "completion", "total")
    )
    # The second name is DeepSeek's.
    cached = int(details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens") or 0)
    written = max(written, total - read)  # Gemini and xAI count reasoning only in the total.
    return Usage(1, read, cached, int(details.get("cache_write_tokens") or 0), written)


@dataclass
class _PartialCall:
    index: object
    id: str = ""
    name: str = ""
    arguments: str = ""
    extra: Json = field(default_factory=dict)

    def is_followed_by(self, id: str, name: str, arguments: str) -> bool:
        """Whether a piece starts another call, on a server that gives every call one index, or none."""
        if not (name and self.name):
            return False
        if id and self.id and id != self.id:
            return True
        is_fresh = arguments.lstrip().startswith("{") or not (id and id == self.id and name == self.name)
        return is_fresh and bool(id or arguments) and parsed(self.arguments) is not None


class _ReplyBuilder:
    def __init__(self, used_ids: set[str]) -> None:
        self._used_ids = used_ids
        self._text: list[str] = []
        self._calls: list[_PartialCall] = []
        self._reasoning: Json = {}
        self._usage = Usage(1)
        self._refusal = ""
        self._stop: str | None = None
        self._is_done = False

    def add(self, event: Json) -> str:
        self._is_done = event is _DONE
        if event.get("error"):
            raise RequestFailed.in_stream(event["error"])
        if usage := event.get("usage"):
            self._usage = _usage(usage)
        if not event.get("choices"):
            return ""
        choice = event["choices"][0]
        # OpenRouter passes on Gemini's own reason beside a `stop` or an `error`.
        if MALFORMED_CALL.search(original := str(choice.get("native_finish_reason"))):
            raise RequestFailed(FailureKind.MALFORMED_CALL, original)
        if choice.get("error") or choice.get("finish_reason") == "error":
            raise RequestFailed.in_stream(choice.get("error"))
        self._stop = choice.get("finish_reason") or self._stop
        delta = choice.get("delta") or {}
        self._add_reasoning(delta)
        for piece in delta.get("tool_calls") or ():
            self._add_call(piece)
        self._refusal += delta.get("refusal") or ""
        text = delta.get("content") or ""
        if not isinstance(text, str):
            text = "".join(part["text"] for part in text if part["type"] == "text")
        self._text.append(text)
        return text

    def _add_reasoning(self, delta: Json) -> None:
        for name in ("reasoning_content", "reasoning"):
            if delta.get(name):
                self._reasoning[name] = self._reasoning.get(name, "") + delta[name]
        # OpenRouter streams each signed block in pieces, and wants it back whole.
        for piece in delta.get("reasoning_details") or ():
            details = self._reasoning.setdefault("reasoning_details", [])
            last = details[-1] if details else {}
            growing = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(piece.get("type"))
            if growing and all(last.get(name) == piece.get(name) for name in ("type", "index")):
                whole = (last.get(growing) or "") + (piece.get(growing) or "")
                last |= {name: value for name, value in piece.items() if value} | {growing: whole}
            else:
                details.append(piece)

    def _add_call(self, piece: Json) -> None:
        function = piece.get("function") or {}
        id, name = str(piece.get("id") or ""), str(function.get("name") or "")
        arguments = function.get("arguments") or ""
        arguments = arguments if isinstance(arguments, str) else json.dumps(arguments)
        index = piece.get("index")
        call = next((call for call in reversed(self._calls) if index in (call.index, None)), None)
        if call is None or call.is_followed_by(id, name, arguments):
            self._calls.append(call := _PartialCall(index))
        call.id, call.name, call.arguments = call.id or id, call.name or name, call.arguments + arguments
        if extra := piece.get("extra_content"):
            call.extra = {"extra_content": extra}

    def finish(self) -> Reply:
        if self._refusal:
            raise RequestFailed(FailureKind.REFUSED, self._refusal)
        text = fix_surrogates("".join(self._text))
        is_empty = not (text.strip() or self._calls)
        if self._stop is None:
            is_mid_call = any(call.arguments and parsed(call.arguments) is None for call in self._calls)
            if not self._is_done or is_empty or is_mid_call:
                raise RequestFailed(FailureKind.DROPPED)
        is_cut_short = check_stop(self._stop, is_empty=is_empty)
        if is_cut_short and text.lstrip().startswith("<think>") and "</think>" not in text:
            text = ""  # A server that does not parse reasoning sends it as text.
        if is_cut_short and self._calls and parsed(self._calls[-1].arguments) is None:
            self._calls.pop()
        for call in self._calls:
            if not call.id or call.id in self._used_ids:
                # Nine letters and digits are the only form that Mistral's templates accept.
                call.id = secrets.token_hex(5)[:9]
            self._used_ids.add(call.id)
        calls = tuple(
            Call(c.id, fix_surrogates(c.name), fix_surrogates(c.arguments.strip() or "{}"))
            for c in self._calls
        )
        reasoning = _Reasoning(self._reasoning, {call.id: call.extra for call in self._calls})
        return Reply(text, calls, is_cut_short, self._usage, reasoning)
