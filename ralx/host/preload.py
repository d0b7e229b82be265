"""What a launcher imports for workers that run ral. Naming these modules does not import them."""

ON_DEMAND = ("ralx.runtime.*", "ralx.library.*")
"""The launcher imports one of these once a worker has."""

RUNTIME_MODULES = (
    *("ralx.runtime.control", "ralx.runtime.values.operators", "ralx.runtime.values.ropes"),
    *(f"ralx.runtime.process.{name}" for name in ("commands", "pipelines", "processes")),
)
"""The modules that generated code calls, besides builtins. A launcher that has them is ready sooner."""
