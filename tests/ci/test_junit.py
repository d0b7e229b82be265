"""The JUnit report, read back by an independent parser and held to what Jenkins and GitLab accept."""

import re
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from junitparser import Error, Failure, JUnitXml, Skipped

from harness import ralx
from ralx.ci.report import junit
from ralx.ci.results import Case, ScriptResult

OUTCOME = ("", "type message", "")
RERUNS = ("flakyFailure", "flakyError", "rerunFailure", "rerunError")
ALLOWED = {
    "testsuites": ("", "name time tests failures errors", "testsuite"),
    "testsuite": ("name tests failures errors", "time skipped timestamp file", "testcase"),
    "testcase": (
        "name",
        "time classname file",
        " ".join(["failure error skipped system-out system-err", *RERUNS]),
    ),
    **dict.fromkeys(RERUNS, ("type", "message", "stackTrace system-out system-err")),
    "stackTrace": ("", "", ""),
    "failure": OUTCOME,
    "error": OUTCOME,
    "skipped": OUTCOME,
    "system-out": ("", "", ""),
    "system-err": ("", "", ""),
}
"""Required attributes, optional ones and children: a part of what Jenkins's `junit-10.xsd` allows, and a
case's `file`, which GitLab reads."""


def read(path):
    """The suites by name, once the file has passed for valid."""
    root = ElementTree.parse(path).getroot()
    assert root.tag == "testsuites"
    for element in root.iter():
        required, optional, children = (set(names.split()) for names in ALLOWED[element.tag])
        assert required <= set(element.attrib) <= required | optional
        assert {child.tag for child in element} <= children
        assert re.fullmatch(r"\d+(\.\d{1,3})?", element.get("time", "0"))
        assert len((element.text or "").encode()) < 10_000_000
    assert path.stat().st_size < 30_000_000
    report = JUnitXml.fromfile(str(path))
    for suite in report:
        kinds = [type(outcome) for case in suite for outcome in case.result]
        assert (suite.failures, suite.errors, suite.skipped) == tuple(
            map(kinds.count, (Failure, Error, Skipped))
        )
        assert suite.tests == len({(case.classname, case.name) for case in suite})
    assert report.tests == sum(suite.tests for suite in report)
    return {suite.name: {case.name: case for case in suite} for suite in report}


def outcomes(suite):
    return {name: [outcome.type for outcome in case.result] for name, case in suite.items()}


def test_each_script_is_a_suite_and_each_worker_a_case(tmp_path):
    (tmp_path / "good.ral").write_text(
        "echo front\n"
        "let nap = spawn { sleep 0.05; echo out; sh -c 'echo err >&2'\n"
        "    surface `measure [label: n, value: 3] }\n"
        "let again = spawn 'nap' { return () }\n"
        "let expected = spawn { sh -c 'exit 4' }\n"
        "attempt { await $expected }\n"
        "let server = spawn { sleep 60 }\n"
        "cancel $server\n"
    )
    (tmp_path / "bad.ral").write_text(
        "let build = spawn { sh -c 'echo no such rule; exit 2' }\n"
        "let crash = spawn { sh -c 'kill -KILL $PPID; sleep 5' }\n"
    )
    assert ralx("ci", "--junit", "new/report.xml", "good.ral", "bad.ral", cwd=tmp_path).status == 1
    suites = read(tmp_path / "new/report.xml")
    good, bad = suites["good.ral"], suites["bad.ral"]
    assert outcomes(good) == {
        "script": [],
        "spawn 'nap'": [],
        "spawn 'nap' (2)": [],
        "spawn 'expected'": [],
        "spawn 'server'": ["cancelled"],
    }
    assert outcomes(bad) == {"script": [], "spawn 'build'": ["failed"], "spawn 'crash'": ["crashed"]}
    nap = good["spawn 'nap'"]
    assert (nap.system_out, nap.system_err, nap.classname) == ("out\n  n  3\n", "err\n", "good")
    assert nap.time >= 0.05 and good["script"].system_out == "front\n"
    assert "handled by the script" in good["spawn 'expected'"].system_err
    (failure,) = bad["spawn 'build'"].result
    assert "status 2" in failure.message
    assert "bad.ral:1:" in failure.text and failure.text.endswith("\nno such rule")


def test_a_run_that_is_refused_still_has_a_report(tmp_path):
    (tmp_path / "a.ral").write_text("echo $nowhere\n")
    (tmp_path / "b.ral").write_text("echo fine\n")
    assert ralx("ci", "--junit", "report.xml", "a.ral", "b.ral", cwd=tmp_path).status == 1
    suites = read(tmp_path / "report.xml")
    assert "a.ral:1:6" in suites["a.ral"]["script"].result[0].text
    assert outcomes(suites["b.ral"]) == {"script": ["not run"]}


def test_every_byte_can_be_printed(tmp_path):
    noise = bytes(range(256)) + "\n\ufffe\uffff\n\x1b[31m]]></system-out>&é\x1b[m\n".encode()
    (tmp_path / "noise").write_bytes(noise)
    (tmp_path / "<&\x01\udcff>.ral").write_text(
        "cat noise\nspawn '<\"&\x02>' { cat noise; sh -c 'exit 1' }\n"
    )
    assert ralx("ci", "--junit", "report.xml", ".", cwd=tmp_path).status == 1
    ((name, suite),) = read(tmp_path / "report.xml").items()
    assert name.endswith("<&\\x01\\udcff>.ral") and list(suite) == ["script", "spawn '<\"&\\x02>'"]
    for case in suite.values():
        assert case.system_out.startswith("\\x00\\x01")
        assert case.system_out.endswith("\n\\ufffe\\uffff\n]]></system-out>&é\n")


def test_a_report_that_cannot_be_written_fails_the_run(tmp_path):
    (tmp_path / "a.ral").write_text("rm report.xml; mkdir report.xml\n")
    for status in 1, 2:  # At the end of the first run, and at the start of the second.
        ran = ralx("ci", "--junit", "report.xml", "a.ral", cwd=tmp_path)
        assert ran.status == status and "cannot write report.xml: Is a directory" in ran.stderr


ANY_TEXT = st.text(st.characters(exclude_categories=()) | st.sampled_from('\0\r\n\x1b<&"\udc80\uffff'))


@settings(derandomize=True, max_examples=60, deadline=None)
@given(ANY_TEXT, st.binary())
def test_any_names_and_output_make_valid_xml(tmp_path_factory, text, data):
    path = tmp_path_factory.getbasetemp() / "any.xml"
    case = Case(text, "failed", 1, message=text, hint=text, stdout=data, stderr=data, output=data)
    junit.write([ScriptResult(text, Case(text, "not run", message=text), (case, case))], path)
    (suite,) = read(path).values()
    assert list(outcomes(suite).values()) == [["not run"], ["failed"], ["failed"]]


@pytest.mark.parametrize(("workers", "filler"), [(1, b"x"), (40, b"x"), (6, b"&")])
def test_long_output_loses_its_middle(tmp_path, workers, filler):
    output = b"first\n" + filler * 2**21 + b"\nlast\n"
    cases = tuple(Case("loud", "passed", number, stdout=output) for number in range(workers))
    junit.write(
        [ScriptResult("a.ral", Case("a.ral", "passed", stdout=b"short\n"), cases)], tmp_path / "r.xml"
    )
    own, *others = read(tmp_path / "r.xml")["a.ral"].values()
    assert own.system_out == "short\n" and len(others) == workers
    for case in others:
        assert case.system_out.startswith("first\n") and case.system_out.endswith("\nlast\n")
        assert "characters left out" in case.system_out
