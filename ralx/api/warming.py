"""An executor's warnings: that its tasks keep paying for an import, or why they wait for a cluster."""

from ralx.api import forward_output
from ralx_workers import ClusterTrouble, SlowImport


def observe(event: object) -> None:
    if not isinstance(event, SlowImport | ClusterTrouble):
        forward_output.observe(event)
        return
    import logging

    if isinstance(event, ClusterTrouble):
        logging.getLogger("ralx").warning("ralx: %s", event.text)
        return
    why = f" It is not shared by default, since {event.why_not_shared}." if event.why_not_shared else ""
    logging.getLogger("ralx").warning(
        "ralx: each task spends %.1f s importing %s.%s If a fork does it no harm, "
        "ralx.Executor(preload=[%r]) imports it once.",
        *(event.seconds, event.module, why, event.module),
    )
