"""The variables of a confined callable: none that its grant hides, and those that name its cache."""

import os
from functools import lru_cache
from typing import TYPE_CHECKING

from ralx_workers import on_demand, system
from ralx_workers.sandbox import caches
from ralx_workers.sandbox.judge import FileRules
from ralx_workers.sandbox.policy import Grant
from ralx_workers.wire.surroundings import variables_of

if TYPE_CHECKING:
    from ralx.api.in_worker import CallerEnvironment


@lru_cache(maxsize=4)
def to_send(grant: Grant, environment: bytes) -> bytes:
    """The caller runs this, so that no secret is in the task at all."""
    from ralx_workers.sandbox.secret_variables import without_secrets

    kept = without_secrets(grant, _as_text(variables_of(environment)))
    return os.fsencode("\0".join(map("=".join, kept.items())))


def adopt(grant: Grant, caller: "CallerEnvironment") -> None:
    """The worker runs this, in its caller's environment. What `env=` has set stays."""
    if any(layer.secrets is not None for layer in grant):
        from ralx_workers.sandbox.secret_variables import hidden, without_secrets

        if caller.installation_at is not None:  # Its variables are this machine's, and not its caller's.
            kept = without_secrets(grant, os.environ)
            for name in hidden(grant, os.environ) - {*map(os.fsdecode, caller.chosen)}:
                del os.environ[name]
                os.environ.update({name: kept[name]} if name in kept else {})
        initial = hidden(grant, _as_text(system.initial_environment()))
        # The C library's own list must no longer point at what is wiped.
        os.environ.update({name: os.environ[name] for name in initial & os.environ.keys()})
        system.erase_initial_variables({*map(os.fsencode, initial)})
    os.environ.update(caches.variables(grant, os.environ))
    # A manager and a forkserver make their sockets in a temporary folder, and the grant may allow none.
    rules, usual = FileRules(grant), (os.environ.get("TMPDIR") or "/tmp", "/tmp", ".")
    if all(rules.judge("write", os.path.realpath(folder)) for folder in usual):
        on_demand.after_import(
            "multiprocessing", lambda it: it.current_process()._config.update(tempdir="/dev/shm")
        )


def _as_text(variables: dict[bytes, bytes]) -> dict[str, str]:
    return {os.fsdecode(name): os.fsdecode(value) for name, value in variables.items()}
