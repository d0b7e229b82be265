"""Starting the launcher while ralx itself still loads, for a script that seems to spawn.

This runs before the flags are parsed, so it guesses. A wrong guess costs only some CPU time.
"""

import os
from contextlib import AbstractContextManager, nullcontext, suppress

from ralx.host.preload import ON_DEMAND, RUNTIME_MODULES

_SPAWNING = {"spawn", "par", "par-settled", "watch", "defer"}
_NOT_THIS_LAUNCHER = {"--capabilities", "--check", "--cluster", "--session", "-n"}
_AS_SPACES = str.maketrans("{};|=", "     ")
_MOST_READ = 1 << 16


def for_script(argv: list[str]) -> AbstractContextManager[None]:
    if _SPAWNING.isdisjoint(_script(argv).translate(_AS_SPACES).split()):
        return nullcontext()
    from ralx_workers.host.launcher_process import starting_early

    return starting_early((*ON_DEMAND, *RUNTIME_MODULES))


def _script(argv: list[str]) -> str:
    for at, word in enumerate(argv):
        if word.partition("=")[0] in _NOT_THIS_LAUNCHER:
            break
        if word == "-c":
            return " ".join(argv[at + 1 : at + 2])
        # Only a regular file can be read twice.
        if os.path.isfile(word) and not word.startswith(("/dev/", "/proc/")):
            with suppress(OSError), open(word, encoding="latin-1") as file:
                return file.read(_MOST_READ)
    return ""
