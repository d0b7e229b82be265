"""Bare words, numerals, comments, and the rule that words never touch."""

import pytest

from syntax.shapes import assert_refused, shape

PARSED = [
    (
        "f - -- +%s *.txt a:b = a=b 1+1 .env ..",
        "(bare 'f' '-' '--' '+%s' '*.txt' 'a:b' '=' 'a=b' '1+1' '.env' '..')",
    ),
    (
        "f a#b a?b a&b a&&b ./... --x=a,b , ::1 é",
        "(bare 'f' 'a#b' 'a?b' 'a&b' 'a&&b' './...' '--x=a,b' ',' '::1' 'é')",
    ),
    (r"f C:\dir a\ b", r"(bare 'f' 'C:\\dir' 'a\\' 'b')"),
    ("f if else let try unit", "(bare 'f' 'if' 'else' 'let' 'try' 'unit')"),
    ("f true false True ()", "(bare 'f' True False 'True' ())"),
    ("f 007 +5 -0 -7 .5 2. 1.50 -1.5E+3", "(bare 'f' 7 5 0 -7 0.5 2.0 1.5 -1500.0)"),
    ("f 1e6 1_000 0x10 1.2.3 . + 1.e ٣ 1²", "(bare 'f' '1e6' '1_000' '0x10' '1.2.3' '.' '+' '1.e' '٣' '1²')"),
    ("f 9223372036854775807 -9223372036854775808", "(bare 'f' 9223372036854775807 -9223372036854775808)"),
    ("f 9223372036854775808 -9223372036854775809", "(bare 'f' '9223372036854775808' '-9223372036854775809')"),
    ("f 1.8e308 1.0e-999", "(bare 'f' '1.8e308' 0.0)"),
    ("f ~ ~/src ~ann/x a~b", "(bare 'f' ~ (interpolation ~ '/src') '~ann/x' 'a~b')"),
    ("f $a-b $_x $(a-b) $a-", "(bare 'f' $a-b $_x $a-b $a-)"),
    ("#!/usr/bin/env ralx\nf # it's { open\n## more\ng", "(bare 'f'); (bare 'g')"),
    ("\ufefff\ta\r\ng\rh", "(bare 'f' 'a'); (bare 'g'); (bare 'h')"),
    ("f `none", "(bare 'f' (`none))"),
    ("f `a `b 1 2", "(bare 'f' (`a (`b 1)) 2)"),
    ("f `a\n1", "(bare 'f' (`a)); 1"),
    (
        "f `a > x | g `b ? h",
        "(fallback (pipeline (redirect (bare 'f' (`a)) >:'x') (bare 'g' (`b))) (bare 'h'))",
    ),
    ("f `ok $r[k]", "(bare 'f' (`ok (index $r 'k')))"),
    ("f $r[a][0] $r [a]", "(bare 'f' (index (index $r 'a') 0) $r (list 'a'))"),
    (
        "f $m[$r[k]] $m[$[$i+1]] $m[ 'a b' ]",
        "(bare 'f' (index $m (index $r 'k')) (index $m (+ $i 1)) (index $m 'a b'))",
    ),
    ("f !$r[k] !{g}[k]", "(bare 'f' (! (index $r 'k')) (index (! {(bare 'g')}) 'k'))"),
    ("f !!$x [1, 2][0]", "(bare 'f' (! (! $x)) (index (list 1 2) 0))"),
]

REFUSED = [
    ("f 'a'\"b\"", "'a'\"", "touches"),
    ("f $a$b", "$a$b", '"$a$b"'),
    ("f $(a)b", "$(a)b", '"$(a)b"'),
    ("f $(a)[b]", "$(a)[", "touches"),
    ("f !$(a)[b]", "!$(a)[", "touches"),
    ("f [a'b']", "a'b'", "touches"),
    ("f `a'b'", "`a'b'", "touches"),
    ("f $a...$b", "$a...", "touches"),
    ("f $a, $b", "$a,", "not commas"),
    ("if $c{a}", "$c{", "put a space"),
    ("try{a}{b}", "try{", "put a space"),
    ("try {a}{b}", "{a}{", "put a space"),
    ("echo hi!", "hi!", "'hi!'"),
    ("git show HEAD^", "HEAD^", "'HEAD^'"),
    ("grep ^a", "^", "quote"),
    ("f ! $x", "!", "at once"),
    ("f ... $x", "...", "at once"),
    ("echo note: this", ":", "quote"),
    ("f (a)", "(", "!{cmd args}"),
    ("f $", "$", "no name"),
    ("f $x[]", "]", "a key"),
    ("f $x[[1]]", "[", "a key"),
    ("f $x[$i + 1]", "+", "$[$i + 1]"),
    ("f a\0b", "\0", "NUL"),
]


@pytest.mark.parametrize(("text", "expected"), PARSED)
def test_parsed(text, expected):
    assert shape(text) == expected


@pytest.mark.parametrize(("text", "underlined", "said"), REFUSED)
def test_refused(text, underlined, said):
    assert_refused(text, underlined, said)
