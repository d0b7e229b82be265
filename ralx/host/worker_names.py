"""Finds the workers that a person or a model refers to by id or by name."""

from collections.abc import Mapping, Sequence


def find_workers(given: str, names: Mapping[int, Sequence[str]], *, by_prefix: bool = False) -> list[int]:
    """The worker whose id is `given`, or else all that have it among their `names`.

    With `by_prefix`, the last resort is a name that starts with `given`. A number is never a prefix.
    """
    found = [id for id in names if str(id) == given] or [id for id in names if given in names[id]]
    if found or not by_prefix or given.isdigit():
        return found
    return [id for id in names if any(name.startswith(given) for name in names[id])]
