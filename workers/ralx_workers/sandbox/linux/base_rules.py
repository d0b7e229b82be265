"""The rules that name no path. A forker applies them once for all its commands, or a worker to itself."""

import os
from typing import NamedTuple

from ralx_workers.sandbox.policy import Grant
from ralx_workers.sandbox.trees import Trees


class BaseRules(NamedTuple):
    offline: bool
    files: bool
    """Whether files are restricted at all."""
    writes: bool
    """Whether any folder is left writable."""
    masks: bool
    """Whether something must be hidden inside an allowed tree."""


def base_rules_of(grant: Grant, files: Trees | None) -> BaseRules:
    offline = any(layer.offline for layer in grant)
    if files is None:
        return BaseRules(offline, files=False, writes=True, masks=False)
    return BaseRules(offline, True, any(map(os.path.isdir, files.write)), bool(files.masked))
