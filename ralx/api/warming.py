"""An executor's part in warming: where its tasks will import, and the advice when that stays slow."""

from functools import lru_cache

from ralx.api import forward_output
from ralx_workers import SlowImport
from ralx_workers.wire.surroundings import Surroundings


@lru_cache(maxsize=8)
def surroundings_of(cwd: str, environment: bytes, path: tuple[str, ...], argv: tuple[str, ...]) -> bytes:
    """The tasks in a long queue share one copy."""
    return Surroundings.pack(cwd, environment, [*path], [*argv])


def observe(event: object) -> None:
    if not isinstance(event, SlowImport):
        forward_output.observe(event)
        return
    import logging

    why = f" It is not shared by default, since {event.why_not_shared}." if event.why_not_shared else ""
    logging.getLogger("ralx").warning(
        "ralx: each task spends %.1f s importing %s.%s If a fork does it no harm, "
        "ralx.Executor(preload=[%r]) imports it once.",
        *(event.seconds, event.module, why, event.module),
    )
