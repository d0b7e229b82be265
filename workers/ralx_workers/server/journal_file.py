"""A session's journal as a durable map in SQLite, which knows nothing of what its rows mean.

The server uses this, and holds the session's lock meanwhile. Loading only reads, so it needs no room on the
disk and cannot change a file that turns out to be corrupt. The first commit opens the file for writing.
"""

import errno
import os
import sqlite3
import stat
from collections.abc import Callable
from contextlib import closing, suppress
from itertools import count
from typing import TypeVar
from zlib import crc32

from ralx_workers.port import Refused
from ralx_workers.system import closing_fd
from ralx_workers.text import one_line, visible
from ralx_workers.wire.codec import Malformed
from ralx_workers.wire.journal_rows import LAST_ID, Changes, Key

T = TypeVar("T")

FORMAT = 1
_APPLICATION = int.from_bytes(b"ralj")
_TABLE = (
    "CREATE TABLE rows (kind TEXT NOT NULL, number INTEGER NOT NULL, part INTEGER NOT NULL, "
    "checksum INTEGER NOT NULL, value BLOB NOT NULL, PRIMARY KEY (kind, number, part))"
)
_SCHEMA = [("rows", _TABLE), ("sqlite_autoindex_rows_1", None)]
_CREATE = f"""
    PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA auto_vacuum = FULL;
    PRAGMA application_id = {_APPLICATION}; PRAGMA user_version = {FORMAT};
    {_TABLE};
    PRAGMA journal_mode = WAL;
"""
_FOR_WRITING = """
    PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = FAST;
    PRAGMA wal_autocheckpoint = 200; PRAGMA journal_size_limit = 1048576;
"""
_SUFFIXES = ("", "-wal", "-journal")
"""The files that SQLite would open. We never make the last."""
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR, sqlite3.SQLITE_INTERRUPT)
_LONGEST_PATH = 500
"""SQLite has 512 bytes for a path and its suffixes."""

_RESERVATION = "ids-up-to-"
"""With a number, the name of an empty file beside the journal. No higher id has been committed."""
_IDS_AHEAD = 1000


