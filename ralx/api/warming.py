"""An executor's advice when its tasks keep paying for an import."""

from ralx.api import forward_output
from ralx_workers import SlowImport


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
