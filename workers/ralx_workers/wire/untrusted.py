"""What the host allows a confined worker, any of whose frames may be forged. No I/O."""

from ralx_workers.cancellation import Cause
from ralx_workers.port import Outcome

MAX_PAYLOAD = 16 << 20
"""A result, or a task for another worker."""
MAX_MESSAGE = 256 << 10
"""The part of a control frame that the collector decodes."""
MAX_FRAME = MAX_PAYLOAD + MAX_MESSAGE
MAX_FAMILY = 64
"""How many workers, running or with a result or batch still kept, may descend from one confined worker."""
MAX_WAITS = 64
MAX_STAGES = 16
"""How often a grant may be narrowed. Landlock stacks no more."""
MAX_LABEL = 200
MAX_LINE = 1000


def one_line(text: str, limit: int) -> str:
    """Text that cannot pass for a second notice, move a cursor or fail to encode."""
    shown = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text[: limit + 1])
    return shown if len(shown) <= limit else shown[: limit - 1] + "…"


def sanitise_outcome(claimed: Outcome, cause: Cause | None) -> Outcome:
    """A confined worker's account of its end. Only the host knows the `cause` for which it was stopped.

    The detail keeps nothing but text, so that no reader can find a pickle in it.
    """
    if cause is Cause.TIMED_OUT or (cause is not None and claimed.cause is not None):
        return Outcome("err", cause.status, cause.message, cause)
    if claimed.kind == "ok":
        return Outcome("ok", 0)
    detail = None
    if isinstance(claimed.detail, dict):
        detail = {
            name: text.encode(errors="replace").decode()
            for name, text in claimed.detail.items()
            if isinstance(text, str)
        }
    status = int(claimed.status) if 0 < claimed.status < 256 else 1
    return Outcome(claimed.kind, status, one_line(claimed.message, MAX_LINE), detail=detail)
