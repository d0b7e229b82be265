"""The guide to ral that a model is given, whole or by topic.

In a checkout, ral.md in this folder is a link to the top-level file. A build copies the text in its place.
"""

import re
from importlib.resources import files

IN_A_NAMED_SESSION = (
    "This is a named session: its workers and services go on after you have gone, so cancel those that are "
    "no longer wanted. It may also have jobs from before, or from a person's shell. You may get their "
    "notices, but you have no handles for them."
)


def guide() -> str:
    return files("ralx.agent").joinpath("ral.md").read_text(encoding="utf-8")


def sections(text: str) -> tuple[str, dict[str, str]]:
    """A guide's opening, and each section under its topic, which is the first word of its heading."""
    opening, *others = (part.strip() for part in re.split(r"^(?=## )", text, flags=re.MULTILINE))
    return opening, {re.findall(r"\w+", section)[0].lower(): section for section in others}
