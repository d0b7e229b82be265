"""The journal's file: what is committed stays, and what is damaged is set aside whole."""

import os
import random
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from ralx_workers import Refused
from ralx_workers.server.journal_file import JournalFile
from ralx_workers.wire.codec import Malformed

LAST_ID = ("last id", 0, 0)
ROWS = {LAST_ID: b"7", ("job", 7, 0): b"needle", ("job", 7, 1): b"", ("value", 7, 0): bytes(20_000)}


@pytest.fixture
def path(tmp_path):
    (folder := tmp_path / "a ?#%41\udcff").mkdir()
    return folder / "journal.db"


def visit(path, *commits, check=dict):
    with closing(JournalFile(str(path))) as journal:
        rows = journal.load(check)
        for changes in commits:
            journal.commit(changes)
    return journal, rows


def sql(path, script):
    with closing(sqlite3.connect(path)) as database:
        database.executescript(script)


def killed_after(path, script):
    """This leaves the change in the WAL."""
    program = (
        "import os, sqlite3, sys; (d := sqlite3.connect(sys.argv[1])).executescript(sys.argv[2]); os._exit(0)"
    )
    subprocess.run(
        [sys.executable, "-c", program, path, f"PRAGMA locking_mode = EXCLUSIVE; {script}"], check=True
    )


def contents(path):
    return {file.name: file.read_bytes() for file in path.parent.iterdir()}


def test_rows_are_written_replaced_and_deleted_from_another_thread(path):
    with closing(JournalFile(str(path))) as journal, ThreadPoolExecutor(1) as thread:
        assert journal.load(dict) == {}
        thread.submit(journal.commit, ROWS).result()
        thread.submit(
            journal.commit, {("job", 7, 0): b"new", ("value", 7, 0): None, ("no", 1, 1): None}
        ).result()
        assert {file.stat().st_mode & 0o777 for file in path.parent.iterdir()} == {0o600}
    journal, rows = visit(path)
    assert rows == {LAST_ID: b"7", ("job", 7, 0): b"new", ("job", 7, 1): b""}
    assert (journal.set_aside, journal.id_floor) == ("", 0)


def test_deleted_rows_give_their_room_back(path):
    with closing(JournalFile(str(path))) as journal:
        journal.load(dict)
        journal.commit({("value", 1, 0): bytes(17 << 20)})
        journal.commit({("value", 1, 0): None})
        for number in range(100):
            journal.commit({("job", number, 0): b"x", ("job", number - 1, 0): None})
        assert sum(file.stat().st_size for file in path.parent.iterdir()) < 2 << 20


