"""Which numerals get a warning that their spelling is lost."""

import pytest

from ralx.checker.check import check
from ralx.library.catalogue import SIGNATURES
from ralx.syntax.source import Source


def warned(text):
    warnings = check(Source(text, "test.ral"), SIGNATURES, {}).warnings
    return [warning.message.split("`")[1] for warning in warnings]


@pytest.mark.parametrize(
    ("text", "numeral"),
    [
        ("[01, 02, 03]", "01"),
        ("echo [0.50]", "0.50"),
        ("rm ...[7, 007]", "007"),
        ('for [3.9, 3.10] { |v| if $[$v > 3.0] { echo "python$v" } }', "3.10"),
        ('let months = [01, 02]; for $months { |m| echo $[$m + 1]; mkdir "d$m" }', "01"),
        ("let mode = 0755; chmod $mode f", "0755"),
        ('let v = 3.10; echo "python$v"', "3.10"),
        ("let f = 007; echo hi > $f", "007"),
        ("let e = [V: 3.10]; within [env: $e] { make }", "3.10"),
        ("let remove = { |why f| echo $why; rm $f }; remove 01 007", "007"),
        ("let latest = { return 3.10 }; pyenv install !{latest}", "3.10"),
        ("let c = [rate: 0.50, py: [v: 3.10]]; let [py: p] = $c; pyenv $p[v]", "3.10"),
        ("for [[v: 3.10]] { |row| pyenv $row[v] }", "3.10"),
        ("case `v 3.10 [`v: { |v| pyenv $v }]", "3.10"),
        ("let h = spawn { 007 }; rm !{await $h}[value]", "007"),
        ("let v = if true { 3.10 } else { 3.9 }; pyenv $v", "3.10"),
        ("rm !{str 007}", "007"),
        ("echo 3.10 > .python-version", "3.10"),
        ("!{ echo 007; echo x } | xargs rm", "007"),
        ("rm !{echo 007}", "007"),
        ("let m = use m.ral; $m[install] 3.10", "3.10"),
        ("let exported = 3.10", "3.10"),
        ("return [env: [V: 3.10]]", "3.10"),
    ],
)
def test_a_spelling_that_matters_gets_one_warning(text, numeral):
    assert warned(text) == [numeral]


@pytest.mark.parametrize(
    "text",
    [
        "rm 007 > 01; within [dir: 01, env: [V: 3.10]] { ls }",
        "[3.9, 3.11]; ['3.10']; [1e3, 0x10]; [$[007]]",
        "echo 007 1.50; let price = 1.50; echo $price",
        "let rate = 0.50",
        'let total = fold { |a b| $[$a + $b] } 0.00 [0.50, 1.0, 2.50]; echo "total $total"',
        "let add = { |a b| $[$a + $b] }; printf %s !{reduce $add [0.50, 1.10]}",
        "printf %s !{sum [01, 02]} !{maximum [1.50, 2.0]} !{round 2.50 1}",
        'for [0.50, 1.0] { |x| echo "twice $x is $[$x * 2.0]" }',
        "let sizes = par { |x| round $[$x * 2.0] 0 } [0.50, 1.0] [jobs: 2]; printf %s ...$sizes",
        "let xs = [1.50, 2.50]; echo $[$xs[0] + $xs[1]]",
        'let price = 19.90; echo "$price, or $[$price * 1.20] with tax"',
        "let c = [name: 'x', rate: 1.50]; mkdir $c[name]; to-json $c > c.json",
        "let wrap = { |r| wrap [inner: $r] }; let go = { |n| if $[$n > 1.0] { go 0.50 } }",
    ],
)
def test_arithmetic_and_kept_spellings_get_none(text):
    assert warned(text) == []


def test_a_long_table_gives_a_screenful_of_warnings():
    assert len(warned("\n".join(f"echo [0{n}]" for n in range(100)))) == 20
