"""Classifies a failed request: its cause, whether to retry it, and the line that the user is shown."""

import json
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from enum import Enum
from http.client import responses

from ralx.agent.conversation import ContextFull, ModelError
from ralx.agent.providers.endpoint import Endpoint
from ralx.agent.providers.keys import SHORTEST_SECRET
from ralx_workers import one_line

LONGEST_WAIT = 120
"""Seconds. A server that asks for more has met an hourly or daily limit, which the user should hear of."""

_LONGEST_QUOTE = 300

# Only OpenAI and llama.cpp have a code for this, and llama.cpp has also sent it as a 500.
_OVERFLOW = re.compile(
    r"""
      context_length_exceeded | exceed_context_size | model_context_window_exceeded
    | (prompt|input)\ (is\ )?too\ long
    | (maximum|max)\ (context|model|prompt|allowed\ input)\ length
    | (exceeds?|greater\ than|longer\ than)\ [^.]{0,30}context\ (length|window|size|limit)
    | context\ (size\ has\ been\ exceeded|length\ is\ only)
    | input\ token\ count\ [^.]{0,30}exceeds
    """,
    re.IGNORECASE | re.VERBOSE,
)
# "Quota" and "billing" alone prove nothing: Gemini and Groq use those words for a limit per minute.
_SPEND_LIMIT = re.compile(
    r"""
      insufficient[_\ ](quota|balance|credit|funds) | exceeded_current_quota
    | spend(ing)?[_\ ](limit|cap) | credit[_\ ]balance | API\ usage\ limits | usage_limit_(reached|exceeded)
    | billing[_\ ](hard[_\ ]limit|not[_\ ]active|error) | budget_exceeded | key\ limit\ exceeded
    """,
    re.IGNORECASE | re.VERBOSE,
)
_RATE_LIMIT = re.compile(r"rate[_ ]limit|tokens per (min|hour|day)", re.IGNORECASE)
_POLICY = re.compile(r"'code': '(invalid_prompt|content_filter|\w+_policy(_violation)?)'")

MALFORMED_CALL = re.compile(
    r"malformed_(function_call|tool_|response)|function_call_filter|unexpected_tool_call|tool_use_failed",
    re.IGNORECASE,
)
"""Gemini's and Bedrock's stop reasons, and Groq's code for a 400."""

_STREAM_STATUSES = {
    "invalid_request_error": 400,
    "data_residency_mismatch": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "insufficient_quota": 429,
    "overloaded_error": 529,
}


class FailureKind(Enum):
    """A failure that no HTTP status describes. The value describes the server in a message."""

    UNREACHABLE = "cannot be reached"
    SILENT = "stopped answering"
    DROPPED = "broke off its reply"
    GARBLED = "sent a reply that cannot be read"
    NO_STREAM = "did not answer with a stream"
    MALFORMED_CALL = "could not read the model's tool call"
    REFUSED = "declined to reply"
    STOPPED = "stopped the reply for an unexpected reason"


_FINAL = (FailureKind.NO_STREAM, FailureKind.REFUSED, FailureKind.STOPPED)


