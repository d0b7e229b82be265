"""Anthropic's Messages protocol."""

import json
import re
from collections.abc import Sequence
from typing import Any

import anthropic

from ralx.agent.conversation import Answer, Call, Message, Prompt, Reply, Request
from ralx.agent.providers.base import Json, ProviderApi, ReplyBuilder
from ralx.agent.providers.errors import FailureKind, RequestFailed
from ralx.agent.providers.history import NO_TEXT, arguments_of, fix_surrogates, parsed
from ralx.agent.providers.stops import check_stop
from ralx.agent.usage import Usage

_REASONING = ("thinking", "redacted_thinking")
_SHORTEST_USEFUL_REPLY = 1024
_LONGEST_REPLY = 32_000
"""In tokens. The protocol requires a limit, and a model that allows less gives its own in an error."""


class AnthropicMessages(ProviderApi):
    sdk = anthropic
    client = anthropic.AsyncAnthropic
    _has_long_cache = True
    _stated_limit: int | None = None

    async def send(self, client: Any, **body: Any) -> Any:
        return await client.messages.create(**body)

    def body(self, request: Request) -> Json:
        system, tools, messages, long_cache = request
        # Every mark gets the same lifetime. No hour may follow a five-minute mark, and it is the last mark
        # that has to outlast a job.
        lifetime = {"ttl": "1h"} if long_cache and self._has_long_cache else {}
        cached = {"cache_control": {"type": "ephemeral", **lifetime}}
        turns: list[Json] = []
        for message in messages:
            role = "assistant" if isinstance(message, Reply) else "user"
            if not turns or turns[-1]["role"] != role:
                turns.append({"role": role, "content": []})
            turns[-1]["content"] += _blocks(message)
        # The last mark caches this request. The one before finds the previous request's entry, which the
        # server would miss if it lay more than 20 blocks back.
        for turn in turns[::2][-2:]:
            turn["content"][-1] |= cached
        limit = self._stated_limit or self.endpoint.max_reply_tokens or _LONGEST_REPLY
        body: Json = {"model": self.endpoint.model, "max_tokens": limit, "messages": turns}
        if system.strip():
            body["system"] = [{"type": "text", "text": system, **cached}]
        if tools:
            body["tools"] = [
                {"name": tool.name, "description": tool.description, "input_schema": tool.schema}
                for tool in tools
            ]
        return body

    def reply_builder(self, messages: Sequence[Message]) -> ReplyBuilder:
        return _ReplyBuilder()

    def reduce_request(self, body: Json, error_text: str) -> bool:
        if re.search(r"\bttl\b|cache.ttl", error_text, re.IGNORECASE):
            self._has_long_cache = False
            contents = [body.get("system", []), *(turn["content"] for turn in body["messages"])]
            marks = [block.get("cache_control", {}) for content in contents for block in content]
            return bool([mark.pop("ttl") for mark in marks if "ttl" in mark])
        room = 0
        if most := re.search(r"max_tokens: \d+ > (\d+)", error_text):
            room = self._stated_limit = int(most[1])
        elif sizes := re.search(r"exceed context limit: (\d+) \+ \d+ > (\d+)", error_text):
            room = int(sizes[2]) - int(sizes[1])
        if not _SHORTEST_USEFUL_REPLY <= room < body["max_tokens"]:
            return False
        body["max_tokens"] = room
        return True


def _blocks(message: Message) -> list[Json]:
    if isinstance(message, Prompt):
        return [{"type": "text", "text": message.text}]
    if isinstance(message, Answer):
        text = message.text if message.text.strip() else NO_TEXT if message.is_error else ""
        result = {"type": "tool_result", "tool_use_id": message.call, "is_error": message.is_error}
        return [result | {"content": text} if text else result]
    if isinstance(message.native, list):
        return message.native
    said = [{"type": "text", "text": message.text}] if message.text.strip() else []
    return [*said, *map(_tool_use, message.calls)]


def _tool_use(call: Call) -> Json:
    return {"type": "tool_use", "id": call.id, "name": call.name, "input": arguments_of(call)}


class _ReplyBuilder:
    def __init__(self) -> None:
        self._blocks: dict[int, Json] = {}
        self._usage: dict[str, int] = {}
        self._stop: str | None = None
        self._explanation = ""
        self._is_whole = False

    def add(self, event: Json) -> str:
        usage, text = None, ""
        match event["type"]:
            case "message_start":
                usage = event["message"].get("usage")
            case "content_block_start":
                block = self._blocks[event["index"]] = event["content_block"]
                text = block.get("text") or ""
                if block["type"] == "tool_use":
                    block.update(id=str(block["id"]), name=str(block["name"]))
            case "content_block_delta":
                block, delta = self._blocks[event["index"]], event["delta"]
                for field in delta.keys() & {"text", "thinking", "signature", "partial_json"}:
                    block[field] = (block.get(field) or "") + delta[field]
                text = delta.get("text", "")
            case "message_delta":
                usage, self._stop = event.get("usage"), event["delta"].get("stop_reason") or self._stop
                self._explanation = (event["delta"].get("stop_details") or {}).get("explanation") or ""
            case "message_stop":
                self._is_whole = True
        self._usage |= {name: count for name, count in (usage or {}).items() if isinstance(count, int)}
        return text

    def finish(self) -> Reply:
        if not self._is_whole:
            raise RequestFailed(FailureKind.DROPPED)
        blocks = list(self._blocks.values())
        is_cut_short = check_stop(self._stop, is_empty=not blocks, explanation=self._explanation)
        last = blocks[-1] if blocks else {}
        if is_cut_short and last.get("type") == "tool_use" and parsed(last.get("partial_json", "")) is None:
            blocks.pop()
        # Signed reasoning has to go back unchanged, and in its place among the other blocks.
        native: list[Json] = []
        calls = []
        for block in blocks:
            if block["type"] == "tool_use":
                arguments = block.get("partial_json") or json.dumps(block.get("input") or {})
                calls.append(Call(block["id"], block["name"], fix_surrogates(arguments)))
                native.append(_tool_use(calls[-1]))
            elif block["type"] in _REASONING:
                native.append(block)
            elif (block.get("text") or "").strip():
                native.append({"type": "text", "text": block["text"]})
        while native and native[-1]["type"] in _REASONING:
            native.pop()
        text = fix_surrogates("".join(block.get("text") or "" for block in blocks))
        read = sum(count for name, count in self._usage.items() if name.endswith("input_tokens"))
        names = "cache_read_input_tokens", "cache_creation_input_tokens", "output_tokens"
        usage = Usage(1, read, *(self._usage.get(name, 0) for name in names))
        return Reply(text, tuple(calls), is_cut_short, usage, native)
