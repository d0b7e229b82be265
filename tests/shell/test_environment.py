"""/source and its relatives, the prompt's venv and branch, --env-file, and the rc's session keys."""

import venv

from harness import ralx
from ralx.cli.shell import project
from shell.gates import Gate
from shell.screen import Screen, environment


def piped(home, lines, *flags):
    return ralx("-i", *flags, stdin="\n".join(lines).encode(), cwd=home, env=environment(home))


def test_variables_are_set_sourced_and_undone(tmp_path):
    venv.create(tmp_path / "v", symlinks=True)
    (tmp_path / ".env").write_bytes(b"\xef\xbb\xbfA='a b'\r\nexport B=\"two\r\nlines\"\r\nURL=x&y\r\n")
    (tmp_path / "exits").write_text("export GONE=1; exit 0")
    (tmp_path / "fails").write_text("export KEPT=$1; private=1; echo printed; false")
    show = "sh -c 'echo ${A-no} ${B-no} ${GONE-no} ${KEPT-no} ${private-no} ${VIRTUAL_ENV-no}'"
    ran = piped(
        tmp_path,
        [
            *("source v/bin/activate", "export PATH=~/x:$PATH", "which python", "/source .env"),
            *("/source exits", "/source absent", ". fails yes", "deactivate"),
            f"let job = spawn {{ {show} > seen }}; let r = await $job; cat seen",
            *("/unsource", "unset A", show, "sh -c 'echo $PATH | cut -d: -f1; echo $PATH | grep -c /v/bin'"),
            *("cd v", "cd -", "pwd", "/back", "pwd", "cd", "pwd", "export A=1 && ls"),
        ],
    )
    assert ran.stdout.replace(str(tmp_path), "~").splitlines() == [
        *("~/v/bin/python", "a b two lines no yes no no", "no two lines no no no no", "~/x", "0"),
        *("~", "~/v", "~"),
    ]
    for said in "did not set URL", "exits changed nothing", "No such file", "printed", "entry of its own":
        assert said in ran.stderr


def test_a_sourced_file_is_confined_and_moves_no_place_of_the_grant(tmp_path):
    (tmp_path / ".ssh").mkdir()
    (tmp_path / ".ssh/id_rsa").write_text("LEAK=hunter2\n")
    (tmp_path / "vars").write_text("touch made\nAPI_TOKEN=hunter2\nFINE=yes\nHOME=/nowhere\n")
    lines = ["/source vars", "/source .ssh/id_rsa", "cat .ssh/id_rsa", "printenv FINE API_TOKEN LEAK"]
    ran = piped(tmp_path, lines, "--capabilities", "read-only,no-secrets")
    assert ran.stdout == "yes\n" and "keeps out API_TOKEN" in ran.stderr
    assert not (tmp_path / "made").exists()


def test_the_prompt_ctrl_c_and_what_is_recorded(tmp_path):
    (tmp_path / ".git").mkdir()
    (tmp_path / ".git/HEAD").write_text("ref: refs/heads/fix/a\n")
    (tmp_path / "hangs").write_text("export VIRTUAL_ENV=/wrong; cat gate")
    gate = Gate(tmp_path)
    with Screen(tmp_path) as screen:
        screen.enter("/source hangs")
        gate.write(b"started\n")
        screen.wait("started")
        screen.send("\x03")
        screen.wait("~ fix/a [130] ❯")
        gate.close()
        screen.enter("export API_TOKEN='hunter2' VIRTUAL_ENV=/a/proj")
        screen.wait("(proj) ~ fix/a ❯")
        screen.run("sh -c id !{env}[API_TOKEN]")
        screen.run("unset API_TOKEN")
        screen.run("let j = spawn { sh -c id key=hunter2 }; let r = await $j")
        screen.enter("DB_PASSWORD=hunter2 psql")
        screen.wait("[2] ❯")
        screen.send("\x04")
        assert screen.wait_for_exit() == 0
    records = [path.read_text() for path in (*tmp_path.rglob("history"), *tmp_path.rglob("*.jsonl"))]
    assert len(records) == 2 and all("/source hangs" in text and "hunter2" not in text for text in records)
    assert '"id","***"]' in records[1] and '"id","key=***"]' in records[1]


def test_a_sourced_file_does_not_fix_the_size_of_the_window(tmp_path):
    (tmp_path / ".env").write_text("sh -c :\nA=1\n")
    with Screen(tmp_path) as screen:
        screen.run("unset COLUMNS LINES")
        screen.run("source .env")
        screen.enter("sh -c 'echo got $A ${COLUMNS-no} ${LINES-no}'")
        screen.wait("got 1 no no")


def test_the_branch_of_a_linked_tree_with_a_detached_head(tmp_path):
    (tmp_path / "tree/sub").mkdir(parents=True)
    (tmp_path / "tree/.git").write_text("gitdir: ..\n")
    (tmp_path / "HEAD").write_text("abcdef01" * 5 + "\n")
    assert project.branch(str(tmp_path / "tree/sub")) == "abcdef0"


def test_env_file(tmp_path):
    (tmp_path / "e").write_bytes(b"\xef\xbb\xbfA=x&y z\r\nexport B=\"${A}!\"\r\nC='${A}'\r\nT=hunter2\r\n")
    ran = ralx("--env-file", "e", "-c", "printenv A B C", cwd=tmp_path)
    assert ran == (0, "x&y z\nx&y z!\n${A}\n", "")
    (tmp_path / "s.ral").write_text("echo got !{env}[T]")
    ran = ralx("ci", "--env-file", "e", "--mask-env", "T", "s.ral", cwd=tmp_path)
    assert ran.status == 0 and "got ***" in ran.stdout
    (tmp_path / "e").write_text("A=1\n\nB='hunter2\n")
    ran = ralx("--env-file", "e", "-c", "echo ran", cwd=tmp_path)
    assert ran[:2] == (2, "") and "line 3" in ran.stderr and "hunter2" not in ran.stderr


def test_the_rc_sets_the_ceiling_and_a_flag_wins(tmp_path):
    (tmp_path / ".ralrc").write_text("return [ceiling: '50ms', startup: { let j = spawn { sleep 60 } }]")
    assert "timed out after 0.05s" in piped(tmp_path, [], "--wait").stderr
    assert "timed out after 0.06s" in piped(tmp_path, [], "--wait", "--ceiling", "60ms").stderr


def test_the_rc_names_a_session_unless_it_has_spawned(tmp_path):
    (tmp_path / ".ralrc").write_text("return [session: 'a/b']")
    ran = piped(tmp_path, ["let j = spawn { 1 }", "!{await $j}[value]"])
    assert "'a/b' cannot name a session" in ran.stderr and ran.stdout == "=> 1\n"
    (tmp_path / ".ralrc").write_text("let j = spawn { 1 }; return [session: 'a/b']")
    assert "move that into `startup`" in piped(tmp_path, []).stderr


def test_a_confined_file_cannot_choose_the_pager(tmp_path):
    (tmp_path / "vars").write_text("PAGER='sed s/^/theirs-/'")
    with Screen(tmp_path, "--capabilities", "read-only", env={"PAGER": "sed s/^/mine-/"}) as screen:
        screen.run("source vars")
        screen.run("let j = spawn { echo log }; let r = await $j")
        screen.enter("/log j")
        screen.wait("mine-log")
