"""Redirects that name a descriptor, and limits that only a real process shows."""

import os
import subprocess
import sys

import ralx as api
from harness import RALX, ralx, run


def test_naming_stdout_does_not_replace_the_file_behind_it(tmp_path):
    with open(tmp_path / "log", "wb") as log:
        subprocess.run([RALX, "-c", "echo a; echo b > /dev/fd/1; echo c"], stdout=log, check=True)
    assert (tmp_path / "log").read_text() == "a\nb\nc\n"


def test_an_inherited_descriptor_is_written_through(tmp_path):
    with open(tmp_path / "log", "w+") as log:
        subprocess.run([RALX, "-c", f"echo a > /dev/fd/{log.fileno()}"], pass_fds=[log.fileno()], check=True)
        assert log.read() == "a\n"


def test_the_shells_own_descriptors_cannot_be_named(tmp_path):
    code = """!{ for !{range 3 12} { |n|
      echo !{succeeds { echo x > "/dev/fd/$n" }} !{succeeds { ^true < "/dev/fd/$n" }}
    } } < /dev/null | sort -u"""
    assert ralx("-c", code, cwd=tmp_path) == (0, "false false\n", "")


def test_recursion_through_a_stage_meets_the_limit():
    ran = ralx("--recursion-limit", "250", "-c", "let f = { to-string '' | f }; f")
    assert ran.status == 1
    assert "recursion limit exceeded (250)" in ran.stderr


def test_only_unconfined_foreground_commands_get_what_ralx_inherited(tmp_path):
    code = """let [a, b, c] = args
        wc -l $a
        echo !{line-count $b}
        let list = { sh -c 'ls -v /proc/$$/fd' }
        list | xargs
        grant [net: `offline] { list | xargs }
        to-bytes !{await !{spawn { list | xargs; try { cat < $c } { |e| echo $e[message] } }}}[stdout]"""
    line = 'seq 3 > 3; seq 4 > 4; "$0" -c "$1" /dev/fd/7 /dev/fd/8 /dev/fd/9 7< 3 8< 4 9< 4'
    done = subprocess.run(
        ["sh", "-c", line, RALX, code], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    *lines, refusal = done.stdout.splitlines()
    assert lines == ["3 /dev/fd/7", "4", "0 1 2 7 8 9", "0 1 2", "0 1 2"]
    assert refusal.startswith("cannot read /dev/fd/9: no such descriptor here: only the foreground has")


def test_a_grant_on_files_refuses_an_inherited_pipe_by_name():
    line = '"$0" --capabilities read-only -c "from-line < /dev/fd/7" 7< <(seq 3)'
    done = subprocess.run(["bash", "-c", line, RALX], capture_output=True, text=True, check=False)
    assert done.returncode == 1 and "a grant that limits files cannot allow it" in done.stderr


def test_no_spelling_names_a_workers_own_descriptors(tmp_path):
    code = """ln -s /proc/self/fd fds
        echo !{await !{spawn { nub !{flat-map { |n|
            ln -s "/dev/fd/$n" "l$n"
            flat-map { |path| [!{exists "$path/"}, !{is-readable $path}, !{succeeds { echo x >> $path }}] } [
                "/dev/fd/$n", "fds/$n", "l$n", "/proc/thread-self/fd/$n",
            ]
        } !{range 3 12}} }}}[value]"""
    assert run(code, cwd=tmp_path) == (0, "[false]\n", "")


def test_a_builtin_reads_its_own_input_as_dev_stdin():
    assert run("echo !{seq 3 | line-count /dev/stdin}").stdout == "3\n"


def test_a_session_hands_out_none_of_its_programs_descriptors(tmp_path):
    with open(tmp_path / "private", "w") as private, api.Session() as session:
        os.set_inheritable(private.fileno(), True)
        path = f"/dev/fd/{private.fileno()}"
        assert [session.run(code).status for code in (f"test -e {path}", f"echo x > {path}")] == [1, 1]


def test_a_program_whose_own_streams_are_closed_still_hears_why_a_command_did_not_start(tmp_path):
    (tmp_path / "lost").write_text("#!/no/such\n")
    (tmp_path / "lost").chmod(0o755)
    code = """import os; from ralx.runtime.process.child import Child
out = os.open("out", os.O_WRONLY | os.O_CREAT); os.closerange(0, 3)
assert not Child("/bin/sh", ["sh", "-c", "cat;echo $A"], ".", {"A": "b=c"}, (None, out, out), (), None).wait()
try: Child("./lost", ["lost"], ".", {"A": ""}, (None, out, out), (), None)
except FileNotFoundError as error: os.write(out, error.filename.encode())"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    assert (tmp_path / "out").read_text() == "b=c\n./lost"