DAMAGE = {
    "text": lambda path: path.write_text("not a database\n" * 99),
    "empty": lambda path: path.write_bytes(b""),
    "truncated": lambda path: os.truncate(path, path.stat().st_size // 2),
    "changed value": lambda path: path.write_bytes(path.read_bytes().replace(b"needle", b"noodle")),
    "changed index": lambda path: path.write_bytes(b"jab".join(path.read_bytes().rsplit(b"job", 1))),
    "unwritable version": lambda path: path.write_bytes(path.read_bytes().replace(b"\2\2", b"\3\2", 1)),
    "changed key": lambda path: sql(path, "UPDATE rows SET number = 8 WHERE part = 1"),
    "wrong type": lambda path: sql(path, "UPDATE rows SET value = CAST(x'ff' AS TEXT)"),
    "another program's": lambda path: sql(path, "PRAGMA application_id = 5; PRAGMA user_version = 9"),
    "trigger": lambda path: sql(path, "CREATE TRIGGER t AFTER INSERT ON rows BEGIN DELETE FROM rows; END"),
    "endless view": lambda path: sql(
        path,
        "DROP TABLE rows; CREATE VIEW rows AS WITH r AS (SELECT 1 UNION ALL SELECT 1 FROM r) SELECT * FROM r",
    ),
    "in the WAL": lambda path: killed_after(path, "UPDATE rows SET checksum = 1"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_corrupt_journal_is_set_aside_unchanged_each_time(path, damage):
    kept = {}
    for number in (1, 2):
        visit(path, ROWS)
        DAMAGE[damage](path)
        aside = f"journal.db.corrupt-{number}"
        kept |= {
            aside + end: data
            for end in ("", "-wal")
            if (data := contents(path).get(path.name + end)) is not None
        }
        journal, rows = visit(path, {("job", 9, 0): b"x"})
        assert rows == {} and aside in journal.set_aside and journal.id_floor >= 7
        assert kept.items() <= contents(path).items()
        assert visit(path)[1] == {("job", 9, 0): b"x"}


def test_rows_that_make_no_sense_are_set_aside_and_their_ids_stay_used(path):
    def check(rows):
        if rows:
            raise Malformed("no such\x1b job")
        return "empty"

    visit(path, ROWS, {LAST_ID: b"5000"}, {LAST_ID: b"5001"})
    journal, loaded = visit(path, check=check)
    assert loaded == "empty" and "no such\\x1b job" in journal.set_aside
    journal, _ = visit(path)  # The server that set it aside committed nothing.
    assert journal.id_floor >= 5001 and not journal.set_aside
    visit(path, {LAST_ID: b"%d" % (journal.id_floor + 1)})
    assert visit(path)[0].id_floor == 0


def test_random_damage_gives_the_true_rows_or_none(path):
    visit(path, rows := {("job", number, 0): b"%d" % number * 40 for number in range(80)})
    whole, chance = path.read_bytes(), random.Random(1)
    outcomes = set()
    for _ in range(300):
        data = bytearray(whole)
        data[chance.randrange(0, len(data), 4096) + chance.randrange(chance.choice([12, 200, 4096]))] ^= 0x81
        path.write_bytes(data)
        try:
            journal, found = visit(path)
        except Refused as error:
            assert "is in format" in str(error)
        else:
            assert found == ({} if journal.set_aside else rows)
            outcomes.add(bool(found))
    assert outcomes == {False, True}


@pytest.mark.parametrize("change", [sql, killed_after])
def test_a_later_format_is_refused_and_untouched(path, change):
    visit(path, ROWS)
    change(path, "PRAGMA user_version = 2; CREATE TABLE more (x)")
    before = contents(path)
    with pytest.raises(Refused, match="is in format 2, and this ralx reads only up to 1"):
        visit(path)
    assert contents(path) == before


def test_a_journal_that_cannot_be_opened_is_refused_and_stays(path):
    visit(path, ROWS)
    path.chmod(0)
    program = "import sys, ralx_workers.server.journal_file as j; j.JournalFile(sys.argv[1]).load(dict)"
    powerless = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.getuid() == 0 else []
    done = subprocess.run([*powerless, sys.executable, "-c", program, path], capture_output=True, text=True)
    assert "Refused: cannot read the journal" in done.stderr and done.stderr.endswith("Permission denied\n")
    path.chmod(0o600)
    assert visit(path)[1] == ROWS


@pytest.mark.parametrize("suffix", ["", "-wal", "-journal", "-shm", ".new"])
@pytest.mark.parametrize("is_link", [False, True])
def test_a_link_or_a_fifo_in_the_place_of_a_file_is_not_used(path, tmp_path, suffix, is_link):
    visit(other := tmp_path / "other.db", ROWS)
    before = other.read_bytes()
    os.symlink(other, f"{path}{suffix}") if is_link else os.mkfifo(f"{path}{suffix}")
    assert visit(path, {LAST_ID: b"1"})[1] == {}
    assert visit(path)[1] == {LAST_ID: b"1"} and other.read_bytes() == before


def test_a_journal_that_is_changed_after_loading_is_not_written(path):
    visit(path, ROWS)
    with closing(JournalFile(str(path))) as journal:
        journal.load(dict)
        DAMAGE["trigger"](path)
        with pytest.raises(OSError, match="schema"):
            journal.commit(ROWS)


def test_a_kill_in_a_commit_leaves_all_of_it_or_none(path):
    program = """if True:
        import itertools, os, signal, sys
        from ralx_workers.server.journal_file import JournalFile
        import threading
        journal = JournalFile(sys.argv[1])
        first = journal.load(lambda rows: int(rows.get(("last id", 0, 0), 0))) + 1
        threading.Timer(float(sys.argv[2]), os.kill, (os.getpid(), signal.SIGKILL)).start()
        for n in itertools.count(first):
            rows = {("value", n, part): b"%d" % n * 9000 for part in range(5)}
            gone = {("value", n - 1, part): None for part in range(5)}
            journal.commit(rows | gone | {("last id", 0, 0): b"%d" % n})
            print(n, flush=True)
    """
    last = 0
    for delay in (0, 0.001, 0.002, 0.004, 0.01, 0.02, 0.04, 0.08):
        done = subprocess.run([sys.executable, "-c", program, path, str(delay)], capture_output=True)
        assert done.returncode == -9, done.stderr
        told = max(map(int, done.stdout.split()), default=last)
        journal, rows = visit(path)
        last = int(rows.pop(LAST_ID, 0))
        assert last in (told, told + 1) and not journal.set_aside
        assert rows == {("value", last, part): b"%d" % last * 9000 for part in range(5) if last}