class RequestFailed(Exception):
    def __init__(self, kind: int | FailureKind, body: object = "", headers: Mapping[str, str] = {}) -> None:
        self.body = whole = str(body)
        if kind in (400, 500) and MALFORMED_CALL.search(whole):
            kind = FailureKind.MALFORMED_CALL
        elif kind in (400, 500) and _POLICY.search(whole):
            kind = FailureKind.REFUSED
        self.kind = kind
        self.text = _message(body)
        self.retry_after = _retry_after(headers)
        self._should_retry = headers.get("x-should-retry")
        # The body of any other failure may quote the model, which can use any words.
        signs = "" if kind in (FailureKind.MALFORMED_CALL, FailureKind.REFUSED) else whole
        self._is_spent = kind == 402 or bool(_SPEND_LIMIT.search(signs))
        # The message of a rate limit can also mention tokens and lengths, and Groq sends one as a 413.
        is_rate_limit = kind == 429 or (kind == 413 and bool(_RATE_LIMIT.search(signs)))
        self._is_over_rate = is_rate_limit and "request too large" in signs.lower()
        is_too_long = kind == 413 or bool(_OVERFLOW.search(signs))
        self._is_overflow = is_too_long and not (is_rate_limit or self._is_spent)
        self._is_permanent = self._is_spent or self._is_over_rate or self.retry_after > LONGEST_WAIT

    @classmethod
    def in_stream(cls, body: object) -> "RequestFailed":
        """An error event comes after a 200, so its body must say what the status would have been."""
        error = body.get("error", body) if isinstance(body, dict) else None
        for name in (str(error.get("code")), str(error.get("type"))) if isinstance(error, dict) else ():
            if status := int(name) if re.fullmatch("[45][0-9][0-9]", name) else _STREAM_STATUSES.get(name):
                return cls(status, body)
        return cls(500, body)

    def is_retryable(self, retries: int, has_replied: bool) -> bool:
        """`retries` counts the earlier failures of this kind.

        If the server has never replied, a wrong address is more likely than a restart.
        """
        if self._is_overflow or self._is_permanent or self.kind in _FINAL or self._should_retry == "false":
            return False
        if isinstance(self.kind, int):
            is_temporary = self.kind in (408, 409, 413, 429) or (self.kind >= 500 and self.kind != 501)
            return is_temporary or self._should_retry == "true"
        if self.kind is FailureKind.UNREACHABLE:
            return has_replied or retries < 2
        return self.kind is FailureKind.DROPPED or retries < 2

    def summary(self, endpoint: Endpoint) -> str:
        if isinstance(self.kind, FailureKind):
            what = self.kind.value
        else:
            name = "Overloaded" if self.kind == 529 else responses.get(self.kind, "")
            what = f"answered {self.kind} {name}".rstrip()
        return f"{endpoint.host} {what}{self._quote(endpoint)}"

    def final_error(self, endpoint: Endpoint, retries: int) -> ModelError:
        if self._is_overflow:
            return ContextFull(f"the conversation no longer fits the model{self._quote(endpoint)}")
        attempts = f", after {retries + 1} attempts" if retries else ""
        return ModelError(f"{self.summary(endpoint)}{attempts}: {self._advice(endpoint)}")

    def _advice(self, endpoint: Endpoint) -> str:
        match self.kind:
            case _ if self._is_spent:
                return "check the account's credit and limits"
            case _ if self._is_over_rate:
                return "one request is over the account's rate limit, so raise that, or use another --model"
            case FailureKind.MALFORMED_CALL | FailureKind.REFUSED:
                return "reword the request, or try another --model"
            case FailureKind.STOPPED:
                return "try again, or try another --model"
            case 400 | 404 if endpoint.provider == "openai" and "v1/responses" in self.text:
                return "pass --provider openai-responses"
            case 401 | 403:
                return f"{'check' if endpoint.key else 'set'} {endpoint.variable}"
            case 404 if endpoint.sdk == "openai" and not endpoint.base_url.endswith("/v1"):
                return "check --model, and --base-url, which usually ends in /v1"
            case 404 | 405 | FailureKind.NO_STREAM | FailureKind.GARBLED:
                return "check --model, --provider and --base-url"
            case FailureKind.UNREACHABLE:
                return "check --base-url, and that the server is running and the network is up"
            case _ if self.retry_after > LONGEST_WAIT:
                return f"try again in {self.retry_after / 60:.0f} minutes"
            case 400 | 422 if endpoint.max_reply_tokens and re.search(r"max_\w*tokens", self.body):
                return "check --max-reply-tokens"
            case 400 | 422:
                return "check that --model names a chat model that can call tools"
        return "try again later"

    def _quote(self, endpoint: Endpoint) -> str:
        """The server's message. Any secret that it repeats is removed, and control characters are escaped."""
        text = self.text
        for secret in sorted(endpoint.secrets, key=len, reverse=True):
            if len(secret) >= SHORTEST_SECRET:
                text = text.replace(secret, "[key]")
            else:
                text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "[key]", text)
        text = " ".join(text.split())
        return f" ({one_line(text, _LONGEST_QUOTE + 1)})" if text else ""


def _message(body: object) -> str:
    if isinstance(body, list) and body:
        return _message(body[0])
    if isinstance(body, dict):
        # OpenRouter says only "Provider returned error", and passes on what that was as metadata.
        if isinstance(metadata := body.get("metadata"), dict) and metadata.get("raw"):
            return _message(metadata["raw"])
        name = next((name for name in ("message", "error", "detail") if body.get(name)), None)
        return _message(body[name]) if name else json.dumps(body)
    text = str(body or "")
    if text.lstrip().startswith("<"):
        title = re.search("<title>([^<]*)", text, re.IGNORECASE)
        return title[1] if title else "a web page"
    return text


def _retry_after(headers: Mapping[str, str]) -> float:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if re.fullmatch(r"[0-9]{1,12}(\.[0-9]*)?", value := headers.get(name, "")):
            return float(value) * unit
    with suppress(ValueError, OverflowError):
        return max(0, parsedate_to_datetime(headers.get("retry-after", "")).timestamp() - time.time())
    return 0
