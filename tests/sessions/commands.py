"""The `ralx job` commands, on sessions in a folder of the test's own.

def test_it(jobs):                          # it sets XDG_STATE_HOME, and kills its servers at the end
    id = jobs.start("--label", "b", "true") # the working directory is `jobs.home`
    jobs.until_due()
    assert jobs("notices").stdout == "[spawn 'b' finished]\\n"
"""

import json
import os
import time
from contextlib import suppress
from pathlib import Path

from harness import ralx
from ralx_workers.wire.session_folder import SessionFolder
from sessions.connecting import kill

PATIENCE = 15.0


class Jobs:
    def __init__(self, home):
        self.home = home

    def __call__(self, *argv, **options):
        return ralx("job", *argv, **{"cwd": self.home, **options})

    def start(self, *argv, **options):
        ran = self("start", *argv, **options)
        assert ran.status == 0, ran.stderr
        return int(ran.stdout)

    def rows(self, *argv):
        """What `list --json` gives, by id."""
        return {row["id"]: row for row in json.loads(self("list", "--json", *argv).stdout)}

    def is_due(self, name="default"):
        status = SessionFolder.named(name).status
        return os.path.islink(status) and not os.path.exists(status)

    def until_due(self, name="default"):
        until(lambda: self.is_due(name))

    def server(self, name="default"):
        return server_of(SessionFolder.named(name))


def server_of(folder):
    """The pid of its live server, or None."""
    with suppress(FileNotFoundError, ProcessLookupError, ValueError):
        pid = int(Path(folder.path, "server.lock").read_text())
        if os.fsencode(folder.path) in Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0"):
            return pid
    return None


def kill_servers():
    """Those under the present XDG_STATE_HOME. Their jobs die with them."""
    for folder in SessionFolder.all():
        if pid := server_of(folder):
            kill(pid)


def until(condition):
    """For what gives no event to wait on, such as the status link."""
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.005)
    return found
