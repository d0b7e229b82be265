"""Jobs at the prompt: waiting, attempts and services in the strip, and `/jobs`, `/log` and `/restart`."""

import re

from harness import ralx
from host.fed_bus import FedBus
from ralx.cli.agent.display import AgentDisplay
from ralx.cli.job_table import FINISHED_SHOWN, job_table, latest
from ralx.host.bus import ENDED_KEPT
from ralx.host.notices import boundary_turn
from ralx.ui import strip
from ralx.ui.layout import line_width, unstyled
from ralx.ui.tabs import FINISHED_KEPT, Tabs
from ralx_workers import Cause, Delivery, Outcome, Surfaced, Variant
from shell.gates import Gate
from shell.screen import Screen


def test_a_graph_of_jobs_from_waiting_to_a_restart(tmp_path):
    up, gate = Gate(tmp_path, "up"), Gate(tmp_path)
    with Screen(tmp_path, rows=40) as screen:
        screen.run("let db = spawn [service: true, ready: { cat up }] { echo booting; sleep 600 }")
        screen.run("let lint = spawn [retries: 1, backoff: '1ms'] { echo checking; grep ok gate }")
        screen.run("let build = spawn [needs: [$db, $lint]] { echo built }")
        screen.run("let slow = spawn [retries: 1, backoff: '1h'] { sh -c 'exit 3' }")
        screen.wait(
            re.compile(
                r"\n● 1 db +\d+s  starting · booting\n● 2 lint +\d+s  checking\n"
                r"○ 3 build +\d+s  waiting for 'db', 'lint'\n"
                r"○ 4 slow +\d+s  waiting for its next attempt · \[attempt 1 failed: sh"
            )
        )
        up.close()
        gate.close()
        screen.wait(re.compile(r"  ready · booting\n● 2 lint +\d+s  attempt 2 · checking\n.* for 'lint'\n"))
        screen.run("/jobs")
        assert re.search(
            r"\n1 +db +ready +\d+s +[\d.]+s +\d+M\n2 +lint +running, attempt 2 .*M\n"
            r"3 +build +waiting for 'lint' +\d+s\n4 +slow +waiting for its next attempt +\d+s\n",
            screen.text,
        )
        gate.close()
        screen.wait(re.compile(r"✗ 2 lint +\d+s  failed, attempt 2 .*\n- 3 build +skipped: 'lint' failed\n"))
        screen.run("/cancel slow")
        screen.send("/restart li\t")
        screen.wait("/restart lint")
        screen.send("\r")
        screen.wait("restarting 'lint' as worker 5")
        screen.run("/restart $build")
        screen.wait(re.compile(r"○ 6 build +\d+s  waiting for 'lint'"))
        gate.write(b"ok\n")
        gate.close()
        screen.wait("[spawn 'build' finished]")
        screen.run("/log build")  # The older `build` wrote nothing.
        assert "/log build\nbuilt\n" in screen.text
        screen.run("/log $build")
        assert "/log $build\nbuilt\n" in screen.text
        screen.run("/jobs")
        assert re.search(
            r"\n2 +lint +failed 1, attempt 2 +\d+s\n3 +build +skipped: 'lint' failed\n4 +slow +cancelled.*\n"
            r"5 +lint +finished +\d+s\n6 +build +finished +\d+s\n1 +db +ready ",
            screen.text,
        )
        screen.send("\x04")
        assert screen.wait_for_exit() == 0
        assert screen.text.endswith("❯") and "'db' was cancelled" not in screen.text


