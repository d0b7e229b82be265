"""OpenAI's Responses protocol, as the scripted model reads and writes it."""

import itertools
import json
import re

from agent.scripted_openai import error
from agent.scripted_parts import DROP, Decline, Fault, Gate, Raw, Think, Use, add_prompt, require
from ralx.agent.conversation import Answer, Call, Reply

__all__ = ["error", "read", "write"]

_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
_FIELDS = {"model", "input", "instructions", "tools", "stream", "store", "include", "max_output_tokens"}
_FIELDS |= {"prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"}


def read(body, headers):
    require(body.keys() <= _FIELDS, f"Unknown parameter: {body.keys() - _FIELDS}")
    require(body["model"] and body["stream"] and body["input"], "model, stream, input")
    require(len(body.get("prompt_cache_key", "")) <= 64, "prompt_cache_key: string too long")
    tools = {}
    for tool in body.get("tools", []):
        require(tool["type"] == "function" and _NAME.fullmatch(tool["name"]), "tools: bad type or name")
        schema = tool["parameters"]
        is_closed = set(schema.get("required", ())) == set(schema.get("properties", ()))
        require(tool.get("strict") is False or is_closed, "strict: 'required' must include every property")
        tools[tool["name"]] = {"description": tool["description"], "schema": schema}
    messages, due, seen = [], [], set()
    for item, following in itertools.pairwise([*body["input"], {"type": "end"}]):
        kind, role = item["type"], item.get("role")
        is_stored = body.get("store", True) or item.get("encrypted_content")
        require(kind != "reasoning" or is_stored, "Items are not persisted when `store` is set to false")
        if kind == "reasoning":
            require(item["encrypted_content"].startswith("sealed:"), "invalid_encrypted_content")
            require(isinstance(item["summary"], list), "Missing required parameter: summary")
            is_followed = following["type"] in ("reasoning", "function_call")
            is_followed |= following.get("role") == "assistant"
            require(is_followed, "Item of type 'reasoning' was provided without its required following item")
        elif kind == "function_call_output":
            require(item["call_id"] in due, "No tool call found for function call output")
            due.remove(item["call_id"])
            messages.append(Answer(item["call_id"], item["output"]))
        elif role == "user":
            require(not due, f"No tool output found for function call {due}")
            add_prompt(messages, item["content"])
        else:
            reply = messages.pop() if messages and isinstance(messages[-1], Reply) else Reply("")
            if kind == "function_call":
                require(_NAME.fullmatch(item["name"]), "input.name: string does not match pattern")
                require(0 < len(item["call_id"]) <= 64 and item["call_id"] not in seen, "bad call_id")
                seen.add(item["call_id"])
                due.append(item["call_id"])
                call = Call(item["call_id"], item["name"], item["arguments"])
                messages.append(reply._replace(calls=(*reply.calls, call)))
            else:
                require((kind, role) == ("message", "assistant"), f"invalid item {kind}")
                messages.append(reply._replace(text=reply.text + item["content"]))
    require(not due, f"No tool output found for function call {due}")
    return body.get("instructions", ""), tools, messages


def write(say, body, ids):
    numbers, output = itertools.count(), []

    def event(kind, **fields):
        data = {"type": kind, "sequence_number": next(numbers), **fields}
        return f"event: {kind}\ndata: {json.dumps(data)}\n\n"

    def of_item(kind, **fields):
        return event(f"response.{kind}", output_index=len(output) - 1, **fields)

    def of_response(kind, status, **fields):
        response = {"id": "resp_1", "object": "response", "model": body["model"], "error": None}
        return event(f"response.{kind}", response=response | {"status": status, "output": output, **fields})

    def begin(**item):
        if output:
            yield of_item("output_item.done", item=output[-1])
        output.append({"id": f"item_{len(output)}", **item})
        yield of_item("output_item.added", item=output[-1])

    parts = list(say.parts)
    while parts and (isinstance(parts[0], Gate) or parts[0] is DROP):
        yield parts.pop(0)
    yield of_response("created", "in_progress")
    for part in parts:
        match part:
            case str():
                if not output or output[-1]["type"] != "message":
                    phase = "commentary" if any(isinstance(p, Use) for p in parts) else "final_answer"
                    yield from begin(type="message", role="assistant", phase=phase, content=[])
                    output[-1]["content"].append({"type": "output_text", "text": "", "annotations": []})
                output[-1]["content"][0]["text"] += part
                yield of_item("output_text.delta", content_index=0, delta=part)
            case Use():
                call = {"call_id": f"call_{next(ids)}", "name": part.name, "arguments": ""}
                yield from begin(type="function_call", **call)
                yield from (of_item("function_call_arguments.delta", delta=piece) for piece in part.pieces)
                output[-1]["arguments"] = part.text
            case Think():
                yield from begin(type="reasoning", summary=[])
                if "reasoning.encrypted_content" in body.get("include", ()):
                    output[-1]["encrypted_content"] = f"sealed:{part.text}"
            case Decline():
                yield from begin(type="message", role="assistant", content=[])
                yield of_item("refusal.delta", content_index=0, delta=part.text)
                output[-1]["content"].append({"type": "refusal", "refusal": part.text})
            case Fault(status=400):
                yield event("error", **error(part.status, part.message))
                return
            case Fault():
                fault = error(part.status, part.message)["error"]
                fault = {"code": fault["code"] or "server_error", "message": part.message}
                yield of_response("failed", "failed", error=fault)
                return
            case Raw():
                yield f"data: {part.data if isinstance(part.data, str) else json.dumps(part.data)}\n\n"
            case _:
                yield part
    if output:
        yield of_item("output_item.done", item=output[-1])
    details = {"cached_tokens": say.cache[0], "cache_write_tokens": say.cache[1]}
    usage = {"input_tokens": say.usage[0], "input_tokens_details": details, "output_tokens": say.usage[1]}
    status = "incomplete" if say.stop else "completed"
    why = say.stop and {"reason": {"length": "max_output_tokens"}.get(say.stop, say.stop)}
    yield of_response(status, status, incomplete_details=why, usage=usage)
