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
_PERMANENT_LIMIT = re.compile(r"insufficient_quota|request too large", re.IGNORECASE)

_STREAM_STATUSES = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "overloaded_error": 529,
}


class TransportError(Enum):
    """A failure that has no HTTP status. The value describes the server in a message."""

    UNREACHABLE = "cannot be reached"
    SILENT = "stopped answering"
    DROPPED = "broke off its reply"
    GARBLED = "sent a reply that cannot be read"
    NO_STREAM = "did not answer with a stream"


class RequestFailed(Exception):
    def __init__(
        self, kind: int | TransportError, body: object = "", headers: Mapping[str, str] = {}
    ) -> None:
        self.kind = kind
        self.text = _message(body)
        self.retry_after = _retry_after(headers)
        whole = str(body)
        # The message of a rate limit (429) can also mention tokens and lengths.
        self._is_overflow = kind == 413 or (kind != 429 and bool(_OVERFLOW.search(whole)))
        self._is_permanent = self.retry_after > LONGEST_WAIT or bool(_PERMANENT_LIMIT.search(whole))

    @classmethod
    def in_stream(cls, body: object) -> "RequestFailed":
        """An error event comes after a 200, so its body must say what the status would have been."""
        error = body.get("error", body) if isinstance(body, dict) else None
        for name in (str(error.get("code")), str(error.get("type"))) if isinstance(error, dict) else ():
            if status := int(name) if re.fullmatch("[45][0-9][0-9]", name) else _STREAM_STATUSES.get(name):
                return cls(status, body)
        return cls(500, body)

    def is_retryable(self, retries: int, has_replied: bool) -> bool:
        """If the server has never replied, a wrong address is more likely than a restart."""
        if self._is_overflow or self._is_permanent or self.kind is TransportError.NO_STREAM:
            return False
        if isinstance(self.kind, int):
            return self.kind in (408, 409, 429) or (self.kind >= 500 and self.kind != 501)
        if self.kind is TransportError.UNREACHABLE:
            return has_replied or retries < 2
        return self.kind is TransportError.DROPPED or retries < 2

    def summary(self, endpoint: Endpoint) -> str:
        if isinstance(self.kind, TransportError):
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
            case 401 | 403:
                return f"{'check' if endpoint.key else 'set'} {endpoint.variable}"
            case 404 if endpoint.provider == "openai" and not endpoint.base_url.endswith("/v1"):
                return "check --model, and --base-url, which usually ends in /v1"
            case 404 | 405 | TransportError.NO_STREAM | TransportError.GARBLED:
                return "check --model, --provider and --base-url"
            case TransportError.UNREACHABLE:
                return "check --base-url, and that the server is running and the network is up"
            case _ if self.retry_after > LONGEST_WAIT:
                return f"try again in {self.retry_after / 60:.0f} minutes"
            case _ if self.kind == 402 or self._is_permanent:
                return "check the account's credit and limits"
            case 400 | 422:
                return "check that --model names a chat model that can call tools"
        return "try again later"

    def _quote(self, endpoint: Endpoint) -> str:
        """The server's message. It may repeat the key, so that is removed; control characters are escaped."""
        text = self.text
        if len(endpoint.key) >= SHORTEST_SECRET:
            text = text.replace(endpoint.key, "[key]")
        elif endpoint.key:
            text = re.sub(rf"(?<!\w){re.escape(endpoint.key)}(?!\w)", "[key]", text)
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
