"""Commands, application, pipelines, `case`, `try`, `within`, `grant` and `audit`."""

# ruff: noqa: RUF001

import pytest

from checker.checking import assert_refused, checked, type_of


@pytest.mark.parametrize(
    ("program", "expected"),
    [
        ("let it = cat 1 2.5 true `tag ...[[1]]", "String"),
        ("let it = echo [a: 1] { 1 }", "String"),
        ("let it = { |x| cat $x }", "∀α. {α -> Command}"),
        ("let it = for [[1]] { |x| cat $x }", "Unit"),
        ("let it = within [handlers: [mock: { |a| echo $a }]] { mock [1] }", "String"),
        ("let it = within [handler: { |name a| cd $name }] { anything [1] }", "String"),
        ("alias mock { |a| warn $a[0] }; let it = mock [1]", "String"),
        ("let it = each { |x| echo $x } [1] | from-line", "String"),
        ("let it = cat f | { from-line }", "{Returns String}"),
        ("let it = a < f | !{ from-line < g }", "String"),
        (
            "let it = { |v| case $v [`n: { |n| $[$n + 1] }, `z: { |_| 0 }] }",
            "∀α. {<`n Integer | `z α> -> Returns Integer}",
        ),
        ("let it = case `a 1 [`a: { |n| $n }, `unseen: { |_| 0 }]", "Integer"),
        ("let it = try { 1 } { |e| fail $e }", "Integer"),
        ("let it = try { 1 } { |e| case $e[site] [`some: { |s| $s[line] }, `none: { |_| 0 }] }", "Integer"),
        ("let r = audit { 1.5 }; let it = case $r[outcome] [`ok: { |v| $v }, `err: $fail]", "Float"),
        ("let r = audit { date }; let it = $r[trail][0][start]", "Integer"),
        ("let h = spawn 'label' { [1] }; let it = !{await $h}[value]", "[Integer]"),
        ("let it = within [dir: ~, env: [A: 1, B: x]] { 1 }", "Integer"),
        ("let it = within [env: !{env}] { 1 }", "Integer"),
        (
            "let it = grant [exec: [allow: [`name git, `dir `system, `dir `cwd bin]], net: `offline] { 1 }",
            "Integer",
        ),
        ("let p = [`cwd .]; let it = grant [fs: [read: $p], exec: [deny: $p], shell: []] { 1 }", "Integer"),
        ("let it = { |table| grant [fs: $table] { 1 } }", "∀α. {α -> Returns Integer}"),
    ],
)
def test_accepted(program, expected):
    assert type_of(program) == expected


