"""OpenAI's Chat Completions protocol, including the ways in which compatible servers depart from it."""

import json
import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import openai

from ralx.agent.conversation import Answer, Call, Message, ModelError, Prompt, Reply, Tool
from ralx.agent.providers.base import Json, ProviderApi, ReplyBuilder
from ralx.agent.providers.errors import RequestFailed, TransportError
from ralx.agent.providers.history import arguments_of, fix_surrogates, parsed


class _Reasoning(NamedTuple):
    """Fields that are not OpenAI's own. Each goes back under the name that it came with."""

    of_message: Json
    of_calls: dict[str, Json]


class OpenAiChat(ProviderApi):
    sdk = openai
    client = openai.AsyncOpenAI
    _reports_usage = True

    async def send(self, client: Any, **request: Any) -> Any:
        return await client.chat.completions.create(**request)

    def request(self, system: str, tools: Sequence[Tool], messages: Sequence[Message]) -> Json:
        instructions = [{"role": "system", "content": system}] if system.strip() else []
        request: Json = {"model": self.endpoint.model, "messages": [*instructions, *map(_message, messages)]}
        if self._reports_usage:
            request["stream_options"] = {"include_usage": True}
        if tools:
            specs = ({"name": t.name, "description": t.description, "parameters": t.schema} for t in tools)
            request["tools"] = [{"type": "function", "function": spec} for spec in specs]
        return request

    def reply_builder(self, messages: Sequence[Message]) -> ReplyBuilder:
        return _ReplyBuilder({message.call for message in messages if isinstance(message, Answer)})

    def reduce_request(self, request: Json, error_text: str) -> bool:
        if "stream_options" not in error_text:
            return False
        self._reports_usage = False
        return request.pop("stream_options", None) is not None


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
    # A model may make up a name that the server will not take back.
    name = re.sub("[^a-zA-Z0-9_-]", "_", call.name)[:64] or "_"
    arguments = json.dumps(arguments_of(call), ensure_ascii=False)
    return {"id": call.id, "type": "function", "function": {"name": name, "arguments": arguments}}


def _counts(usage: Json) -> dict[str, int]:
    details = usage.get("prompt_tokens_details") or {}
    return {
        "input_tokens": int(usage.get("prompt_tokens") or 0),
        "output_tokens": int(usage.get("completion_tokens") or 0),
        # The second name is DeepSeek's.
        "cached_tokens": int(details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens") or 0),
        "cache_write_tokens": int(details.get("cache_write_tokens") or 0),
    }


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
        self._usage: dict[str, int] = {}
        self._stop: str | None = None

    def add(self, event: Json) -> str:
        if usage := event.get("usage"):
            self._usage = _counts(usage)
        if not event.get("choices"):
            return ""
        choice = event["choices"][0]
        if choice.get("error") or choice.get("finish_reason") == "error":
            raise RequestFailed.in_stream(choice.get("error"))
        self._stop = choice.get("finish_reason") or self._stop
        delta = choice.get("delta") or {}
        self._add_reasoning(delta)
        for piece in delta.get("tool_calls") or ():
            self._add_call(piece)
        text = delta.get("content") or delta.get("refusal") or ""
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
        if self._stop is None:
            raise RequestFailed(TransportError.DROPPED)
        if self._stop in ("model_length", "model_context_window_exceeded"):
            raise RequestFailed(413)
        if self._stop == "content_filter":
            raise ModelError("the provider's filter stopped the reply: reword the request")
        if self._stop in ("abort", "insufficient_system_resource"):
            raise RequestFailed(TransportError.DROPPED, self._stop)
        is_cut_short = self._stop == "length"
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
        text = fix_surrogates("".join(self._text))
        return Reply(text, calls, is_cut_short, native=reasoning, **self._usage)
