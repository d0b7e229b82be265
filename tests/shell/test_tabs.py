"""The strip, the open tab, and the commands about workers."""

import re

from host.fed_bus import FedBus
from ralx.host.bus import OUTPUT_KEPT
from ralx.ui import strip
from ralx.ui.layout import width
from ralx.ui.tabs import FINISHED_KEPT, LINES_KEPT, LINGER, Tabs
from ralx_workers import readable
from ralx_workers.results import Outcome
from shell.gates import Gate
from shell.screen import Screen

PAGE_UP, PAGE_DOWN = "\x1b[5~", "\x1b[6~"


def numbered(start, stop):
    return "".join(f"line {n}\n" for n in range(start, stop + 1))


def drawn(tabs, columns=80, rows=24):
    return ["".join(text for _, text in line).rstrip() for line in strip.tab_lines(tabs, columns, rows)]


def test_a_tab_follows_scrolls_and_closes(tmp_path):
    gate = Gate(tmp_path)
    with Screen(tmp_path) as screen:
        screen.run("let job = spawn { cat gate }")
        gate.write(numbered(1, 50).encode())
        screen.wait(re.compile(r"● 1 job +\d+s  line 50\n"))
        screen.send("echo half\x14")
        screen.wait(numbered(39, 50) + "── Esc closes")
        gate.write(b"line 51\n")
        screen.wait("line 51\n── Esc closes")
        screen.send(PAGE_UP)
        screen.wait(numbered(29, 40) + "── ↓ 11 more")
        gate.write(b"line 52\n")
        screen.wait("line 40\n── ↓ 12 more")
        screen.send(PAGE_DOWN * 2)
        screen.wait("line 52\n── Esc closes")
        screen.send("\x1b")
        screen.wait(re.compile(r"^~ ❯ let job.*\n● 1 job.*\n~ ❯ echo half$"))
        gate.close()


def test_commands_name_workers_by_label_or_id(tmp_path):
    with Screen(tmp_path, columns=40, rows=40) as screen:
        screen.run("let build = spawn { echo compiling; sleep 600 }")
        screen.run("spawn 'a label that is far too long for it' { sleep 600 }")
        screen.run("/jobs")
        assert re.search(
            r"\nID LABEL +STATE +AGE +CPU +MEM\n1  build +running +\d+s +[\d.]+s +\d+M\n2  a lab.*…",
            screen.text,
        )
        screen.run("/tab bu")
        screen.wait(re.compile(r"── 1 build \d+s ─+\ncompiling\n"))
        screen.run("/cancel")
        assert "any of 2 workers" in screen.text
        screen.run("/cancel 1")
        screen.wait("[spawn 'build' was cancelled]")
        screen.wait(re.compile(r"\n- 1 build .* cancelled"))
        screen.run("/cancel all")
        screen.wait(re.compile(r"\n- 2 a label.* cancelled"))
        screen.run("/help")
        assert "\n/clear        stop and forget them all\n" in screen.text


def test_a_resize_redraws_the_strip_and_keeps_the_line(tmp_path):
    with Screen(tmp_path, columns=100) as screen:
        screen.run("let j = spawn { printf %090d 0; sleep 600 }")
        screen.send("echo half")
        screen.wait("0" * 80)
        screen.resize(40, 24)
        screen.wait(re.compile(r"\n● 1 j +\d+s  0{27}…\n~ ❯ echo half$"))
        assert screen.text.count("●") == 1


def test_in_a_terminal_that_rewraps_the_redraw_starts_above_the_rewrapped_rows(tmp_path):
    with Screen(tmp_path, columns=100, env={"TERM": "tmux-256color"}) as screen:
        screen.run("let j = spawn { printf %080d 0; sleep 600 }")
        screen.wait("0" * 80)
        screen.resize(40, 24)
        screen.wait(re.compile(r"● 1 j +\d+s  0{27}…\n~ ❯$"))
        assert b"\x1b[3A\x1b[K" in screen.raw  # The 91 cells of the strip have become three rows.


def test_backspaces_type_over():
    assert readable(b"\b\bfetching |\b/\b-\b") == "fetching -"
    assert readable(b"N\bN_\bA 10%\b\b\b99%\r\b\b") == "NA 99%"


def test_a_handle_shows_the_id_that_commands_take_and_tab_completes_its_label(tmp_path):
    (tmp_path / "bundle").touch()
    with Screen(tmp_path) as screen:
        screen.run("spawn 'build all' { sleep 600 }")
        assert "=> <worker 1>" in screen.text
        screen.send("/cancel bu\t")
        screen.wait("/cancel build all")
        screen.send("\r")
        screen.wait("[spawn 'build all' was cancelled]")


