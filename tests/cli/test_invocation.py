"""How the command takes its program, and what it does with bad input."""

import json
import os
import subprocess
import sys

import pytest

from harness import RALX, ralx


def script(tmp_path, content):
    (tmp_path / "s.ral").write_bytes(content)
    return str(tmp_path / "s.ral")


def test_script_gets_its_name_and_every_later_word(tmp_path):
    path = script(tmp_path, b"#!/usr/bin/env ralx\necho $SCRIPT !{args}\n")
    assert ralx(path, "--wait", "-c", "two words") == (0, f"{path} [--wait, -c, two words]\n", "")


@pytest.mark.parametrize(
    "flags", [["-c"], ["-e", "-u", "-c"], ["-ec"], ["--ceiling", "1m", "-c"], ["-l", "-c"]]
)
def test_inline_code_takes_every_later_word(flags):
    assert ralx(*flags, "echo !{args}", "--help", "-c") == (0, "[--help, -c]\n", "")


def test_inline_code_may_start_with_a_dash():
    assert ralx("-c", "--version").status == 127


@pytest.mark.parametrize("flags", [["-s"], [], ["-i", "-s"]])
def test_script_from_stdin(flags):
    assert ralx(*flags, stdin=b'echo !{args} "<!{from-string}>"') == (0, "[] <>\n", "")


def test_stdin_is_the_scripts_and_stdout_is_byte_for_byte():
    data = bytes(range(256))
    done = subprocess.run([RALX, "-c", "to-bytes !{from-bytes}"], input=data, capture_output=True, check=True)
    assert (done.stdout, done.stderr) == (data, b"")


def test_help_and_version():
    assert "--wait" in ralx("--help").stdout
    assert ralx("--version").stdout.startswith("ralx 0.")


def test_plain_start_up_loads_no_dependency_but_click():
    ran = ralx("-c", "echo hi", env={"PYTHONPROFILEIMPORTTIME": "1"})
    loaded = {line.rpartition("|")[2].strip().partition(".")[0] for line in ran.stderr.splitlines()}
    assert "click" in loaded and "difflib" not in loaded
    assert not loaded & {"ctypes", "rich", "psutil", "cloudpickle", "multiprocessing", "prompt_toolkit"}


def test_module_entry_point():
    assert subprocess.check_output([sys.executable, "-m", "ralx", "-c", "echo hi"]) == b"hi\n"


@pytest.mark.parametrize(
    ("code", "status"),
    [
        ("exit 7", 7),
        ("exit 300", 255),
        ("false", 0),
        ("fail [status: -2, message: x]", 1),
        ("echo $SCRIPT", 2),
    ],
)
def test_exit_status(code, status):
    assert ralx("-c", code).status == status


@pytest.mark.parametrize(("line", "status", "under"), [("echo a && echo b", 2, "&&"), ("upper 12", 1, "12")])
def test_a_static_error_is_underlined_and_nothing_runs(tmp_path, line, status, under):
    path = script(tmp_path, f"echo ran\n{line}\n".encode())
    for flags in ([], ["--check"]):
        ran = ralx(*flags, path)
        assert (ran.status, ran.stdout) == (status, "")
        assert f"{path}:2:" in ran.stderr and "hint: " in ran.stderr
        lines = ran.stderr.splitlines()
        at = lines.index(f" 2 | {line}")
        assert (
            "".join(char for char, mark in zip(lines[at], lines[at + 1], strict=False) if mark == "^")
            == under
        )


def test_check_runs_nothing():
    assert ralx("-n", "-c", "echo ran") == (0, "", "")


@pytest.mark.parametrize("flag", ["--dump-ast", "--dump-ir"])
def test_dumps_neither_check_nor_run(flag):
    ran = ralx(flag, "-c", "echo marker $[1 + 'a']")
    assert (ran.status, ran.stdout) == (0, "")
    assert "marker" in ran.stderr


@pytest.mark.parametrize(
    ("name", "reason"),
    [("absent.ral", "No such file"), (".", "Is a directory"), ("s.ral", "line 2 is not valid UTF-8")],
)
def test_an_unreadable_script_gets_one_line(tmp_path, name, reason):
    script(tmp_path, b"echo ran\necho caf\xe9\n")
    ran = ralx(name, cwd=tmp_path)
    assert (ran.status, ran.stdout, ran.stderr.count("\n")) == (1, "", 1)
    assert f"{name}: {reason}" in ran.stderr


@pytest.mark.parametrize("start", [b"", b"\xef\xbb\xbf"])
@pytest.mark.parametrize("ending", [b"\n", b"\r\n", b"\r"])
def test_bom_and_line_endings_change_nothing(tmp_path, start, ending):
    path = script(tmp_path, start + b"echo 'a\nb' |\n  cat\necho c\n".replace(b"\n", ending))
    assert ralx(path) == (0, "a\nb\nc\n", "")


