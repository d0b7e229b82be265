"""What completion at the prompt shares with an editor's: reading the cursor's place, and matching names."""

from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

from ralx.checker.job_options import PAR_OPTIONS, SPAWN_OPTIONS
from ralx.checker.options import GRANT_OPTIONS, WITHIN_OPTIONS
from ralx.syntax import quoting
from ralx.syntax.lexer import Token
from ralx.ui.editing.roles import CLOSERS, OPENERS, SEPARATORS, Placed, placed

PROBE = "x"
"""Put at the cursor before lexing, so that even an empty word has a token that says where it stands."""

_OPTIONS = {
    "spawn": (0, SPAWN_OPTIONS),
    "par": (2, PAR_OPTIONS),
    "par-settled": (2, PAR_OPTIONS),
    "within": (0, WITHIN_OPTIONS),
    "grant": (0, GRANT_OPTIONS),
}
"""How many arguments come before each form's options, and their names."""


class Offer(NamedTuple):
    name: str
    """What is matched and listed."""
    written: str
    note: str = ""


def up_to_cursor(before: str) -> list[Placed]:
    """The last token ends with the probe."""
    return [item for item in placed(before + PROBE) if item.token.start <= len(before)]


def index_path(tokens: list[Token]) -> list[Token]:
    """The variable and its keys, if these tokens end by opening an index, as `$r[a][0][` does."""
    if len(tokens) < 2 or tokens[-1].kind != "[" or tokens[-2].end != tokens[-1].start:
        return []
    at, keys = len(tokens) - 2, []
    while at >= 3 and tokens[at].kind == "]" and tokens[at - 2].kind == "[":
        keys.append(tokens[at - 1])
        at -= 3
    return [tokens[at], *reversed(keys)] if tokens[at].kind in ("variable", "enclosed") else []


def key_offer(key: str, note: str, after: str) -> Offer:
    return Offer(key, quoting.label(key) + ("" if after.startswith("]") else "]"), note)


def option_offers(items: list[Placed]) -> list[Offer]:
    """The options not yet given, if the name of one is due after these tokens."""
    items = [item for item in items if item.token.kind != "comment"]
    if not items or items[-1].token.kind not in ("[", ","):
        return []
    levels: list[list[Placed]] = [[]]
    for item in items:
        if item.token.kind in CLOSERS:
            levels.pop()
        levels[-1].append(item)
        if item.token.kind in OPENERS:
            levels.append([])
    if len(levels) < 2 or levels[-2][-1].token.kind != "[":
        return []
    given = {name.token.value for name, mark in pairwise(levels[-1]) if mark.token.kind == ":"}
    words = 0
    for head, following in reversed(list(pairwise(levels[-2]))):
        words += following.token.kind not in CLOSERS and head.token.end != following.token.start
        if head.role in ("command", "keyword") and head.token.kind == "word":
            place, names = _OPTIONS.get(head.token.value, (0, ()))
            note = f"option of {head.token.value}"
            return [
                Offer(name, f"{name}: ", note) for name in names if words == place + 1 and name not in given
            ]
        if head.token.kind in SEPARATORS:
            break
    return []


def matching(stem: str, offers: Iterable[Offer], private: str = "_") -> list[Offer]:
    """Names that start with `private` are offered only to someone who has typed that much."""
    known = sorted(
        offer
        for offer in offers
        if not (private and offer.name.startswith(private)) or stem.startswith(private)
    )
    folded = stem.casefold()
    return (
        [offer for offer in known if offer.name.startswith(stem)]
        or [offer for offer in known if offer.name.casefold().startswith(folded)]
        or sorted(
            (offer for offer in known if _has_in_order(offer.name.casefold(), folded)),
            key=lambda offer: (
                folded not in offer.name.casefold(),
                offer.name[0].casefold() != folded[0],
                len(offer.name),
            ),
        )
    )


def _has_in_order(name: str, letters: str) -> bool:
    rest = iter(name)
    return all(letter in rest for letter in letters)
