"""Makes an editable install start as fast as an ordinary one. The Makefile runs it after each install.

The import hook that setuptools writes loads `pathlib` and `re` into every Python process, which doubles the
cost of starting one, and the tests start thousands. This one finds the same packages and loads neither.
A line in a .pth file would not do: it would make `tests` and `docs` importable too.
"""

import sysconfig
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PARENTS = {"ralx": str(ROOT), "ralx_workers": str(ROOT / "workers")}
HOOK = f"""\
import sys
from importlib.machinery import PathFinder

PARENTS = {PARENTS!r}


class Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        return PathFinder.find_spec(name, [PARENTS[name]]) if name in PARENTS else None


def install():
    if Finder not in sys.meta_path:
        sys.meta_path.append(Finder)
"""

if __name__ == "__main__":
    for hook in Path(sysconfig.get_path("purelib")).glob("__editable___ralx_*_finder.py"):
        hook.unlink()  # It may be a hard link into uv's cache.
        hook.write_text(HOOK, encoding="utf-8")
