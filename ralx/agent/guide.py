"""The guide to ral that a model is given.

In a checkout, ral.md in this folder is a link to the top-level file. A build copies the text in its place.
"""

from importlib.resources import files

IN_A_NAMED_SESSION = (
    "This is a named session: its workers and services go on after you have gone, so cancel those that are "
    "no longer wanted. It may also have jobs from before, or from a person's shell. You may get their "
    "notices, but you have no handles for them."
)


def guide() -> str:
    return files("ralx.agent").joinpath("ral.md").read_text(encoding="utf-8")
