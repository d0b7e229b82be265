"""A failed command gets a hint about its grant when that is the likely cause, and the hint's flag works."""

import gettext
import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import threading
from contextlib import chdir
from http.server import HTTPServer, SimpleHTTPRequestHandler
from types import SimpleNamespace

import pytest

from harness import RALX, read_events
from ralx.agent.notices import Notices, notice_text
from ralx.host.display import BoundaryTurn
from ralx.runtime.grants.complaints import complaints
from ralx_workers import Outcome
from ralx_workers.sandbox.linux import landlock
from sandbox import machines
from sandbox.machines import MACHINES, Site

PYTHON = f"{sys.executable} -I -S"
NONE = None
OPTIONAL = ("bash", "curl", "gcc", "git", "make", "node", "ssh-add", "unshare", "wget")

needs_namespaces = pytest.mark.skipif(
    subprocess.run(["unshare", "-Urm", "true"], capture_output=True).returncode,
    reason="needs user namespaces",
)


@pytest.fixture(scope="module")
def servers():
    """A web server of ours, and a port of ours that refuses every connection."""

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            self.send_response(404 if "missing" in self.path else 200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as web, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        thread = threading.Thread(target=web.serve_forever, args=(0.01,))
        thread.start()
        yield SimpleNamespace(
            web=f"127.0.0.1:{web.server_port}", closed=f"127.0.0.1:{closed.getsockname()[1]}"
        )
        web.shutdown()
        thread.join()


class Place:
    def __init__(self, root):
        self.root, self.work, self.out, self.home = root, root / "work", root / "out", root / "home"
        for name in ("work", "out", "home/.ssh", "tmp"):
            (root / name).mkdir(parents=True)
        for file in (self.work / "file", self.out / "old", self.out / "doomed", self.home / ".ssh/id_rsa"):
            file.write_text("text\n")
        self.env = {"HOME": str(self.home), "TMPDIR": str(root / "tmp"), "LC_ALL": "C.UTF-8"}
        self.env |= {"XDG_CACHE_HOME": str(root / "cache"), "XDG_STATE_HOME": str(root / "state")}
        self.env["PATH"] = "/usr/bin:/bin"

    def ralx(self, *argv, stdin=""):
        done = subprocess.run(
            [RALX, *argv], input=stdin, cwd=self.work, env=self.env, capture_output=True, text=True
        )
        assert "internal error" not in done.stderr, done.stderr
        return done

    def outcomes(self, flags, commands):
        """What each command and its failure print. One shell runs them all, with pipes for its streams."""
        lines = "".join(f"warn '=== next'\n{command}\n" for command in commands)
        return self.ralx("-i", *flags, stdin=lines).stderr.split("=== next\n")[1:]

    def check(self, profiles, table):
        """Each command must fail, with no hint or with one that has the given words.

        Those whose hint names a flag must then succeed, when ralx is given the flags.
        """
        table = {command: words for command, words in table.items() if shutil.which(_program(command))}
        wrong, flags, mended = [], [], []
        for (command, words), printed in zip(
            table.items(), self.outcomes(["--capabilities", profiles], table), strict=True
        ):
            hint = printed.partition("  hint: ")[2]
            if "error[R0001]" not in printed or (hint if words is NONE else words not in hint):
                wrong.append(f"{command}\nwanted: {words}\n{printed}")
            if words and words.startswith("--allow-") and (offer := re.search(r"pass (.*) \(a script", hint)):
                mended.append((command, tuple(shlex.split(offer[1]))))
        assert not wrong, "\n".join(wrong)
        for flags in dict.fromkeys(flags for _, flags in mended):
            commands = [command for command, own in mended if own == flags]
            printed = self.outcomes(["--capabilities", profiles, *flags], commands)
            assert len(printed) == len(commands) and "error[R0001]" not in "".join(printed), (flags, printed)


def _program(command):
    return word if (word := command.split()[0]) in OPTIONAL else "sh"


def python(code):
    return f"{PYTHON} -c #'{code}'#"


def sh(script):
    return f"sh -c #'{script}'#"


def says(text):
    """For a tool that is slow to start or seldom installed: what it prints, and then a failure."""
    return f"""sh -c #'printf "%b\\n" "$0" >&2; exit 1'# #'{text}'#"""


@pytest.fixture
def place(tmp_path):
    return Place(tmp_path.resolve())


def test_a_failure_of_its_own_gets_no_hint(place, servers):
    (place.work / "bad.c").write_text("int main(void) { return x; }\n")
    (place.work / "test_it.py").write_text(
        "import unittest\n"
        "class Test(unittest.TestCase):\n"
        "    def test_it(self):\n"
        "        self.assertIn('Permission denied', 'granted')\n"
    )
    place.env |= {"GITHUB_TOKEN": "abc"}
    commands = [
        "/bin/false",
        "grep nothing file",
        "grep GITHUB_TOKEN file",
        f"grep nothing {place.out}/old",
        "ls missing",
        f"ls {place.out}/missing",
        f"ls {place.out}/missing 2> /dev/null",
        f"touch {place.out}/no/such/folder",
        f"mkdir {place.out}",
        f"rm {place.out}/missing 2> /dev/null",
        f"git diff --no-index --exit-code file {place.root}/work/bad.c",
        "gcc -c bad.c",
        f"{PYTHON} -m unittest discover",
        f"curl -fsS 'http://{servers.web}/missing'",
        f"curl -sS 'http://{servers.closed}/'",
        sh("./file"),
        sh(f"{place.out}/old"),
        sh("kill -TERM $$"),
        says(f"cp: cannot create regular file \u2018{place.work}/new\u2019: Permission denied"),
        says("/bin/sh: 1: cannot create file: Permission denied"),
        says("git@example.org: Permission denied (publickey)."),
        says("ERROR:  permission denied for table users"),
        says("remote: Permission denied"),
        says(f'203 | /     with check(match="{place.out}/x is not writable"):'),
        says(f'>       assert error == "cannot create {place.out}/x: Permission denied"'),
        says(f"warning: cannot write {place.out}/cache: Permission denied\\n1 test failed"),
    ]
    place.check("workspace,no-secrets", dict.fromkeys(commands, NONE))


def test_a_refused_write_names_the_flag_that_allows_it(place):
    out = place.out
    (place.work / "a.c").write_text("int main(void) { return 0; }\n")
    (place.work / "Makefile").write_text(f"all:\n\t@echo x > {out}/made\n")
    (place.work / "link").symlink_to(out)
    (out / "it's $(a) b").mkdir()
    commands = [
        f"touch {out}/new",
        "touch ../out/relative",
        "touch link/linked",
        f"mkdir -p {out}/a/b/c",
        f"cp file {out}/copy",
        f"rm {out}/doomed",
        f"sed -i s/a/b/ {out}/old",
        f"tar cf {out}/a.tar file",
        sh(f"echo x > {out}/echoed"),
        sh(f"cd {out} && touch inside"),
        f"bash -c 'echo x > {out}/bashed'",
        python(f'open("{out}/opened", "w")'),
        f"""node -e #'require("fs").writeFileSync("{out}/node", "")'#""",
        python(f'import sqlite3; sqlite3.connect("{out}/db")'),
        f"git init -q {out}/repository",
        f"gcc -c -o {out}/a.o a.c",
        "make",
        f"curl -s -o {out}/fetched 'file://{out}/old'",
        f"touch {out}/unseen 2> /dev/null",
        f"touch {out}/logged 2> log",
        f"touch {out}/merged 2>&1 | cat",
        f"let captured = touch {out}/captured",
        sh(f"touch {out}/on-stdout 2>&1"),
        f"echo x > {out}/own",
        f"await !{{spawn {{ touch {out}/awaited }}}}",
    ]
    table = dict.fromkeys(commands, f"--allow-write {out} (")
    table[sh(f"echo x >> {out}/old")] = f"--allow-write {out}/old ("
    table[f"""touch #'{out}/it's $(a) b/x'#"""] = "--allow-write '"
    for text in (
        f"error: failed to create directory `{out}/c`\\n\\nCaused by:\\n  Permission denied (os error 13)",
        f"go: could not create module cache: mkdir {out}/go: permission denied",
        f"npm error code EACCES\\nnpm error Error: EACCES: permission denied, mkdir '{out}/npm'",
        f"ERROR: Could not install packages due to an OSError: [Errno 13] Permission denied: '{out}/lib' ",
        f"java.io.FileNotFoundException: {out}/x (Permission denied)",
        f"\\033[31mE   OSError: [Errno 30] Read-only file system: '{out}/x'\\033[0m",
    ):
        table[says(text)] = f"can pass --allow-write {out} ("
    java = (
        "java.io.IOException: Permission denied\\n\\tat java.base/java.io.File.createTempFile(File.java:2170)"
    )
    table[says(java)] = "can pass --allow-write /tmp ("
    place.check("workspace", table)


@needs_namespaces
@pytest.mark.skipif(os.geteuid() != 0, reason="only root can choose a user's groups")
def test_a_group_that_the_namespace_lacks_is_named(monkeypatch):
    with Site(MACHINES["unprivileged"]) as site:
        site.script("file", "")
        command = ("--capabilities", "workspace", "-c", "chgrp 100 file")
        assert "hint" not in site.ralx(*command).stderr
        monkeypatch.setitem(machines.AS_NOBODY, "extra_groups", [100])
        assert "only your own user and primary group" in site.ralx(*command).stderr


def test_a_refused_host_names_the_flag_that_allows_it(place, servers):
    url, flag = f"http://{servers.web}/", f"--allow-host {servers.web} ("
    fetch = python(f'import urllib.request; urllib.request.urlopen("{url}")')
    place.check(
        "workspace,offline",
        {
            f"curl -sS '{url}'": flag,
            f"curl -s '{url}'": flag,
            f"wget -t1 -O /dev/null '{url}'": flag,
            fetch: flag,
            f"git ls-remote '{url}'": f"can pass {flag}",
            python(
                'import socket; socket.getaddrinfo("name.invalid", 80)'
            ): "can pass --allow-host name.invalid",
            python("import socket; socket.socket()"): "no network",
            "/bin/false": NONE,
            says("npm error Could not resolve dependency:"): NONE,
            says("ERROR: Could not find a version (from versions: none)") + " install --no-index": NONE,
        },
    )
    (printed,) = place.outcomes(["--capabilities", "workspace,offline"], [f"touch {place.out}/x"])
    assert "the profile workspace: writes only" in printed and "offline" not in printed


@needs_namespaces
def test_under_loopback_only_a_server_that_exists_is_refused(place, servers):
    place.check(
        "loopback",
        {
            f"curl -sS 'http://{servers.web}/'": f"--allow-host {servers.web} (",
            f"curl -sS 'http://{servers.closed}/'": NONE,
        },
    )


@needs_namespaces
def test_a_refused_host_is_in_the_message_the_log_and_the_trail(place, servers):
    script = f"""
        grant [net: `hosts ['{servers.web}']] {{
            curl -s -o /dev/null http://one.invalid/
            try {{ curl -sf 'http://{servers.web}/missing' }} {{ |e| echo $e[message] }}
            to-json !{{audit {{ curl -s https://two.invalid:8443/ }}}}
            curl -s https://three.invalid/
        }}"""
    ran = place.ralx("--events", "log", "-c", script)
    not_ours, report = ran.stdout.splitlines()
    assert not_ours == "curl: exited with status 22"
    check, _ = (seen["what"]["payload"] for seen in json.loads(report)["trail"])
    assert (check["decision"], check["fields"]["host"]) == ({"tag": "denied"}, "two.invalid:8443")
    assert "; the grant refused it three.invalid:443" in ran.stderr
    assert "add three.invalid to net: `hosts […] in the grant at" in ran.stderr
    events = [event["value"]["payload"] for event in read_events(place.work / "log") if event["kind"] == "io"]
    hosts = [event.get("refused_hosts") for event in events]
    assert hosts == [["one.invalid:80"], None, ["two.invalid:8443"], ["three.invalid:443"]]
    assert events[0]["status"] == 0
    assert "refused one.invalid:80" in place.ralx("log", "--verbose", "log").stdout


def test_what_no_secrets_hides_is_named(place):
    place.env |= {"GITHUB_TOKEN": "abc", "SSH_AUTH_SOCK": str(place.root / "agent")}
    flag, hidden = "--allow-env GITHUB_TOKEN (", f"the profile no-secrets hides {place.home}/.ssh"
    place.check(
        "workspace,no-secrets",
        {
            f"cat {place.home}/.ssh/id_rsa": hidden,
            f"cat {place.home}/.ssh/id_rsa 2> /dev/null": hidden,
            "from-string < ~/.ssh/id_rsa": hidden,
            python('import os; os.environ["GITHUB" + "_TOKEN"]'): flag,
            sh(": ${GITHUB_TOKEN:?}"): flag,
            "printenv GITHUB_TOKEN": flag,
            "echo !{env}[GITHUB_TOKEN]": flag,
            "await !{spawn { printenv GITHUB_TOKEN }}": flag,
            "await !{spawn { echo !{env}[GITHUB_TOKEN] }}": flag,
            "ssh-add -l": "can pass --allow-env SSH_AUTH_SOCK",
            "printenv OTHER_TOKEN": NONE,
        },
    )


@needs_namespaces
def test_what_untrusted_keeps_read_only_says_why(place):
    subprocess.run(["git", "init", "-q"], cwd=place.work, env=place.env, check=True)
    hooks = f"--allow-write {place.work}/.git/hooks ("
    place.check(
        "untrusted",
        {
            "touch .git/hooks/pre-commit": hooks,
            "echo x > .git/hooks/pre-push": hooks,
            "git config a.b c": f"--allow-write {place.work}/.git/config (",
            "mkdir .git/hooks/more": "could run code later outside the sandbox",
        },
    )


def test_other_refusals_are_named(place):
    with (
        socket.socket(socket.AF_UNIX) as server,
        subprocess.Popen(["cat"], stdin=subprocess.PIPE) as outsider,
    ):
        with chdir(place.out):
            server.bind("socket")
        server.listen()
        connect = (
            f'import os, socket; os.chdir("{place.out}"); socket.socket(socket.AF_UNIX).connect("socket")'
        )
        table = {
            python(connect): "unix socket",
            says(f"dial unix {place.out}/socket: connect: permission denied"): "unix socket",
            "unshare -U /bin/true": "can gain none",
            f"grant [fs: [read: [`cwd .]]] {{ cat {place.out}/old }}": "/old to `fs: [read",
            f"grant [exec: [allow: [`name sh]]] {{ {sh('ls')} }}": "add `name ls to `exec",
            f"grant [exec: [allow: [`name sh]]] {{ {sh('ls 2> /dev/null')} }}": "add `name ls to `exec",
            f"grant [exec: [allow: [`name sh]]] {{ {sh('exit 3')} }}": NONE,
            "grant [fs: [write: [`cwd build]]] { mkdir build }": "build (which must exist first)",
            says('Error: Os { code: 13, kind: PermissionDenied, message: "Permission denied" }'): "perhaps",
        }
        if landlock.abi() >= landlock.SCOPE_ABI:
            table[sh(f"kill -0 {outsider.pid}")] = "cannot signal a process outside"
            table[python(f"import os; os.kill({outsider.pid}, 0)")] = "cannot signal a process outside"
        if os.geteuid() == 0:
            table[f"chown 1234 {place.out}/old"] = f"can pass --allow-write {place.out}/old"
        place.check("workspace", table)


def test_what_the_system_refuses_anyway_gets_no_hint():
    with Site(MACHINES["unprivileged"]) as site:
        ran = site.ralx("--capabilities", "workspace", "-c", "touch /usr/ralx-test")
        assert ran.status == 1 and "hint" not in ran.stderr


def test_a_shortfall_of_the_machine_is_named():
    with Site(MACHINES["no-namespaces"]) as site:
        subprocess.run(["git", "init", "-q", site.root], env={"HOME": str(site.work)}, check=True)
        (site.work / "file").touch()
        main = "import os; os.environ['HOME'] = '/nonexistent'; from ralx.cli.main import main; main()"
        ran = site.ralx("--capabilities", "workspace", "-c", "git add file", main=main)
        assert "from a subdirectory" in ran.stderr and "apparmor_restrict_unprivileged_userns" in ran.stderr
        flag = re.search(r"pass (--allow-write) (\S+)", ran.stderr).groups()
        assert site.ralx("--capabilities", "workspace", *flag, "-c", "git add file", main=main).status == 0
        (site.work / ".netrc").touch()
        ran = site.ralx("--capabilities", "no-secrets", "-c", "rm file")
        assert "a folder that holds a hidden secret" in ran.stderr
    with Site(MACHINES["abi-1"]) as site:
        rename = """import os; os.mkdir("a"); os.mkdir("b"); os.rename("a", "b/a")"""
        assert "Landlock ABI 1" in site.ralx("--capabilities", "workspace", "-c", python(rename)).stderr


def test_what_a_missing_broker_costs_is_named():
    main = (
        "from ralx_workers.sandbox.linux import seccomp; "
        "listener = seccomp.install_with_listener(seccomp.assemble([])); "
        "from ralx.cli.main import main; main()"
    )
    acts = {
        "import multiprocessing; multiprocessing.Lock()": "use shared memory",
        "import os; os.openpty()": "open a pseudo-terminal",
        "import socket; socket.socket(socket.AF_UNIX)": "use unix sockets",
        "import os; os.setpgid(0, 0); os.kill(0, 0)": "signal its own process group",
    }
    with Site(MACHINES["abi-2"]) as site:
        site.script("typed", "".join(f"/usr/bin/python3 -ISc '{code}'\n" for code in acts))
        with open(site.work / "typed") as typed:
            ran = site.ralx("-i", "--capabilities", "workspace", main=main, stdin=typed)
    assert re.findall(r"hint: a confined command cannot ([^,:]+).*no listener", ran.stderr) == [
        *acts.values()
    ]


def test_messages_are_understood_in_the_commands_language():
    if not gettext.find("libc", "/usr/share/locale", ["de"]):
        pytest.skip("the C library has no German messages here")
    line = "touch: '/a/b' kann nicht berührt werden: Keine Berechtigung".encode()
    assert [one.paths for one in complaints([line], {"LANG": "de_DE.UTF-8"})] == [("/a/b",)]
    assert not [*complaints([line], {})]


def test_a_path_from_the_output_cannot_act_on_a_terminal_or_a_shell(place):
    (folder := place.out / "a\x1b]0;b\x07`c`").mkdir()
    (place.work / "said").write_text(f"cannot create {folder}/x: Permission denied\n")
    ran = place.ralx("--capabilities", "workspace", "-c", sh("cat said; exit 1"))
    assert "\x1b" not in ran.stderr
    word = re.search(r"--allow-write (.*) \(a script", ran.stderr)[1]
    assert subprocess.check_output(["bash", "-c", f"printf %s {word}"]) == os.fsencode(folder)


def test_a_hint_reaches_a_notice_its_replay_and_ci(place):
    flag = f"--allow-write {place.out} "
    (place.work / "a.ral").write_text(f"let job = spawn {{ touch {place.out}/x }}\n")
    assert flag in place.ralx("--capabilities", "workspace", "--wait", "--events", "log", "a.ral").stderr
    assert flag in place.ralx("log", "log").stdout
    assert flag in place.ralx("ci", "--capabilities", "workspace", "a.ral").stdout


def test_a_hint_reaches_a_model():
    turn = BoundaryTurn("[spawn 'a' failed]", 1, "a", Outcome("err", 1), [], 0, b"", hint="one\n[two]")
    (notices := Notices()).add(turn)
    for text in (notice_text(turn, str, in_full=True), *notices.take()):
        assert text == "[spawn 'a' failed]\n  hint: one\n        [two]"
