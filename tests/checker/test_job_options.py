"""The options of `spawn` and `par` are refused before anything runs, with the spelling that works."""

import pytest

from harness import run


@pytest.mark.parametrize(
    ("code", "phrases"),
    [
        ("spawn [retrys: 2] { 1 }", ["has no option `retrys`", "retries"]),
        ("spawn [max_processes: 2] { 1 }", ["max-processes"]),
        ("spawn [depends-on: []] { 1 }", ["needs"]),
        ("spawn [timeout: '5 mins'] { 1 }", ["option `timeout`", "'5m'"]),
        ("spawn [timeout: 0] { 1 }", ["option `timeout`"]),
        ("spawn [timeout: -5] { 1 }", ["option `timeout`"]),
        ("spawn [timeout: true] { 1 }", ["'90s'"]),
        ("spawn [memory: 'lots'] { 1 }", ["option `memory`", "512M"]),
        ("spawn [retries: -1] { 1 }", ["option `retries`", "from 0 up"]),
        ("spawn [retries: '2'] { 1 }", ["option `retries`", "Int"]),
        ("spawn [max-processes: 0] { 1 }", ["from 1 up"]),
        ("spawn [max-processes: 99999999] { 1 }", ["from 1 to 4194304"]),
        ("par [jobs: 2] $upper [a]", ["the options of `par` come last"]),
        ("spawn [service: yes] { 1 }", ["option `service`", "Bool"]),
        ("spawn [ready: 'pg_isready'] { 1 }", ["option `ready`"]),
        ("spawn [ready-timeout: '1s'] { 1 }", ["no `ready` block"]),
        ("let lint = spawn { 1 }; spawn [needs: lint] { 1 }", ["$lint"]),
        ("spawn [needs: [1]] { 1 }", ["`needs` takes handles"]),
        ("spawn [jobs: 2] { 1 }", ["`spawn` has no option `jobs`"]),
        ("let o = [retries: 1]; spawn [...$o, label: a] { 1 }", ["written out"]),
        ("spawn [on: here] { 1 }", ["option `on`", "write on: `here"]),
        ("par $upper [a] [on: `node3]", ["option `on`", "`resources`"]),
        ("spawn [gpus: 1] { 1 }", ["did you mean `resources`"]),
        ("spawn [resources: [GPU]] { 1 }", ["option `resources`", '["GPU": 1]']),
        ('spawn [resources: ["GPU": 0]] { 1 }', ["'GPU' must be a number above 0"]),
        ('spawn [resources: ["": 1]] { 1 }', ["name cannot be empty"]),
        ("par $upper [a] [resources: [GPU: one]]", ["option `resources`", "a number"]),
        ("par $upper [a] [needs: []]", ["`par` has no option `needs`"]),
        ("par $upper [a] [jobs: -1]", ["option `jobs`"]),
        ("par-settled $upper [a] [joblog: 'x']", ["`par-settled` has no option `joblog`", "resume"]),
        ("par $upper [a] [resume: '']", ["cannot be empty"]),
    ],
)
def test_a_bad_option_stops_the_whole_script(code, phrases):
    ran = run(f"echo ran; {code}")
    assert (ran.status, ran.stdout) == (1, "")
    assert [phrase for phrase in phrases if phrase not in ran.stderr] == [], ran.stderr
    assert ran.stderr.count("error[") == 1, ran.stderr
