"""A session's files when the disk is full. Each story runs in a process with a small disk of its own."""

import os
import resource
import shutil
import subprocess
import sys
from contextlib import contextmanager, suppress
from itertools import count

import pytest

from ralx_workers.server.journal_file import JournalFile
from ralx_workers.server.log_files import LogFiles
from ralx_workers.server.status_link import StatusLink

ONE, TWO, LARGE = {("job", 1, 0): b"one"}, {("job", 2, 0): b"two"}, {("job", 1, 0): bytes(300_000)}


@contextmanager
def no_blocks():
    os.mkdir("filling")
    with open("filling/blocks", "wb", buffering=0) as file, suppress(OSError):
        while True:
            file.write(bytes(4096))
    yield "No space left on device"
    shutil.rmtree("filling")


@contextmanager
def no_blocks_or_inodes():
    with no_blocks() as cause:
        with suppress(OSError):
            for number in count():
                os.mkdir(f"filling/{number}")
        yield cause


@contextmanager
def no_file_size():
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
    yield "File too large"
    resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def opened(expected):
    journal = JournalFile("./journal.db")
    assert journal.load(dict) == expected and not journal.set_aside
    return journal


def fails(journal, changes, cause):
    with pytest.raises(OSError) as caught:
        journal.commit(changes)
    assert caught.value.strerror == cause


def journal_story(full):
    with full() as cause:
        fails(journal := opened({}), LARGE, cause)
    journal.commit(ONE)
    with full():
        opened(ONE).close()  # As after a kill: the row is in the WAL.
        fails(journal, TWO | LARGE, cause)
        opened(ONE).close()
        journal.close()
    with full():
        fails(journal := opened(ONE), LARGE, cause)
    journal.commit(TWO)
    journal.close()
    with full():
        fails(journal := opened(ONE | TWO), LARGE, cause)
        journal.close()
    opened(ONE | TWO).close()


def log_story(full):
    os.mkdir("logs")
    logs = LogFiles("logs")
    logs.append(1, b"a" * 65536)
    with full() as cause:
        for id in (1, 1, 1, 2):
            logs.append(id, b"b" * 5000)
            assert logs.trouble == cause
    logs.append(1, b"c")
    assert not logs.trouble
    logs.close()
    for reader in (logs, LogFiles("logs")):
        assert reader.read(1, 65535, 9) == (b"a", 65536)
        assert reader.read(1, 65536, 9) == (b"\n[output truncated: 15000 bytes lost]\n", 80536)
        assert reader.read(1, 80536, 9) == (b"c", 80537)
        assert reader.read(2, 0, 9) == (b"\n[output truncated: 5000 bytes lost]\n", 5000)


def status_story(full):
    (link := StatusLink("./status")).show(False)
    with full():
        for is_due in (True, False, True):
            link.show(is_due)
            assert os.path.islink("status") and os.path.exists("status") != is_due
        link.close(True)
    with full():  # The next server starts on a disk that is still full.
        (link := StatusLink("./status")).show(False)
        assert os.path.exists("status") or full is no_blocks_or_inodes
        link.close(False)
        assert not os.path.islink("status")


@pytest.mark.parametrize("full", ["no_blocks", "no_blocks_or_inodes", "no_file_size"])
def test_nothing_is_lost_unsaid_and_writing_resumes(tmp_path, full):
    mount = 'mount -t tmpfs -o size=1m,nr_inodes=64 none "$0" && cd "$0" && exec "$@"'
    way = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-c", mount, tmp_path]
    if full == "no_file_size":
        way = []
    elif subprocess.run([*way, "true"], capture_output=True).returncode:
        pytest.skip("this machine has no user namespaces")
    done = subprocess.run(
        [*way, sys.executable, __file__, full], cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")


if __name__ == "__main__":
    for story in (journal_story, log_story, status_story):
        story(globals()[sys.argv[1]])
