"""The JUnit XML report: a suite for each script, and a case for its foreground and for each worker."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from ralx.ci.report.text import cards_text, case_name, failure_text, flaky_text
from ralx.ci.results import Case, ScriptResult, Verdict
from ralx.ui.layout import visible
from ralx_workers import abridged, machine_name, readable

_FILE_MOST = 25_000_000
"""GitLab reads no report of 30 MB."""
_TEXT_MOST = 2**20
"""libxml2, which GitLab parses with, refuses a text of 10 MB, and one escaped byte can take eight."""
_MESSAGE_MOST = 1000
_ELEMENTS: dict[Verdict, str] = {
    "failed": "failure",
    "crashed": "error",
    "timed out": "error",
    "stopped": "skipped",
    "skipped": "skipped",
    "cancelled": "skipped",
    "not run": "skipped",
}
_NOT_XML = re.compile("[\ud800-\udfff\ufffe\uffff]")
"""What XML cannot hold even as a reference, besides the control characters that are already escaped."""


def write(results: Sequence[ScriptResult], path: str | os.PathLike[str]) -> None:
    """Raises `OSError`. The longest outputs lose their middles, until the report is small enough to read."""
    attempts = [each for result in results for case in result.cases for each in (case, *case.retried)]
    sizes = [len(data) for attempt in attempts for data in (attempt.stdout, attempt.stderr)]
    most = _TEXT_MOST
    while sum(min(size, most) for size in sizes) > _FILE_MOST:
        most //= 2
    while len(document := _document(results, most)) > _FILE_MOST and most:
        most //= 4
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(document)


def _document(results: Sequence[ScriptResult], most: int) -> bytes:
    root = Element("testsuites", name="ralx ci")
    root.extend([_suite(result, most) for result in results])
    _count(root, sum(result.elapsed for result in results))
    indent(root)
    text = _NOT_XML.sub(lambda found: ascii(found[0])[1:-1], tostring(root, encoding="unicode"))
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{text}\n'.encode()


def _suite(result: ScriptResult, most: int) -> Element:
    path = visible(result.path)
    # GitLab links to a case's file, from the top of the checkout.
    file = os.path.relpath(path, top) if (top := os.environ.get("CI_PROJECT_DIR")) and path else path
    suite = Element("testsuite", name=path, file=file)
    if result.own.started:
        suite.set("timestamp", datetime.fromtimestamp(result.own.started, UTC).isoformat(timespec="seconds"))
    seen: Counter[str] = Counter()
    for case in result.cases:
        name = case_name(case)
        seen[name] += 1
        element = SubElement(
            suite,
            "testcase",
            # GitLab keeps only one case of a name, and Jenkins takes what follows the last dot for a class.
            name=name if seen[name] == 1 else f"{name} ({seen[name]})",
            classname=path.removesuffix(".ral"),
            file=file,
            time=f"{case.elapsed:.3f}",
        )
        _fill(element, result, case, most)
    _count(suite, result.elapsed)
    suite.set("skipped", str(len(suite.findall("*/skipped"))))
    return suite


def _fill(element: Element, result: ScriptResult, case: Case, most: int) -> None:
    message, room = _message(case), max(most, _MESSAGE_MOST)
    if tag := _ELEMENTS.get(case.verdict):
        # GitLab shows the element's text, and not its message.
        details = failure_text(result, case) if case.has_failed else message
        SubElement(element, tag, type=case.verdict, message=message).text = abridged(details, room)
    # These are Surefire's elements. A reader that does not know them sees only the last attempt.
    for attempt in case.retried if case.is_flaky or case.has_failed else ():
        tag = ("flaky" if case.is_flaky else "rerun") + _ELEMENTS.get(attempt.verdict, "error").title()
        rerun = SubElement(element, tag, type=attempt.verdict, message=_message(attempt))
        SubElement(rerun, "stackTrace").text = abridged(failure_text(result, attempt), room)
        _add_output(rerun, attempt, "", most)
    note = f"[handled by the script: {message}]" if case.verdict == "handled" else ""
    note = f"[flaky: {flaky_text(case)}]" if case.is_flaky else note
    # Jenkins's schema has no place on a case for a host or a property.
    where = case.machine and f"[ran on {machine_name(case.machine)}]"
    _add_output(element, case, "\n".join(filter(None, [note, where])), most)


def _message(case: Case) -> str:
    return visible((case.message or case.verdict)[:_MESSAGE_MOST])


def _add_output(element: Element, case: Case, note: str, most: int) -> None:
    for tag, data, more in ("system-out", case.stdout, cards_text(case)), ("system-err", case.stderr, note):
        text = _readable(data, most)
        if more:
            text += "\n" * (text[-1:] not in "\n") + abridged(more, max(most, _MESSAGE_MOST)) + "\n"
        if text:
            SubElement(element, tag).text = text


def _readable(data: bytes, most: int) -> str:
    lines = abridged(data.decode(errors="replace"), most).encode().split(b"\n")
    return "\n".join(map(readable, lines))


def _count(parent: Element, seconds: float) -> None:
    for name, tag in ("tests", "testcase"), ("failures", "failure"), ("errors", "error"):
        parent.set(name, str(len(parent.findall(f".//{tag}"))))
    parent.set("time", f"{seconds:.3f}")
