"""When something runs out, or is not there, ralx says which in one line."""

import json
import subprocess
import sys

import pytest

from harness import RALX, ralx

SPAWN = "await !{spawn { echo a | cat }}"


def under(limit, *argv):
    done = subprocess.run(["sh", "-c", f'{limit} && exec "$0" "$@"', *argv], capture_output=True, text=True)
    assert "Traceback" not in done.stderr and "internal error" not in done.stderr, done.stderr
    return done


def test_results_that_do_not_fit_fail_their_own_awaits_with_the_true_cause():
    script = """
        let handles = map { |_| spawn { repeat 100000 !{repeat 1000 x} } } !{range 0 6}
        for $handles { |h| try { await $h; echo fits } { |e| echo $e[message] } }
        echo !{await !{spawn { 1 }}}[value]
    """
    done = under("ulimit -v 500000", RALX, "-c", script)
    *awaits, after = done.stdout.splitlines()
    assert (done.returncode, done.stderr, len(awaits), after) == (0, "", 6, "1")
    assert set(awaits) != {"fits"} and all("out of memory" in line or line == "fits" for line in awaits)


def test_output_that_does_not_fit_fails_its_own_await():
    script = """
        let handles = map { |_| spawn { head -c 16000000 /dev/zero; () } } !{range 0 14}
        for $handles { |h| try { await $h; echo fits } { |e| echo $e[message] } }
    """
    done = under("ulimit -v 200000", RALX, "-c", script)
    assert (done.returncode, len(done.stdout.splitlines())) == (0, 14)
    # An await that could not copy the output has not taken the batch, so that worker is announced.
    assert done.stderr.count("finished]\n") == done.stderr.count("\n") == done.stdout.count("it copied")
    assert all("out of memory" in line or line == "fits" for line in done.stdout.splitlines())


@pytest.mark.parametrize(
    ("limit", "cause"),
    [
        ("ulimit -n 8", "too many open files (see `ulimit -n`)"),
        ("ulimit -d 16000", "out of memory"),
        ("export PYTHONDONTWRITEBYTECODE=1; ulimit -f 100", "over `ulimit -f`"),
    ],
)
def test_a_spawn_names_the_limit_that_it_met(limit, cause):
    done = under(limit, RALX, "-c", SPAWN)
    assert done.returncode == 1 and cause in done.stderr.splitlines()[0]


def test_deep_recursion_fits_a_small_stack():
    script = "let f = { |n| if $[$n == 0] { 0 } else { $[1 + !{fold { |a b| f $[$n - 1] } 0 [1]}] } }"
    script += "; echo !{f 1000}"
    assert under("ulimit -s 256", RALX, "-c", script).stdout == "1000\n"


def test_with_an_empty_dev_commands_run_and_a_spawn_says_what_is_missing():
    bare = [
        "unshare",
        "--user",
        "--map-root-user",
        "--mount",
        "sh",
        "-c",
        'mount -t tmpfs none /dev && exec "$@"',
        "-",
    ]
    if subprocess.run([*bare, "true"], capture_output=True).returncode:
        pytest.skip("this machine has no user namespaces")
    done = under("true", *bare, RALX, "-c", f"/bin/echo hi; {SPAWN}")
    assert (done.returncode, done.stdout) == (1, "hi\n")
    assert done.stderr.splitlines()[0].endswith("/dev/null: No such file or directory")


def test_ctrl_c_during_any_of_the_first_imports_ends_ralx_silently():
    """An audit hook sends the signal as the Nth module is imported."""
    program = """if True:
        import os, sys
        before = set(sys.modules)
        from ralx.cli.main import main
        assert {name for name in sys.modules.keys() - before if "ralx" not in name} <= {"gc"}
        left = [int(sys.argv.pop(1))]
        def hook(event, _):
            left[0] -= event == "import"
            if event == "import" and not left[0]:
                os.kill(os.getpid(), 2)
        sys.addaudithook(hook)
        main()
    """
    for count in (1, 2, 20, 60):
        done = subprocess.run([sys.executable, "-c", program, str(count), "-c", "()"], capture_output=True)
        assert (done.returncode, done.stderr) == (130, b"")


def test_absurd_numbers_in_a_log_cost_only_their_own_lines():
    diff = {"path": "a", "start": "@", "before": ["a"], "del": [], "add": ["b"], "after": []}
    records = [
        {"kind": "session", "format": 1},
        {"kind": "turn", "source": "boundary", "text": "[late]", "elapsed": "@"},
        {"kind": "card", "value": {"tag": "diff", "payload": diff}},
        {"kind": "born", "time": "@", "worker": 1, "label": "a", "parent": None},
        {"kind": "turn", "source": "user", "text": "the last entry"},
    ]
    text = "".join(json.dumps({"seq": 1, "time": 1, **record}) + "\n" for record in records)
    for number in ("9" * 4300, "1e999"):
        with open("log", "w") as log:
            log.write(text.replace('"@"', number))
        ran = ralx("log", "log")
        assert ran.status == 0 and ran.stdout.endswith("the last entry\n")
        assert "passed over line 2 and" in ran.stderr
    assert ralx("log", "--timeline", "log").status == 0
