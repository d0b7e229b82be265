"""OpenAI's Chat Completions protocol, as the scripted model reads and writes it."""

import json
import re

from agent.scripted_parts import DROP, Decline, Fault, Gate, Raw, Think, Use, add_prompt, require
from ralx.agent.conversation import Answer, Call, Reply

_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")


def error(status, message):
    kind = "server_error" if status >= 500 else "invalid_request_error"
    code = {401: "invalid_api_key", 404: "model_not_found", 429: "rate_limit_exceeded"}.get(status)
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}


def read(body, headers):
    require(body["model"] and body["stream"] and body["messages"], "model, stream, messages")
    require(body.get("tools") != [], "tools: [] is too short")
    is_current = re.match(r"gpt-5\.[4-9]", body["model"])
    require(not (is_current and "tools" in body), "Function tools are not supported. Use /v1/responses.")
    tools = {}
    for tool in body.get("tools", []):
        function = tool["function"]
        require(tool["type"] == "function" and _NAME.fullmatch(function["name"]), "tools: bad type or name")
        tools[function["name"]] = {"description": function["description"], "schema": function["parameters"]}
    system, messages, due, seen, previous = "", [], [], set(), None
    for message in body["messages"]:
        role, text = message["role"], message.get("content")
        require(isinstance(text, str) or (text is None and "tool_calls" in message), "content: not a string")
        require(role == "tool" or not due, f"tool_call_ids did not have response messages: {due}")
        # OpenAI allows a role twice running, but the chat templates of many open models do not.
        require(role == "tool" or role != previous, "conversation roles must alternate")
        if role == "system":
            require(previous is None, "the system message must be at the beginning")
            system = text
        elif role == "user":
            add_prompt(messages, text)
        elif role == "tool":
            require(message["tool_call_id"] in due, "a tool message must respond to a preceding tool call")
            due.remove(message["tool_call_id"])
            messages.append(Answer(message["tool_call_id"], text))
        else:
            require(role == "assistant", f"invalid role {role}")
            require(message.get("tool_calls", text), "an assistant message needs content or tool_calls")
            calls = tuple(_read_call(call, seen) for call in message.get("tool_calls", []))
            messages.append(Reply(text or "", calls))
            due = [call.id for call in calls]
        previous = role
    require(not due, f"tool_call_ids did not have response messages: {due}")
    require(previous in ("user", "tool"), "the last message must be from the user or a tool")
    return system, tools, messages


def _read_call(call, seen):
    function = call["function"]
    require(call["type"] == "function" and _NAME.fullmatch(function["name"]), "tool_calls: bad type or name")
    require(0 < len(call["id"]) <= 40 and call["id"] not in seen, "tool_calls: bad or repeated id")
    # vLLM, llama.cpp and Ollama parse past arguments for their templates.
    require(isinstance(json.loads(function["arguments"]), dict), "invalid tool call arguments")
    seen.add(call["id"])
    return Call(call["id"], function["name"], function["arguments"])


def _event(data):
    return f"data: {data if isinstance(data, str) else json.dumps(data)}\n\n"


def write(say, body, ids):
    frame = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": body["model"]}

    def chunk(finish=None, **delta):
        return _event({**frame, "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]})

    parts, calls = list(say.parts), 0
    while parts and (isinstance(parts[0], Gate) or parts[0] is DROP):
        yield parts.pop(0)
    yield chunk(role="assistant", content="")
    for part in parts:
        match part:
            case str():
                yield chunk(content=part)
            case Use():
                head = {"index": calls, "id": f"call_{next(ids)}", "type": "function"}
                yield chunk(tool_calls=[{**head, "function": {"name": part.name, "arguments": ""}}])
                for piece in part.pieces:
                    yield chunk(tool_calls=[{"index": calls, "function": {"arguments": piece}}])
                calls += 1
            case Think():
                yield chunk(reasoning_content=part.text)
            case Decline():
                yield chunk(refusal=part.text)
            case Fault():
                yield _event(error(part.status, part.message))
                return
            case Raw():
                yield _event(part.data)
            case _:
                yield part
    yield chunk(finish=say.stop or ("tool_calls" if calls else "stop"))
    if say.usage and body.get("stream_options", {}).get("include_usage"):
        usage = {"prompt_tokens": say.usage[0], "completion_tokens": say.usage[1]}
        usage["prompt_tokens_details"] = {"cached_tokens": say.cache[0], "cache_write_tokens": say.cache[1]}
        yield _event({**frame, "choices": [], "usage": {**usage, "total_tokens": sum(say.usage)}})
    yield _event("[DONE]")