class JournalFile:
    def __init__(self, path: str) -> None:
        self.set_aside = ""
        """What to tell the user, if `load` found the journal corrupt."""
        self.corrupt_path = ""
        """Where it then put it."""
        self.id_floor = 0
        """If the journal has lost its last id, a number that no committed id exceeds."""
        self._folder = os.path.realpath(os.path.dirname(path))
        self._path = os.path.join(self._folder, os.path.basename(path))
        self._database: sqlite3.Connection | None = None
        self._is_new = False
        self._reserved = 0

    def load(self, check: Callable[[dict[Key, bytes]], T]) -> T:
        """`check` raises `Malformed` if the rows make no sense, and is then called again with none."""
        try:
            self._reserved = max(map(_reserved_by, os.listdir(self._folder)), default=0)
            try:
                rows = self._read()
                last_id = _id_in(rows.get(LAST_ID))
                loaded = check(rows)
            except Malformed as error:
                self._put_aside(str(error))
                last_id, loaded = 0, check({})
        except OSError as error:
            raise Refused(f"cannot read the journal {visible(self._path)}: {error.strerror}") from None
        if last_id < self._reserved - _IDS_AHEAD:
            self.id_floor = self._reserved
        return loaded

    def commit(self, changes: Changes) -> None:
        """All of the changes are on the disk when this returns, and none if it raises `OSError`."""
        try:
            self._reserve(_id_in(changes.get(LAST_ID)))
            database = self._database or self._open_for_writing()
            with database:
                database.execute("BEGIN")
                for key, value in changes.items():
                    if value is None:
                        database.execute("DELETE FROM rows WHERE (kind, number, part) = (?, ?, ?)", key)
                    else:
                        row = *key, _checksum(key, value), value
                        database.execute("REPLACE INTO rows VALUES (?, ?, ?, ?, ?)", row)
        except (sqlite3.Error, Malformed, Refused, OverflowError, UnicodeError) as error:
            cause = self._cause(error)
            if self._database:
                with suppress(sqlite3.Error):  # This gives back the room that the attempt took.
                    self._database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
            raise cause from None

    def close(self) -> None:
        if self._database:
            self._database.close()
            self._database = None

    def _read(self) -> dict[Key, bytes]:
        sizes = self._sizes()
        self._is_new = not sizes
        if self._is_new:
            return {}
        # Either way SQLite makes no file, and cannot move the WAL into the database when it closes.
        options = "mode=ro&vfs=unix-none" if sizes.get("-wal") else "immutable=1"
        try:
            with closing(_connect(self._path, options)) as database:
                self._check_format(database, sum(sizes.values()))
                if database.execute("PRAGMA integrity_check(1)").fetchall() != [("ok",)]:
                    raise Malformed("it fails SQLite's integrity check")
                rows = {}
                for kind, number, part, checksum, value in database.execute("SELECT * FROM rows"):
                    key = kind, number, part
                    is_typed = [*map(type, (*key, value))] == [str, int, int, bytes]
                    if not is_typed or checksum != _checksum(key, value):
                        raise Malformed("a row has the wrong checksum")
                    rows[key] = value
                return rows
        except (sqlite3.Error, UnicodeError) as error:
            if _code(error) in _DAMAGE:
                raise Malformed(str(error)) from None
            raise OSError(errno.EIO, str(error)) from None

    def _sizes(self) -> dict[str, int]:
        """Of the files that exist, by suffix. SQLite would follow a link, or wait on a FIFO."""
        sizes = {}
        for suffix in _SUFFIXES:
            with suppress(FileNotFoundError):
                found = os.lstat(self._path + suffix)
                if not stat.S_ISREG(found.st_mode) or suffix == "-journal":
                    raise Malformed(f"ralx did not make {os.path.basename(self._path)}{suffix}")
                sizes[suffix] = found.st_size
        for suffix in sizes:
            fd = os.open(self._path + suffix, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            with open(fd, "rb", buffering=0) as file:
                # With another version here, SQLite would read the file but never write it.
                if not suffix and file.read(20)[18:] not in (b"\1\1", b"\2\2"):
                    raise Malformed("it is not a database")
        if sizes and "" not in sizes:
            raise Malformed("only its WAL is left")
        return sizes

    def _check_format(self, database: sqlite3.Connection, size: int) -> None:
        # Forged pages can lead to each other many times over. No honest statement takes this many steps.
        database.set_progress_handler(lambda: True, min(10_000 + 10 * size, 2**31 - 1))
        [(application,)] = database.execute("PRAGMA application_id")
        [(version,)] = database.execute("PRAGMA user_version")
        if application == _APPLICATION and version > FORMAT:
            raise Refused(
                f"the journal {visible(self._path)} is in format {version}, and this ralx reads only up to "
                f"{FORMAT}: upgrade ralx, or use another session"
            )
        schema = database.execute("SELECT name, sql FROM sqlite_master LIMIT 3").fetchall()
        if (application, version, schema) != (_APPLICATION, FORMAT, _SCHEMA):
            raise Malformed("it does not have a journal's schema")

    def _put_aside(self, why: str) -> None:
        names = (f"{self._path}.corrupt-{number}" for number in count(1))
        aside = next(name for name in names if not any(os.path.lexists(name + end) for end in _SUFFIXES))
        for suffix in _SUFFIXES:  # The database goes first, since without its WAL it might pass for whole.
            with suppress(FileNotFoundError):
                os.rename(self._path + suffix, aside + suffix)
        self._is_new, self.corrupt_path = True, aside
        self.set_aside = (
            f"the journal was corrupt ({one_line(why, 100)}), so it was set aside as {visible(aside)} "
            "and the session starts without its earlier jobs; move or remove that file to end this warning"
        )

    def _open_for_writing(self) -> sqlite3.Connection:
        if self._is_new:
            self._create()
        size = sum(self._sizes().values())
        database = _connect(self._path, "mode=rw")
        try:
            self._check_format(database, size)
            database.set_progress_handler(None, 0)
            database.executescript(_FOR_WRITING)
        except BaseException:
            database.close()
            raise
        self._database = database
        return database

    def _create(self) -> None:
        """The file gets its name only once it is whole, so an empty journal is a corrupt one."""
        new = self._path + ".new"
        with closing_fd(_fresh(new)) as fd:
            with closing(_connect(new, "mode=rw")) as database:
                database.executescript(_CREATE)
            os.fsync(fd)
            os.rename(new, self._path)
        self._sync_folder()
        self._is_new = False

    def _reserve(self, last_id: int) -> None:
        if last_id > self._reserved:
            prefix, reserved = os.path.join(self._folder, _RESERVATION), last_id + _IDS_AHEAD
            try:
                os.rename(f"{prefix}{self._reserved}", f"{prefix}{reserved}")
            except FileNotFoundError:
                os.close(_fresh(f"{prefix}{reserved}"))
            self._sync_folder()
            self._reserved = reserved

    def _sync_folder(self) -> None:
        with closing_fd(os.open(self._folder, os.O_RDONLY | os.O_DIRECTORY)) as fd:
            os.fsync(fd)

    def _cause(self, error: Exception) -> OSError:
        """Python does not pass on SQLite's errno, so we find it by writing much as SQLite did."""
        if _code(error) == sqlite3.SQLITE_FULL:
            return OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        if _code(error) in (sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY):
            new = self._path + ".new"
            end = max(
                (os.lstat(p).st_size for p in (self._path + "-wal", new) if os.path.lexists(p)), default=0
            )
            try:
                with open(_fresh(new), "wb", buffering=0) as file:
                    os.unlink(new)
                    os.pwrite(file.fileno(), b"\0", end)
            except OSError as cause:
                return cause
        return OSError(errno.EIO, one_line(str(error), 300))


def _connect(path: str, options: str) -> sqlite3.Connection:
    name = os.fsencode(path)
    if len(name) > _LONGEST_PATH:
        raise OSError(errno.ENAMETOOLONG, f"SQLite takes a path of at most {_LONGEST_PATH} bytes")
    address = f"file:%{name.hex('%')}?{options}"
    database = sqlite3.connect(address, timeout=1, isolation_level=None, check_same_thread=False, uri=True)
    # With an exclusive lock the WAL's index is in memory, and needs no file.
    database.executescript(
        "PRAGMA locking_mode = EXCLUSIVE; PRAGMA trusted_schema = OFF; PRAGMA cell_size_check = ON"
    )
    return database


def _fresh(path: str) -> int:
    with suppress(FileNotFoundError):
        os.unlink(path)
    return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)


def _code(error: Exception) -> int:
    """SQLite's primary code. An error with none means that some stored text is damaged."""
    return getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF


def _checksum(key: Key, value: bytes) -> int:
    return crc32(value, crc32(b"%b %d %d " % (key[0].encode(), key[1], key[2])))


def _id_in(digits: bytes | None) -> int:
    return int(digits) if digits and digits.isdigit() and len(digits) < 19 else 0


def _reserved_by(name: str) -> int:
    return _id_in(os.fsencode(name.removeprefix(_RESERVATION))) if name.startswith(_RESERVATION) else 0
