"""The text that a gateway and its owner exchange. Both use this.

A request is a number, a verb and an argument. Its answer is the number, then `+RESULT` or `-REASON`.

    open LISTS       the proxy's port, a password for these lists, and whether one has a loopback entry
    narrow LISTS     as `open`, but earlier passwords end, and these lists bound all later ones
    refused COMMAND  the targets that were refused to the command of this name
"""

from collections.abc import Iterable

LONGEST = 2**17


def text_of(lists: Iterable[Iterable[str]]) -> str:
    return " ".join(map(",".join, lists))


def lists_of(text: str) -> tuple[tuple[str, ...], ...]:
    return tuple(tuple(filter(None, entries.split(","))) for entries in text.split(" "))