def test_a_log_opens_in_the_pager_as_text_even_under_a_grant(tmp_path):
    (tmp_path / "noise").write_bytes(b"\x1b]0;title\x07\x1b[31mred\x1b[0m \xff\x01\n" + b"more\n" * 50)
    # `read` is a builtin. If Ctrl-Z caught `sh` in the `vfork` of a program, `sh` would never stop.
    pager = {"PAGER": "cat > paged; echo paging; read line < /dev/tty"}
    with Screen(tmp_path, "--capabilities", "read-only", env=pager) as screen:
        screen.run("let job = spawn { cat noise }")
        screen.wait("finished]")
        screen.enter("/log job")
        screen.wait("\npaging")
        screen.send("\x1aq\r")  # Ctrl-Z leaves no stopped pager for the shell to wait for.
        screen.wait_for_prompt()
    assert (tmp_path / "paged").read_text() == "red \ufffd\\x01\n" + "more\n" * 50


def test_without_a_terminal_the_commands_print_and_mistakes_are_named(tmp_path):
    entries = """
        let one = await !{spawn [label: twin] { echo older }}
        let two = await !{spawn [label: twin] { printf 'newer\\033[2J' }}
        let three = await !{spawn [label: twice] { () }}
        let all = par-settled { |n| echo item $n; sh -c "exit 1" } [x] 1
        /log twin
        /log 1
        /log x
        /log twice
        /restart tw
        /log nobody
        /clear
        /restart twin
    """
    _, out, err = ralx("-i", "--norc", stdin=entries.encode(), env={"XDG_STATE_HOME": str(tmp_path)})
    assert out == "newer\nolder\nitem x\n"
    assert err.splitlines()[-5:] == [
        "'twice' has written nothing",
        "ralx: that could be any of 2 workers: give an id from /jobs",
        "ralx: no worker called 'nobody' is known",
        "cleared",
        "ralx: no worker called 'twin' is known",
    ]


def test_an_agents_display_is_quiet_about_a_retired_service_unless_it_has_a_card(capfd):
    command = Surfaced(1, Variant("exec", {"argv": ["serve"], "status": 143}), io=True)
    stopped = Outcome("err", 143, cause=Cause.TERMINATED, stopped=Cause.TERMINATED)
    display = AgentDisplay(verbose=False, is_headless=False)
    for label, values in (("quiet", [command]), ("loud", [command, Surfaced(1, "bye")])):
        display.announce(boundary_turn(Delivery(1, label, stopped, values, 1.0, is_retired=True)))
    assert capfd.readouterr().err == "[spawn 'loud' was cancelled] 1.0s\n  exec serve (status 143)\n  bye\n"


def test_a_big_par_evicts_no_tab_and_fills_no_strip():
    for is_watched in (False, True):
        bus, tabs = FedBus(), Tabs()
        bus.born(1, "job")
        bus.died(1, Outcome("err", 1))
        for item in range(2, 3 * ENDED_KEPT):
            bus.born(item, "item", team=1)
            if is_watched:
                tabs.hear(bus.take())
            bus.died(item, Outcome("err", 1) if item % 2 else Outcome("ok", 0))
        bus.born(3 * ENDED_KEPT, "running", team=1)
        tabs.hear(bus.take())
        assert [unstyled(line) for line in strip.tab_lines(tabs, 80, 24)] == ["✗ 1 job  0s  failed "]
        failed = range(3 * ENDED_KEPT - 2 * FINISHED_KEPT + 1, 3 * ENDED_KEPT, 2)
        assert [tab.worker for tab in tabs.kept()] == [1, *failed, 3 * ENDED_KEPT]


def test_jobs_lists_the_last_to_end_and_fits_the_window():
    bus = FedBus()
    for id in range(1, 60):
        bus.born(id, "界\t\n" * 20, team=1 if id >= 30 else None)
    ended = [w._replace(outcome=Outcome("err", 1), ended=w.born + 1 / w.id) for w in bus.workers.values()]
    assert [w.id for w in latest(ended)] == [*range(1, FINISHED_SHOWN + 1), *range(30, 30 + FINISHED_SHOWN)]
    waiting = bus.workers[1]._replace(waits_for="'a\x1b\tb', " * 20)
    for columns in range(25, 120):
        lines = job_table([ended[0], waiting], waiting.born, columns)
        assert all(line_width(line) <= columns and unstyled(line).isprintable() for line in lines)
