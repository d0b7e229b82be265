"""The one decoder: a surfaced value, live or deferred, as a card or an io event."""

from typing import NamedTuple

from ralx_workers import Data, Surfaced, Variant


class Card(NamedTuple):
    """Any plain data. It says what to show, and `ui/cards.py` decides how that looks."""

    value: Data


class Io(NamedTuple):
    """Something that the runtime did: `exec`, `read` or `write`."""

    verb: str
    subject: list[str]
    """A command's argv, or one path."""
    result: str
    is_ok: bool


def decode(surfaced: Surfaced) -> Card | Io:
    return (surfaced.io and _io(surfaced.value)) or Card(surfaced.value)


def text_card(spans: list[tuple[str, str]]) -> Card:
    """A line of ralx's own. Each span is a role and its text."""
    return Card(Variant("text", {"spans": [{"role": role, "text": text} for role, text in spans]}))


def _io(value: Data) -> Io | None:
    match value:
        case Variant("exec", {"argv": argv, "status": int(status), **more}) if is_lines(argv):
            hosts: Data = more.get("refused_hosts")
            refusal = f", refused {' '.join(hosts)}" if is_lines(hosts) else ""
            return Io("exec", argv, f"status {status}{refusal}", status == 0)
        case Variant("read", {"path": str(path)}):
            return Io("read", [path], "", True)
        case Variant("write", {"path": str(path), "mode": str(mode), "outcome": str(outcome)}):
            return Io(
                "write", [path], outcome if mode == "write" else f"{mode}, {outcome}", outcome == "committed"
            )
    return None


def is_lines(value: Data) -> bool:
    return isinstance(value, list) and all(isinstance(line, str) for line in value)