def test_a_workers_escape_sequences_cannot_reach_the_terminal(tmp_path):
    gate = Gate(tmp_path)
    with Screen(tmp_path) as screen:
        screen.run("let job = spawn { sh -c 'cat gate >&2; exit 1' }")
        screen.run("/tab job")
        gate.write(b"\x1bc\x1b[?1049h\x1b]0;title\x07\x1b(0\x1b[31mred\x1b[0m \xff\x01\xc2\x9b2J\n")
        screen.wait("\nred \ufffd\\x01\\x9b2J\n")
        gate.close()
        screen.wait("│ red")
        assert screen.lines[0].startswith("~ ❯ let job") and screen.emulator.title == ""
        assert b"1049h" not in screen.raw


def test_two_hundred_workers_fold_and_typing_goes_on(tmp_path):
    with Screen(tmp_path, columns=40) as screen:
        screen.run("let flood = spawn { yes }")
        screen.run("let all = map { |_| spawn { sleep 600 } } !{range 0 199}")
        screen.send("echo typed")
        screen.wait("\n● 200 running\n~ ❯ echo typed")
        assert screen.text.count("●") == 3


def test_a_finished_tab_lingers_ages_out_and_can_still_be_opened():
    now = [0.0]
    bus, tabs = FedBus(), Tabs(lambda: now[0])
    bus.born(1, "job")
    bus.wrote(1, b"last words\n")
    bus.died(1, Outcome("err", 2))
    tabs.hear(bus.take())
    now[0] = LINGER - 0.1
    assert drawn(tabs) == ["✗ 1 job  0s  failed · last words"]
    now[0] = LINGER
    assert drawn(tabs) == []
    tabs.open_next()
    assert drawn(tabs)[1] == "last words"
    tabs.open_next()
    assert drawn(tabs) == []


def test_what_tabs_keep_is_bounded_and_a_gap_is_marked():
    now = [0.0]
    bus, tabs = FedBus(), Tabs(lambda: now[0])
    for worker in range(1, 200):
        bus.born(worker, "brief")
        bus.died(worker, Outcome("ok", 0))
    tabs.hear(bus.take())
    assert drawn(tabs) == ["✓ 199 finished"]
    now[0] = LINGER
    bus.born(200, "loud")
    bus.wrote(200, b"x" * (OUTPUT_KEPT + 5))
    tabs.hear(bus.take())
    *finished, loud = tabs.kept()
    assert len(finished) == FINISHED_KEPT
    assert loud.line(0) == "… 5 bytes not shown …" and len(loud.line(1)) < OUTPUT_KEPT
    bus.wrote(200, b"y\n" * 3 * LINES_KEPT)
    tabs.hear(bus.take())
    assert len(loud.numbers) == LINES_KEPT


def test_the_tabs_fit_any_window():
    bus, tabs = FedBus(), Tabs()
    for worker in range(1, 4):
        bus.born(worker, "界\n" * 30)
        bus.wrote(worker, "界\ta".encode() * 99 + b"\n")
    tabs.hear(bus.take())
    tabs.open_next()
    for columns in range(4, 60):
        for rows in (6, 10, 40):
            strip.scroll(tabs, -1, columns, rows)
            lines = drawn(tabs, columns, rows)
            assert max(map(width, lines)) < columns and len(lines) < rows


def test_a_tab_is_searched_and_where_rows_rewrap_it_stays_out_of_the_scrollback(tmp_path):
    with Screen(tmp_path, env={"TERM": "tmux-256color"}) as screen:
        screen.run("let job = spawn { seq -f 'Line %g.' 60; sleep 600 }")
        screen.wait("Line 60.")
        screen.send("echo half\x14\x063.")
        screen.wait("Line 53.\n── find: 3. ── ↓ 7 more")
        assert any(cell.reverse for row in screen.emulator.buffer.values() for cell in row.values())
        screen.send("\r\x1b[A")
        screen.wait("Line 33.\n── find")
        screen.send("\x1b[B")
        screen.wait("Line 43.\n── find")
        screen.send("\x15LINE")
        screen.wait("find: LINE (no match)")
        screen.send("\x15line 20\x07")
        screen.wait("Line 20.\n── ↓ 40 more")
        assert screen.cursor_line == "~ ❯ echo half"
        assert screen.raw.index(b"\x1b[?1049h") < screen.raw.index("── ".encode())
        assert b"\x1b[?1049l" not in screen.raw
        screen.send("\r")
        screen.wait(lambda: b"half\r\n" in screen.raw.partition(b"\x1b[?1049l")[2])
