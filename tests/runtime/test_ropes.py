"""Text that a loop grows is not copied at each step, and is ordinary text to everything else."""

import pytest

from harness import run
from ralx.runtime.values import ropes

ITEMS = "!{range 0 1500}"
APPENDED = "".join(f",{i}" for i in range(1500))
JOINED = APPENDED[1:]
NESTED = "".join(f"{i}(" for i in reversed(range(1500))) + ")" * 1500


@pytest.mark.parametrize(
    ("code", "text"),
    [
        (f"fold {{ |s i| \"$s,$i\" }} '' {ITEMS}", APPENDED),
        (f"fold {{ |s i| return \"$i($s)\" }} '' {ITEMS}", NESTED),
        (f"let step = {{ |s i| \"$s,$i\" }}; fold $step '' {ITEMS}", APPENDED),
        (f'reduce {{ |s i| "$s,$i" }} !{{map $str {ITEMS}}}', JOINED),
        ("seq 0 1499 | fold-lines { |s i| \"$s,$i\" } ''", APPENDED),
        (f"fold {{ |s i| if $[$s == ''] {{ str $i }} else {{ \"$s,$i\" }} }} '' {ITEMS}", JOINED),
        (f"fold {{ |s i| if !{{is-empty $s}} {{ str $i }} else {{ \"$s,$i\" }} }} '' {ITEMS}", JOINED),
        ("fold { |s i| if $[$i < 1500] { \"$s,$i\" } else { $s } } '' !{range 0 2000}", APPENDED),
        ("let go = { |i s| if $[$i == 1500] { $s } else { go $[$i + 1] \"$s,$i\" } }; go 0 ''", APPENDED),
        ("fold-lines { |s i| \"$s,$i\" } '' << !{seq 0 1499}", APPENDED),
    ],
    ids=range(10),
)
def test_the_text_is_joined_once(code, text, monkeypatch):
    joins, flat = [], ropes.flat
    monkeypatch.setattr(ropes, "flat", lambda value: joins.append(type(value)) or flat(value))
    assert run(f"echo !{{{code}}}") == (0, text + "\n", "")
    assert joins.count(ropes.Rope) == 1


def test_growing_text_is_ordinary_text_wherever_else_it_goes():
    ran = run("""
        let long = repeat 2000 x
        let step = { |s i| "$s$i" }
        let all = fold { |s i|
            let seen = [text: $s]
            echo !{length $seen[text]} !{printf %s $s | wc -c} $[$s == "$(long)1"] !{length !{step $s 0}}
            if $[$i == 3] { echo !{await !{spawn { length $s }}}[value]; "$s$s" } else { "$s$i" }
        } $long [1, 2, 3]
        echo !{length $all} !{length !{fold $step $long [1]}} !{length !{upper !{step $long 1}}}
        let go = { |s n| if $[$n == 0] { [$s] } elsif $[$n == 1] { !{go "$s." } 0 }
            else { go "$s." $[$n - 1] } }
        echo !{map $length !{go $long 3}}
        let own = { |s n| if $[$n == 0] { "$s." } else { fold $own $s [0, 0] } }
        echo !{length !{fold $own $long [0, 1]}}
    """)
    lines = ["2000 2000 false 2001", "2001 2001 true 2002", "2002 2002 false 2003", "2002"]
    assert ran.stdout.splitlines() == [*lines, "4004 2001 2001", "[2003]", "2003"], ran.stderr
