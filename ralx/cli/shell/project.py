"""What the prompt says of the project: its virtual environment and its Git branch. No program is run."""

import os
import re
from collections.abc import Mapping

from ralx.runtime.grants.paths import text_of, working_tree


def venv_name(env: Mapping[str, str]) -> str:
    if not (folder := env.get("VIRTUAL_ENV")):
        return env.get("CONDA_DEFAULT_ENV", "")
    return env.get("VIRTUAL_ENV_PROMPT", "").strip("() ") or os.path.basename(folder.rstrip("/"))


def branch(cwd: str) -> str:
    """The start of the commit's hash if HEAD is detached, and nothing outside a repository."""
    if (tree := working_tree(cwd)) is None:
        return ""
    folder = os.path.join(tree, ".git")
    if pointer := re.match(r"gitdir: ([^\0\r\n]+)", text_of(folder)):
        folder = os.path.join(tree, pointer[1])
    head = re.match(r"ref: (?:refs/heads/)?([^\r\n]+)|([0-9a-f]{7})[0-9a-f]{33}", text_of(f"{folder}/HEAD"))
    name = head[1] or head[2] if head else ""
    return "" if name == ".invalid" else name  # A repository with a reftable keeps its HEAD there.
