"""Finds the workers that a person or a model refers to by id or by name."""

from collections.abc import Mapping, Sequence


def find_workers(given: str, names: Mapping[int, Sequence[str]], *, by_prefix: bool = False) -> list[int]:
    """The worker whose id is `given`, or else the newest that has it among its `names`.

    With `by_prefix`, the last resort is the newest under each name that starts with `given`. A number is
    never a prefix, and an empty text stands for every worker.
    """
    newest = {name: id for id in sorted(names) for name in names[id]}
    if by_prefix and not given:
        return sorted(names)
    found = [id for id in names if str(id) == given] or ([newest[given]] if given in newest else [])
    if found or not by_prefix or given.isdigit():
        return found
    return sorted({id for name, id in newest.items() if name.startswith(given)})
