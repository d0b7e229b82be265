"""The bar of a `par` that lasts: under a script, under the shell's foreground, and in the strip."""

import re

from harness import ralx
from host.fed_bus import FedBus
from ralx.host.pars import BRIEF, Pars
from ralx.ui import strip
from ralx.ui.layout import line_width, unstyled
from ralx.ui.progress import par_lines
from ralx.ui.tabs import Tabs
from ralx_workers import Born, Cleared, Died, Outcome, Progress, Progressed, Retrying
from shell.gates import Gate
from shell.screen import Screen

SCRIPT = """
let inner = spawn { par { |gate| cat $gate } [d] 1 }
let chatty = watch chatty { cat e }
printf 'unfinished '
par-settled { |gate| surface `saw $gate; grep ok $gate } [a, b, c] 3
sh -c 'echo after; cat f'
await $inner
"""


def test_a_scripts_bar_keeps_clear_of_all_output_and_goes_on_ctrl_c(tmp_path):
    a, b, c, _, e, f = (Gate(tmp_path, name) for name in "abcdef")
    screen = Screen(tmp_path, "-c", SCRIPT, rows=8)
    try:
        screen.wait(re.compile(r"^unfinished\n● par +\d+s  ─+ 0/3 done, 3 running\n● inner .* 0/1 done"))
        a.write(b"ok\n")
        a.close()
        b.close()
        e.write(b"a line\n")
        e.close()
        screen.wait("[chatty] a line")
        screen.wait(re.compile(r"━+╸?─+ 1/3 done, 1 failed, 1 running, [\d.]+/(s|min)"))
        c.write(b"ok\n")
        c.close()
        screen.wait("after")
        assert "●" not in screen.text  # The bar of `inner` too, while a command may write.
        f.close()
        screen.wait(re.compile(r"after\n\n● inner +\d+s  ─+ 0/1 done, 1 running$"))
        screen.send("\x03")
        assert screen.wait_for_exit() == 130
    finally:
        screen.hang_up()
    before, after = screen.text.removeprefix("unfinished ").split("\nafter\n")
    assert sorted(before.splitlines()) == [
        *(f"  `saw {item}" for item in "abc"),
        "[chatty] a line",
        "par-settled: item 'b': grep: exited with status 1",
    ]
    assert "^C\nerror[R0001]: interrupted" in after and not re.search("[●─━]|done", after)


def test_in_the_shell_a_par_is_a_row_until_it_ends_or_fails(tmp_path):
    a, b = Gate(tmp_path, "a"), Gate(tmp_path, "b")
    with Screen(tmp_path) as screen:
        screen.run("let batch = spawn { par { |gate| cat $gate } ['/dev/null', a] 2 }")
        screen.enter("par { |gate| grep ok $gate } [b] 1")
        screen.wait(re.compile(r"\n● par .* 0/1 done, 1 running\n● batch .* 1/2 done"))
        b.close()
        screen.wait(
            re.compile(r"\[b\] 1\nerror[^●]*\n● 1 batch +\d+s  ━+╸?─+ 1/2 done, 1 running.*\n~ \[1\] ❯$")
        )
        a.close()
        screen.wait(re.compile(r"\n✓ 1 batch +\d+s  finished\n~ \[1\] ❯$"))
        assert "●" not in screen.text


def test_off_a_terminal_nothing_is_drawn():
    done = ralx("-c", f"par {{ |n| sleep {BRIEF + 0.3} }} [1] 1; echo end", env={"TERM": "xterm"})
    assert done == (0, "end\n", "")


def lasting(*reports):
    now, bus = [0.0], FedBus()
    pars = Pars(lambda: now[0])
    for spawner, progress in reports:
        if spawner is not None:
            bus.born(spawner, f"界\x1b{spawner}" * spawner)
            pars.observe(Born(bus.workers[spawner]))
        pars.observe(Progressed(spawner, progress))
    return pars, now, bus


def test_a_par_shows_after_a_second_and_goes_however_it_ends():
    progress = Progress(1, "convert", 2000, done=620, failed=3, running=4, resumed=500, elapsed=0.75)
    pars, now, bus = lasting(*[(spawner, progress) for spawner in (1, None, 2, 3)])
    assert pars.lasting() == []
    now[0] = 2
    assert unstyled(par_lines(pars.lasting()[:1], 2, 99, 24)[0]) == (
        "● convert  2s  ━━━━━━━━━───────────────────── 620/2,000 done, 3 failed, 4 running, 164/s, 7s left"
    )
    assert unstyled(par_lines(pars.lasting()[:1], 2, 49, 24)[0]).endswith(
        "2s  620/2,000 done, 3 failed, 7s left"
    )
    assert re.fullmatch(
        r"● par  2s  ━+╸?─+ 620.*164/s, 7s left", unstyled(par_lines(pars.lasting()[:1], 2, 79, 24)[0])
    )
    left = []
    for event in (
        Progressed(None, progress._replace(is_over=True)),
        Died(bus.workers[1], Outcome("panic", 137)),
        Retrying(bus.workers[2], Outcome("panic", 137), 1),
        Cleared(1),
    ):
        pars.observe(event)
        left.append([par.spawner for par in pars.lasting()])
    assert left == [[1, 2, 3], [2, 3], [3], []]


def test_bars_fit_any_window():
    progress = Progress(1, "a\tb\n" * 20, 10**6, done=5000, failed=1000, running=64, elapsed=900)
    pars, _, bus = lasting(*[(spawner, progress) for spawner in (None, *range(1, 5))])
    tabs = Tabs()
    tabs.hear(bus.take())
    for columns in range(4, 100, 3):
        for rows in (3, 8, 12, 40):
            for lines in (
                par_lines(pars.lasting(), 0, columns - 1, rows),
                strip.tab_lines(tabs, columns, rows, pars.lasting()),
            ):
                assert max(map(line_width, lines)) < columns and 0 < len(lines) <= max(rows // 4, 1)
                assert all(unstyled(line).isprintable() for line in lines)
