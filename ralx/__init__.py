"""ralx: a shell and executor for the ral language.

The names in `__all__` are the public interface. Every submodule is private.
"""

__all__ = [
    "Executor",
    "Grant",
    "Handle",
    "ProfileError",
    "Run",
    "Session",
    "Turn",
    "WorkerError",
    "notify",
    "register_joblib",
    "spawn",
    "surface",
]
__version__ = "0.2.0"

TYPE_CHECKING = False  # Importing `typing` would delay the command's handler for Ctrl-C.
if TYPE_CHECKING:
    from ralx.api.executor import Executor, register_joblib
    from ralx.api.grants import Grant
    from ralx.api.handle import Handle, WorkerError, spawn
    from ralx.api.in_worker import notify, surface
    from ralx.api.session import Run, Session, Turn
    from ralx.host.profiles import ProfileError
else:
    # Hidden from a type checker, to which it would make every misspelt name valid.
    _HOMES = {
        **dict.fromkeys(("Executor", "register_joblib"), "api.executor"),
        "Grant": "api.grants",
        **dict.fromkeys(("Handle", "WorkerError", "spawn"), "api.handle"),
        **dict.fromkeys(("notify", "surface"), "api.in_worker"),
        **dict.fromkeys(("Run", "Session", "Turn"), "api.session"),
        "ProfileError": "host.profiles",
    }

    def __getattr__(name: str) -> object:
        """Import on first use, so that the command line and the launcher load only what they need."""
        if name not in _HOMES:
            raise AttributeError(f"module 'ralx' has no attribute {name!r}")
        return getattr(__import__(f"ralx.{_HOMES[name]}", fromlist=[name]), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
