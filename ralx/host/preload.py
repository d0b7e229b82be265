"""What a launcher imports for workers that run ral. Naming these modules does not import them."""

ON_DEMAND = ("ralx.runtime.*", "ralx.library.*")
"""The launcher imports one of these once a worker has."""

RUNTIME_MODULES = (
    *(f"ralx.runtime.{name}" for name in ("block_task", "control", "values.operators", "values.ropes")),
    *(f"ralx.runtime.process.{name}" for name in ("commands", "pipelines", "processes")),
)
"""What runs a block, and what generated code calls besides builtins. A launcher with them is ready sooner."""
