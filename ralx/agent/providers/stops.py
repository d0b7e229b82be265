"""Judges the reason that a server gives for ending a reply. A reason that is not known is a failure."""

import re

from ralx.agent.providers.errors import MALFORMED_CALL, FailureKind, RequestFailed

# Servers borrow each other's words, in either case, so one list serves every protocol.
_CALLING = {"tool_calls", "tool_call", "tool_use", "function_call"}
_NORMAL = _CALLING | {"", "null", "none", "stop", "stop_sequence", "end_turn", "end", "eos", "eos_token"}
_NORMAL |= {"complete", "completed", "finished", "normal"}
_CUT_SHORT = {"length", "max_tokens", "max_output_tokens", "token_limit"}
_CONTEXT_FULL = {"model_length", "model_context_window_exceeded"}
_BROKEN_OFF = {"abort", "error", "network_error", "insufficient_system_resource"}
_REFUSED = re.compile("refusal|content_filter|safety|recitation|prohibited|blocklist|sensitive|guardrail")


def check_stop(reason: object, *, is_empty: bool, explanation: str = "") -> bool:
    """Return whether the reply was cut short. Raise `RequestFailed` if none of it may be used."""
    name = str(reason or "").strip().lower()
    said = f"{reason}: {explanation}" if explanation else str(reason)
    if MALFORMED_CALL.search(name) or (name in _CALLING and is_empty):
        raise RequestFailed(FailureKind.MALFORMED_CALL, said)
    if name in _NORMAL or name in _CUT_SHORT:
        return name in _CUT_SHORT
    if name in _CONTEXT_FULL:
        raise RequestFailed(413)
    if name in _BROKEN_OFF:
        raise RequestFailed(FailureKind.DROPPED, said)
    raise RequestFailed(FailureKind.REFUSED if _REFUSED.search(name) else FailureKind.STOPPED, said)
