"""Anthropic's Messages protocol, as the scripted model reads and writes it."""

import json
import re

from agent.scripted_parts import DROP, Decline, Fault, Gate, Raw, Think, Use, add_prompt, require
from ralx.agent.conversation import Answer, Call, Reply

_ERRORS = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}
_NAME = re.compile(r"[a-zA-Z0-9_-]{1,128}")


def error(status, message):
    return {"type": "error", "error": {"type": _ERRORS.get(status, "api_error"), "message": message}}


def _blocks(content):
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
    for block in blocks:
        require(block["type"] != "text" or block["text"].strip(), "text blocks must contain non-whitespace")
    return blocks


def _text(content, between=""):
    return between.join(block["text"] for block in _blocks(content or []) if block["type"] == "text")


def lifetimes(body):
    """Of each mark for the cache, in the order in which the server reads them."""
    contents = [body.get("system", []), *(message["content"] for message in body["messages"])]
    blocks = [*body.get("tools", []), *(block for content in contents for block in _blocks(content))]
    return [block["cache_control"].get("ttl", "5m") for block in blocks if "cache_control" in block]


def read(body, headers):
    require("anthropic-version" in headers, "anthropic-version: header is required")
    require(body["model"] and body["max_tokens"] > 0 and body["stream"], "model, max_tokens, stream")
    require(json.dumps(body).count('"cache_control": {') <= 4, "at most 4 blocks may have cache_control")
    is_hour = [lifetime == "1h" for lifetime in lifetimes(body)]
    require(is_hour == sorted(is_hour, reverse=True), "a ttl='1h' block must not come after a ttl='5m' block")
    tools = {}
    for tool in body.get("tools", []):
        require(_NAME.fullmatch(tool["name"]) and tool["name"] not in tools, "tools: bad or repeated name")
        require(tool["input_schema"]["type"] == "object", "input_schema.type: should be 'object'")
        tools[tool["name"]] = {"description": tool["description"], "schema": tool["input_schema"]}
    messages, due, seen = [], [], set()
    require(body["messages"], "messages: at least one message is required")
    require(body["messages"][0]["role"] == "user", "the first message must use the user role")
    require(body["messages"][-1]["role"] == "user", "the conversation must end with a user message")
    for message in body["messages"]:
        require(message["role"] in ("user", "assistant"), f"unexpected role {message['role']}")
        require(blocks := _blocks(message["content"]), "all messages must have non-empty content")
        if message["role"] == "user":
            _read_user(blocks, due, messages)
        require(not due, f"tool_use ids were found without tool_result blocks immediately after: {due}")
        if message["role"] == "assistant":
            messages.append(_read_assistant(blocks, seen))
            due = [call.id for call in messages[-1].calls]
    return _text(body.get("system")), tools, messages


def _read_user(blocks, due, messages):
    for block in blocks:
        if block["type"] == "tool_result":
            call, is_error = block["tool_use_id"], block.get("is_error", False)
            require(call in due, f"unexpected tool_use_id found in tool_result blocks: {call}")
            require(block.get("content") or not is_error, "content cannot be empty if is_error is true")
            due.remove(call)
            messages.append(Answer(call, _text(block.get("content")), is_error))
        else:
            require(not due, "tool_result blocks must come before any text")
            add_prompt(messages, block["text"])


def _read_assistant(blocks, seen):
    calls = []
    require(blocks[-1]["type"] != "thinking", "the final block of an assistant message cannot be thinking")
    for block in blocks:
        require(block["type"] in ("text", "tool_use", "thinking", "redacted_thinking"), "bad block type")
        if block["type"] == "thinking":
            require(block["signature"] == f"signed:{block['thinking']}", "invalid signature in thinking")
        elif block["type"] == "tool_use":
            require(_NAME.fullmatch(block["id"]) and block["id"] not in seen, "tool_use ids must be unique")
            require(isinstance(block["input"], dict), "tool_use.input: should be a valid dictionary")
            seen.add(block["id"])
            calls.append(Call(block["id"], block["name"], json.dumps(block["input"])))
    return Reply(_text(blocks), tuple(calls))


def _event(kind, **fields):
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n"


def write(say, body, ids):
    parts = list(say.parts)
    while parts and (isinstance(parts[0], Gate) or parts[0] is DROP):
        yield parts.pop(0)
    usage = {"input_tokens": say.usage[0] - sum(say.cache), "output_tokens": 1}
    usage |= {"cache_read_input_tokens": say.cache[0], "cache_creation_input_tokens": say.cache[1]}
    start = {"id": "msg_1", "type": "message", "role": "assistant", "model": body["model"], "content": []}
    yield _event("message_start", message={**start, "stop_reason": None, "usage": usage})
    yield _event("ping")
    index, open_kind, refusal = -1, None, {}
    for part in parts:
        match part:
            case str():
                block, deltas = {"type": "text", "text": ""}, [{"type": "text_delta", "text": part}]
            case Use():
                block = {"type": "tool_use", "id": f"call_{next(ids)}", "name": part.name, "input": {}}
                pieces = [""] if part.text == "{}" else part.pieces
                deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
            case Think():
                block = {"type": "thinking", "thinking": "", "signature": ""}
                deltas = [
                    {"type": "thinking_delta", "thinking": part.text},
                    {"type": "signature_delta", "signature": f"signed:{part.text}"},
                ]
            case Decline():
                details = {"type": "refusal", "category": None, "explanation": part.text}
                refusal = {"stop_reason": "refusal", "stop_details": details}
                continue
            case Fault():
                yield _event("error", error=error(part.status, part.message)["error"])
                return
            case Raw():
                data = part.data if isinstance(part.data, str) else json.dumps(part.data)
                yield f"event: content_block_delta\ndata: {data}\n\n"
                continue
            case _:
                yield part
                continue
        if not open_kind == block["type"] == "text":
            if open_kind:
                yield _event("content_block_stop", index=index)
            index, open_kind = index + 1, block["type"]
            yield _event("content_block_start", index=index, content_block=block)
        yield from (_event("content_block_delta", index=index, delta=delta) for delta in deltas)
    if open_kind:
        yield _event("content_block_stop", index=index)
    stop = say.stop or ("tool_use" if any(isinstance(part, Use) for part in parts) else "end_turn")
    delta = {"stop_reason": {"length": "max_tokens"}.get(stop, stop), "stop_sequence": None}
    yield _event("message_delta", delta=delta | refusal, usage={"output_tokens": say.usage[1]})
    yield _event("message_stop")
