"""What a launcher imports for workers that run ral. Naming these modules does not import them."""

RUNTIME_MODULES = (
    *("ralx.runtime.control", "ralx.runtime.values.operators", "ralx.runtime.values.ropes"),
    *(f"ralx.runtime.process.{name}" for name in ("commands", "pipelines", "processes")),
)
"""The modules that generated code calls, besides builtins. The launcher imports them for every worker."""
