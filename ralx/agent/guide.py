"""The guide to ral that a model is given.

In a checkout, ral.md in this folder is a link to the top-level file. A build copies the text in its place.
"""

from importlib.resources import files


def guide() -> str:
    return files("ralx.agent").joinpath("ral.md").read_text(encoding="utf-8")
