"""`--only`: which labels it selects, and what to say of a pattern that selected nothing."""

import re
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from fnmatch import fnmatchcase

from ralx.runtime.values.text import first_few
from ralx_workers import WorkerInfo

_NAMED = 20


def is_selected(patterns: Sequence[str], label: str) -> bool:
    """Only `*` is special, since a label may well have brackets."""
    return any(fnmatchcase(label, re.sub(r"[?\[]", r"[\g<0>]", pattern)) for pattern in patterns)


class Selection:
    """The patterns of one run, and the labels that its scripts have used so far."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self._unmatched = list(dict.fromkeys(patterns))
        self._labels: dict[str, None] = {}

    def note(self, worker: WorkerInfo) -> None:
        self._unmatched = [each for each in self._unmatched if not is_selected([each], worker.label)]
        if self._unmatched and worker.is_job and worker.parent is None and worker.team is None:
            self._labels[worker.label] = None

    def complaints(self, *, is_shard: bool) -> Iterator[str]:
        labels = [*self._labels]
        known = first_few([f"'{label}'" for label in labels], _NAMED)
        for pattern in self._unmatched:
            close = [label for label in labels if label.startswith(pattern)]
            if len(close) > 1:
                advice = f"did you mean '{pattern}*'?"
            elif close := close or get_close_matches(pattern, labels, 1):
                advice = f"did you mean '{close[0]}'?"
            elif labels:
                advice = f"the jobs are {known}"
            else:
                advice = "none was spawned: a job is a spawn with options, such as spawn [label: lint] { … }"
            yield f"--only '{pattern}' matched no job{' in this shard' if is_shard else ''}; {advice}"
