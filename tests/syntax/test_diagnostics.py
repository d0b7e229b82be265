"""What a refusal carries: its code and place, the ral spelling of a bash habit, and `unfinished`."""

import pytest

from ralx.syntax.source import Location
from syntax.shapes import program, refusal

HABITS = [
    ("make && make install", "`a; b`"),
    ("make || echo failed", "`a ? b`"),
    ("sleep 5 &", "spawn"),
    ("echo $(date +%s)", "!{date +%s}"),
    ("echo $((1 + 2))", "$[$a + $b]"),
    ("echo `date`", "!{cmd args}"),
    ("echo `ls -l`", "!{cmd args}"),
    ("echo ${HOME}", "!{env}[HOME]"),
    ("echo $2", "!{args}[1]"),
    ("echo $0", "$SCRIPT"),
    ("echo $@", "...!{args}"),
    ("echo $#", "length"),
    ("echo $?", "try"),
    ("echo oops >&2", "warn"),
    ("make &> log", "> file 2>&1"),
    ("make >& log", "> file 2>&1"),
    ("make |& tee log", "2>&1 |"),
    ("cat <<EOF\nhi\nEOF", "cat << #'…'#"),
    ("cat <<< $x", "<< $text"),
    ("cat $dir/file", '"$dir/file"'),
    ("make --flag=$x", '"--flag=$x"'),
    ("name='x'", "let name = "),
    ("if [ -f x ]; then echo y; fi", "is-file"),
    ("if [[ $a == b ]]\nthen", "elsif"),
    ("if grep -q a b; then echo y; fi", "succeeds"),
    ("for x in a b; do echo $x; done", "for $items {"),
    ("for x in a b\ndo\n echo $x\ndone", "for $items {"),
    ("while [ $n -lt 3 ]; do f; done", "for $items {"),
    ("greet() { echo hi; }", "let name = {"),
    ("echo [1 2]", "commas"),
    ("sh -c 'for x in a; do b; done' && f", "`a; b`"),
]

COMPLETIONS = [
    ("f {", "}"),
    ("f { # note", "}"),
    ("f { |a| g [1,", "2] }"),
    ("f $[1 +", "2]"),
    ("f $[(1", ")]"),
    ("f 'a", "'"),
    ("f #'a'", "'#"),
    ('f "a\\', '"'),
    ('f "a !{g', '}"'),
    ("f |", "g"),
    ("f ?\n# note\n", "g"),
    ("let x =", "1"),
    ("let [a,", "b] = $x"),
    ("if", "$c {}"),
    ("if $c", "{}"),
    ("if $c {} elsif $d", "{}"),
    ("if $c {} else", "{}"),
    ("case", "$v [`a: $h]"),
    ("case $v", "[`a: $h]"),
]


@pytest.mark.parametrize(("text", "spelling"), HABITS)
def test_a_bash_habit_gets_the_ral_spelling(text, spelling):
    assert spelling in refusal(text).hint


@pytest.mark.parametrize(("text", "rest"), COMPLETIONS)
def test_unfinished_input_can_be_completed_by_another_line(text, rest):
    assert refusal(text).unfinished
    assert len(program(f"{text}\n{rest}").body) == 1


@pytest.mark.parametrize(
    "text", ["let x", "try {}", "within []", "f >", "f }", "f && {", "f | ;", "[1 2", "f !"]
)
def test_input_that_no_line_could_mend_is_not_unfinished(text):
    assert not refusal(text).unfinished


@pytest.mark.parametrize(("text", "phase"), [("'a", "L"), ('"\\q"', "L"), ("{ ]", "L"), ("let 1 = 2", "P")])
def test_the_code_names_the_phase(text, phase):
    assert refusal(text).code[0] == phase


def test_a_repeat_points_at_both_places_counting_characters():
    found = refusal("# é\ré > a > b")
    assert found.location == Location("test.ral", 2, 7, 1, "é > a > b")
    assert [where.col for where, _ in found.related] == [3]


def test_the_first_mistake_is_the_one_reported():
    assert refusal("a && b\nc 'open").location.line == 1


def test_undecodable_bytes_are_located_but_not_echoed():
    found = refusal("f\ng '\udcff'")
    assert "UTF-8" in found.message
    assert found.location == Location("test.ral", 2, 4, 1, None)