@pytest.mark.parametrize(
    ("program", "code", "phrase"),
    [
        ("let r = [a: 1]; cat $r", "T0057", "cannot pass [a: Integer] to external command 'cat'"),
        ("^echo [1]", "T0057", "spread it"),
        ("within [handlers: [mock: { |a| echo }]] { 1 }; mock [1]", "T0057", "'mock'"),
        ("echo ()", "T0057", "nothing to print"),
        ("ls ...x", "T0010", "spreads a list"),
        ("upper ...[a]", "T0056", "one at a time"),
        ("upper a b", "T0051", "takes 1 argument, but is given 2"),
        ("from-json data.json", "T0051", "`from-json < FILE`"),
        ("env -i ls", "T0051", "`^env`"),
        ("cd; ls", "T0050", "waiting for an argument"),
        ("cd", "T0050", "waiting for an argument"),
        ("let date = 5; date +%s", "T0011", "`^date`"),
        ("let n = 5; n", "T0011", "Integer"),
        ("42 x", "T0011", "only a block"),
        ("let ok = true; !$ok", "T0011", "$[not $x]"),
        ("map upper [a]", "T0010", "a bare word is text"),
        ("each { |a b| echo } [1]", "T0010", "numbers of arguments"),
        ("surface 5", "T0010", "found Integer"),
        ("fail 7", "T0010", "status: Integer"),
        ("fail [status: 1]", "T0020", "`message`"),
        ("fail [status: 0, message: x]", "T0052", "nonzero"),
        ("a | from-json | b", "T0078", "a decoder ends the byte pipeline; nothing reaches `b`"),
        ("from-json < f | b", "T0078", "a decoder ends"),
        ("[1] | cat", "T0078", "writes nothing"),
        ("{ date } | cat", "T0078", "`!{ … }`"),
        ("a | upper", "T0050", "apply it"),
        ("a | b < f", "T0070", "writes for nobody"),
        ("a | b << 'text'", "T0070", "writes for nobody"),
        ("let n = 1; cat << $n", "T0010", "feeds text"),
        ("let l = [a]; date > $l", "T0074", "file's name"),
        ("if 1 { a }", "T0010", "expected Bool"),
        ("if !{test -f x} { a }", "T0010", "succeeds"),
        ("if true { |x| a }", "T0050", "waiting"),
        ("case 5 [`a: { |_| 1 }]", "T0010", "takes a variant apart"),
        ("case `b () [`a: { |_| 1 }, `c: { |_| 1 }]", "T0030", "no arm for `b; it matches `a and `c"),
        (
            "try { 1 } { |e| case $e[site] [`som: { |_| 1 }, `none: { |_| 0 }] }",
            "T0031",
            "did you mean `some?",
        ),
        ("let f = { |v| case $v [`a: { |_| 1 }] }; f `b", "T0020", "no tag `b"),
        ("case `a () [`a: { 1 }]", "T0010", "one parameter"),
        ("case `a x [`a: { |n| sum $n }]", "T0010", "found String"),
        ("try { a } { b }", "T0010", "one parameter"),
        ("try { a } { |e| $e[stderr] }", "T0020", "`message`"),
        ("guard 1 { a }", "T0010", "in braces"),
        ("audit { |x| a }", "T0050", "no arguments"),
        ("within [dri: x] { a }", "T0076", "did you mean `dir`?"),
        ("within [dir: [a]] { a }", "T0074", "path"),
        ("within [env: x] { a }", "T0074", "a map or a record"),
        ("within [handlers: [curl: { |a| 'body' }]] { a }", "T0010", "write the result with `echo`"),
        ("within [handlers: [curl: { echo }]] { a }", "T0010", "numbers of arguments"),
        ("within [handlers: [n: { |a| echo $[$a[0] + 1] }]] { a }", "T0074", "found String"),
        ("within [handler: { |a| echo }] { a }", "T0010", "catch-all"),
        ("alias n { |a| 1 }", "T0010", "write the result with `echo`"),
        ("grant [network: `offline] { a }", "T0076", "`net`"),
        ("grant [net: true] { a }", "T0010", "`offline"),
        ("grant [net: `offline ()] { a }", "T0010", "write `offline alone"),
        ("grant [net: `loopback ['a']] { a }", "T0010", "`loopback in `net`"),
        ("grant [net: `hosts a] { a }", "T0010", "[String]"),
        ("grant [editor: [`read, `tui ()]] { a }", "T0010", "write `tui alone"),
        ("grant [exec: [allow: [`dir `path ()]]] { a }", "T0010", "write `path alone"),
        ("grant [exec: [:]] { a }", "T0077", "`exec: [allow: []]`"),
        ("grant [fs: [wrte: []]] { a }", "T0076", "did you mean `write`?"),
        ("grant [fs: [read: [/usr]]] { a }", "T0010", "`absolute"),
        ("grant [fs: [read: [`system]]] { a }", "T0020", "no tag `system"),
        ("grant [exec: [allow: [`nam git]]] { a }", "T0020", "did you mean `name?"),
        ("grant [exec: [allow: [`name 5]]] { a }", "T0010", "Integer"),
        ("grant [shell: [`cd]] { a }", "T0020", "`chdir"),
    ],
)
def test_refused(program, code, phrase):
    assert_refused(program, code, phrase)


def test_an_alias_from_an_earlier_run_takes_any_argument():
    assert_refused("mock [1]", "T0057")
    assert checked("mock [1]", handled={"mock"}).body.statements[0].bare
