"""Literal, raw and double-quoted strings."""

import pytest

from syntax.shapes import assert_refused, shape

PARSED = [
    (r"'a $b \n !{c}'", r"'a $b \\n !{c}'"),
    ("''; \"\"; #''#", "''; ''; ''"),
    ("#'it's'#", '"it\'s"'),
    ("##'a '# b'##", '"a \'# b"'),
    ("'a\r\nb'", r"'a\nb'"),
    (r'"\n\r\t\\\0\e\"\$\!\~"', r"""'\n\r\t\\\x00\x1b"$!~'"""),
    (r'"\x41\x7f\u{e9}\u{10FFFF}"', r"'A\x7fé\U0010ffff'"),
    ('"a\\\n b\nc"', r"'a b\nc'"),
    ('"hi! 5$ $1 ${x} $ !x !$ # [a] {b} $"', "'hi! 5$ $1 ${x} $ !x !$ # [a] {b} $'"),
    ('"a $b c"', "(interpolation 'a ' $b ' c')"),
    ('"$a$b"', "(interpolation $a $b)"),
    ('"$a-b $os-$arch $x-"', "(interpolation $a-b ' ' $os '-' $arch ' ' $x '-')"),
    ('"$a.txt $a: $(a)b"', "(interpolation $a '.txt ' $a ': ' $a 'b')"),
    ('"$(red)[$host]"', "(interpolation $red '[' $host ']')"),
    ('"$r[a][0] [b]"', "(interpolation (index (index $r 'a') 0) ' [b]')"),
    ('"$[$xs][0]"', "(interpolation (index $xs 0))"),
    ('"!{f}[k]{x}"', "(interpolation (index (! {(bare 'f')}) 'k') '{x}')"),
    ('"!$r[k]!"', "(interpolation (! (index $r 'k')) '!')"),
    ('"!!{f}"', "(interpolation '!' (! {(bare 'f')}))"),
    ('"!$[1]"', "(interpolation '!' 1)"),
    (r'"$a\n[b]"', r"(interpolation $a '\n[b]')"),
    ('"!{f "$x}" \'"\'}"', "(interpolation (! {(bare 'f' (interpolation $x '}') '\"')}))"),
    ('"$m["k"]"', "(interpolation (index $m 'k'))"),
    ('"!{a # }\nb}"', "(interpolation (! {(bare 'a'); (bare 'b')}))"),
    ('"~"; "~/a"', "(interpolation ~); (interpolation ~ '/a')"),
    (r""""~a"; "a~/"; "\~/a"; '~/a' """, "'~a'; 'a~/'; '~/a'; '~/a'"),
]

REFUSED = [
    (r'"a\d"', r"\d", "not an escape"),
    (r'"\x80"', r"\x", "00 to 7F"),
    (r'"\x4"', r"\x", "two hexadecimal"),
    (r'"\u0041"', r"\u", "braces"),
    (r'"\u{}"', r"\u", "one to six"),
    (r'"\u{0000041}"', r"\u", "one to six"),
    (r'"\u{D800}"', r"\u", "surrogate"),
    (r'"\u{110000}"', r"\u", "10FFFF"),
    ("f 'abc", "'", "never closed"),
    ("f ##'abc'#", "##'", "`'##`"),
    ('f "abc', '"', "never closed"),
    ('f "$(date +%s)"', "$(date", "!{date +%s}"),
    ('f "!{a]"', "]", "still open"),
]


@pytest.mark.parametrize(("text", "expected"), PARSED)
def test_parsed(text, expected):
    assert shape(text) == expected


@pytest.mark.parametrize(("text", "underlined", "said"), REFUSED)
def test_refused(text, underlined, said):
    assert_refused(text, underlined, said)