@pytest.mark.parametrize(
    ("argv", "reason"),
    [
        (["--bogus"], "--bogus"),
        (["-c"], "needs the code"),
        (["--ceiling", "soon", "-c", ""], "90s"),
        (["--ceiling", "0s", "-c", ""], "above zero"),
        (["--pretty", "-c", ""], "needs --audit"),
        (["--check", "--dump-ast", "-c", ""], "choose one"),
        (["--audit", "-s"], "need a script"),
        (["-c", "echo ran", b"\xff"], "not valid UTF-8"),
    ],
)
def test_misuse_exits_2(argv, reason):
    ran = ralx(*argv)
    assert (ran.status, ran.stdout) == (2, "")
    assert reason in ran.stderr


def test_recursion_limit():
    code = "let f = { |n| if $[$n == 0] { 0 } else { $[1 + !{f $[$n - 1]}] } }; echo !{f 40}; f 60"
    ran = ralx("--recursion-limit", "50", "-c", code)
    assert (ran.status, ran.stdout) == (1, "40\n")
    assert "recursion limit exceeded (50)" in ran.stderr


@pytest.mark.parametrize("flags", [["--audit"], ["--audit", "--pretty"]])
def test_audit_reports_in_place_of_the_diagnostic(flags):
    ran = ralx(*flags, "-c", "sh -c 'echo out; exit 3'")
    report = json.loads(ran.stderr)
    assert (ran.status, ran.stdout) == (3, "out\n")
    assert (report["outcome"]["tag"], report["outcome"]["payload"]["status"]) == ("err", 3)
    assert [item["what"]["payload"]["stdout"] for item in report["trail"]] == ["out\n"]
    assert (ran.stderr.count("\n") > 1) == ("--pretty" in flags)


def test_the_environment_is_seeded():
    code = "let e = env; echo $e[SHLVL] $e[OS_FAMILY] !{has $e ODD}"
    code += "; sh -c 'printf %s \"$ODD$OLDPWD\" | od -An -tx1'"
    ran = ralx("-c", code, env={"SHLVL": "4", "ODD": "\udcff", "OLDPWD": "/x"})
    assert ran.stdout == "5 unix false\n ff\n"


@pytest.mark.parametrize(
    "code", ["let f = { echo y; f }; f", "yes", "yes | cat", "for !{range 0 999999} { |_| echo y }"]
)
def test_a_closed_stdout_ends_the_run_quietly(code):
    with subprocess.Popen([RALX, "-c", code], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"y\n"
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_closed_standard_streams_are_not_taken_by_other_files(tmp_path):
    subprocess.run(
        ["sh", "-c", f"exec {RALX} --events log -c 'echo lost; warn lost' <&- >&- 2>&-"],
        cwd=tmp_path,
        check=True,
    )
    assert [json.loads(line)["kind"] for line in (tmp_path / "log").read_text().splitlines()] == [
        "session",
        "turn",
    ]


def test_a_full_disk_under_stdout_is_an_ordinary_failure():
    with open("/dev/full", "wb") as full:
        done = subprocess.run([RALX, "-c", "echo hi"], stdout=full, stderr=subprocess.PIPE, check=False)
    assert done.returncode == 1
    assert b"No space left on device" in done.stderr


@pytest.mark.parametrize("flags", [["-i"], ["-is"], ["--surface", "minimal"]])
def test_a_script_outranks_the_interactive_flags(tmp_path, flags):
    assert ralx(*flags, script(tmp_path, b"echo ran"), stdin=b"echo stdin") == (0, "ran\n", "")


@pytest.mark.parametrize("given", [{}, {"LC_CTYPE": "C"}, {"LC_CTYPE": "C.UTF-8"}])
def test_pythons_own_locale_does_not_reach_commands(given):
    code = "let show = { sh -c 'echo \"<$LC_CTYPE>\" $0' é }; show; to-bytes !{await !{spawn $show}}[stdout]"
    shown = subprocess.check_output([RALX, "-c", code], env={"LANG": "C", **given})
    assert shown.decode() == f"<{given.get('LC_CTYPE', '')}> é\n" * 2


def test_ral_timing_reports_each_phase_on_stderr():
    ran = ralx("-c", "echo hi", env={"RAL_TIMING": ""})
    assert ran.stdout == "hi\n"
    assert [line.split()[1] for line in ran.stderr.splitlines()] == ["compile", "run", "deliver"]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can make its user ids differ")
def test_a_setuid_run_is_refused_before_its_arguments_are_read():
    start = "import os; from ralx.cli.main import main; os.setreuid(65534, 0); main()"
    done = subprocess.run([sys.executable, "-c", start, "--version"], capture_output=True, check=False)
    assert (done.returncode, done.stdout) == (1, b"")
    assert b"setuid" in done.stderr


def test_a_hundred_modules_may_nest_whether_or_not_the_program_is_a_file(tmp_path):
    for level in range(100):
        (tmp_path / f"m{level}.ral").write_text(f"use m{level + 1}.ral")
    (tmp_path / "m100.ral").write_text("echo bottom")
    assert ralx("m0.ral", cwd=tmp_path) == ralx("-c", "use m1.ral", cwd=tmp_path) == (0, "bottom\n", "")
    assert "more than 100 deep" in ralx("-c", "use m0.ral", cwd=tmp_path).stderr
