"""What a layer restricts, in a few words for each of its parts."""

import os
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

from ralx.runtime.values.text import first_few
from ralx_workers.sandbox.policy import Layer

Part: TypeAlias = Callable[[Layer], Iterator[str]]

_SHOWN = 4


def summary(layer: Layer) -> str:
    parts = reads, writes, _exceptions, programs, network
    return "; ".join(clause for part in parts for clause in part(layer)) or "any file"


def ran_under(layer: Layer, part: Part, *more: str | None) -> str:
    """A hint that opens with one part of a layer, and has each of `more` on a line of its own."""
    clauses = "; ".join(part(layer))
    return "\n".join(filter(None, (clauses and f"it ran under {layer.origin}: {clauses}", *more)))


def reads(layer: Layer) -> Iterator[str]:
    if layer.fs is not None and "/" not in layer.fs.read:
        yield f"reads only {_listed((*layer.fs.read, 'system files'))}"


def writes(layer: Layer) -> Iterator[str]:
    if layer.fs is not None and "/" not in layer.fs.write:
        places = [
            path if os.path.exists(path) else f"{path} (which must exist first)" for path in layer.fs.write
        ]
        yield f"writes only {_listed(places)}" if places else "no writes"


def _exceptions(layer: Layer) -> Iterator[str]:
    if layer.fs is not None and layer.fs.deny:
        yield f"nothing in {_listed(layer.fs.deny)}"
    if layer.read_only:
        yield f"never writes {_listed(layer.read_only)}"
    if layer.secrets is not None:
        but = f" but {_listed(kept)}" if (kept := layer.secrets.allowed_variables) else ""
        yield f"no credential files, and no variables that look secret{but}"


def programs(layer: Layer) -> Iterator[str]:
    if (rules := layer.exec) is not None:
        yield f"runs only {_listed((*rules.files, *rules.dirs))}"
        if denied := (*rules.denied_names, *rules.denied_files, *rules.denied_dirs):
            yield f"never runs {_listed(denied)}"


def network(layer: Layer) -> Iterator[str]:
    if layer.offline:
        yield "no network (net: `offline)"
    elif layer.hosts:
        yield f"reaches only the session's own servers and {_listed(layer.hosts)}"
    elif layer.hosts is not None:
        yield "reaches only the session's own servers (net: `loopback)"


def _listed(items: Sequence[str]) -> str:
    return first_few(items, _SHOWN)
