"""What the host allows a confined worker, which may forge any frame. The worker keeps to the same bounds."""

from ralx_workers.cancellation import Cause
from ralx_workers.options import SpawnOptions
from ralx_workers.port import Refused
from ralx_workers.results import Outcome
from ralx_workers.text import one_line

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


def sanitise_options(claimed: SpawnOptions, grants: int) -> SpawnOptions:
    """The options of a spawn by a worker that is under so many grants. It may raise `Refused`."""
    if claimed.held or claimed.output != "kept" or claimed.team:
        raise Refused("a confined worker cannot spawn one that is held, watched or in a team")
    if claimed.is_job or claimed.retries or claimed.service or claimed.ready_timeout is not None:
        raise Refused("a confined worker cannot spawn one that has retries or needs, or is a service")
    if claimed.input:
        raise Refused("a confined worker cannot spawn one that has an input")
    if claimed.grant and grants >= MAX_STAGES:
        raise Refused(f"grants cannot nest more than {MAX_STAGES} deep")
    return claimed._replace(
        label=one_line(claimed.label, MAX_LABEL), delivers=True, site=None, surroundings=b"", recipe=None
    )


def sanitise_outcome(claimed: Outcome, cause: Cause | None) -> Outcome:
    """A confined worker's account of its end. Only the host knows the `cause` for which it was stopped.

    The detail keeps nothing but text, so that no reader can find a pickle in it.
    """
    if cause is Cause.TIMED_OUT or claimed.cause is not None:
        cause = cause or Cause.TERMINATED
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
    status = claimed.status if 0 < claimed.status < 256 else 1
    return Outcome(claimed.kind, status, one_line(claimed.message, MAX_LINE), detail=detail)
