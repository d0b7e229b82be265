"""The shell on a terminal, attached to a named session."""

import re

from harness import ralx
from sessions.connecting import kill
from shell.gates import Gate
from shell.screen import Screen


def test_it_has_the_jobs_from_before_and_stops_only_its_own(jobs):
    gate = Gate(jobs.home)
    command = "sh", "-c", "echo said $WORD; touch made"
    jobs.start("--label", "old", "--ceiling", "8h", "--", *command, env={"WORD": "before"})
    jobs.until_due()
    (jobs.home / "made").unlink()
    jobs.start("--label", "slow", "--", "cat", "gate")
    gate.write(b"working\n")
    flags = "--session", "default", "--capabilities", "read-only"
    with Screen(jobs.home, *flags, columns=120, env={"WORD": "again"}) as screen:
        screen.wait("[spawn 'old' finished]")
        screen.wait(re.compile(r"● 2 slow .* working"))
        screen.enter("/tab old")
        screen.wait(re.compile(r"── 1 old .*\nsaid before"))
        screen.run("/restart old")
        screen.wait("[spawn 'old' failed")
        assert "restarting 'old': sh -c 'echo said $WORD; touch made'" in screen.text
        assert "for at most 1h (this shell's --ceiling)" in screen.text
        screen.run("/log old")
        screen.wait("said again")
        assert not (jobs.home / "made").exists()

        screen.run("let mine = spawn { sleep 100 }")
        screen.run("/cancel all")
        screen.wait("1 worker cancelled; 1 job from elsewhere left alone")
        screen.wait("[spawn 'mine' was cancelled]")
        screen.run("/clear")
        screen.wait(re.compile(r"cleared; 1 job from elsewhere.*\n● 2 slow"))
        gate.close()
        screen.wait("[spawn 'slow' finished]")

        screen.run("let doomed = spawn { sleep 100 }")
        kill(jobs.server())
        screen.wait("[spawn 'doomed' was lost")
        screen.run("let kept = spawn { sleep 100 }")
        screen.send("\x04")
        assert screen.wait_for_exit() == 0
        assert "detached with 1 job still running ('kept')" in screen.text
    assert re.search(r"doomed .* lost\n.*kept .* unfinished", ralx("log", "--timeline").stdout)


def test_a_flood_does_not_block_the_prompt_and_a_hang_up_stops_nothing(jobs):
    gate = Gate(jobs.home)
    with Screen(jobs.home, "--session", "default") as screen:
        screen.run("let kept = spawn { cat gate }")
        # The lines are blank, since the emulator is slow.
        screen.enter("let flood = watch 'f' { yes !{printf '\\033[%01000dm' 0} }")
        screen.wait("[f]")
        screen.send("/cancel f\r")
        screen.wait("[spawn 'f' was cancelled]")
    gate.close()
    assert jobs("wait", "kept").status == 0
