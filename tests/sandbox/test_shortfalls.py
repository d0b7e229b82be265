"""The table of what a machine cannot do."""

import pytest

from ralx_workers.sandbox.shortfalls import Machine, shortfalls
from sandbox import machines

EVERYWHERE = {"outside socket", "outside signal"}
NO_NAMESPACES = {"git", "beside a secret", "terminal by name", "shared folder"}


@pytest.mark.parametrize(
    ("machine", "topics"),
    [
        (Machine(9), set()),
        (Machine(1), {"rename", "truncate", "datagram"}),
        (Machine(9, no_namespaces="refused"), NO_NAMESPACES),
        (Machine(9, lacking=(("sockets", "refused"), ("metadata", "refused"))), {"unix server", "chown"}),
    ],
)
def test_a_machine_has_only_its_own_rows(machine, topics):
    assert {row.topic for row in shortfalls(machine)} == EVERYWHERE | topics


@pytest.mark.parametrize(
    ("profile", "code", "words"),
    [
        ("workspace", 'import os; os.truncate("file", 0)', "cannot truncate a file by its name"),
        ("workspace", "import socket as s; s.socket(1, s.SOCK_DGRAM)", "cannot use unix datagram sockets"),
        ("read-only", "import socket; socket.socket(1)", "any unix socket under a plain `fs` or `read-only`"),
        ("workspace", 'import os; os.mkdir("/dev/shm/ralx-test")', "cannot make folders or plain files"),
        ("workspace", "import os; open(os.ttyname(os.openpty()[1]))", "cannot open a pseudo-terminal by its"),
    ],
)
def test_a_failure_names_its_row(profile, code, words):
    with machines.Site(machines.MACHINES["abi-2"]) as site:
        site.script("file", "text")
        ran = site.ralx("--capabilities", profile, "-c", f"{machines.PYTHON} -I -S -c '{code}'")
        assert words in ran.stderr.partition("hint: ")[2], ran.stderr
