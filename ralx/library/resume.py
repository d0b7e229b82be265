"""The file in which a `par` records each item that has succeeded, so that a later run does only the rest.

It is an SQLite database, in WAL mode and locked for as long as the `par` runs. A commit is one `write`, so
it survives a kill at once; after a power cut the latest may be missing, but the file is whole.
"""

import io
import marshal
import os
import sqlite3
import stat
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256
from types import CodeType
from urllib.parse import quote_from_bytes

from ralx.checker.schemes import Site
from ralx.runtime import files, paths
from ralx.runtime.context import Context
from ralx.runtime.errors import Failure, here
from ralx.runtime.pickler import ValuePickler
from ralx.runtime.spawning import is_same_run, item_label, to_data
from ralx.runtime.values import HandleValue, List, Value, Variant, from_data
from ralx.runtime.values.type_check import check_value
from ralx_workers import Data, Refused
from ralx_workers.wire.codec import Malformed, decode, encode

FORMAT = 1
_APPLICATION = int.from_bytes(b"ralr")
_SCHEMA = f"""
    BEGIN;
    PRAGMA application_id = {_APPLICATION};
    PRAGMA user_version = {FORMAT};
    CREATE TABLE results (
        item BLOB NOT NULL, occurrence INTEGER NOT NULL, label TEXT NOT NULL, result BLOB NOT NULL,
        PRIMARY KEY (item, occurrence)
    );
    CREATE TABLE last_use (run TEXT NOT NULL, unfinished BLOB);
    INSERT INTO last_use VALUES ('', NULL);
    COMMIT;
"""
"""`item` is the SHA-256 of the item in the executor's codec, with sorted keys. `result` is in that codec."""
_START_AFRESH = "remove the file to start afresh, or name another"


class ResumeFile:
    def __init__(self, cx: Context, who: str, path: str, items: List) -> None:
        self._cx, self._who, self._path, self._items = cx, who, path, items
        self._database: sqlite3.Connection | None = None
        self._keys: list[tuple[bytes, int]] = []
        seen: Counter[bytes] = Counter()
        for item in items:
            digest = sha256(self._encoded(item, "item", item)).digest()
            self._keys.append((digest, seen[digest]))
            seen[digest] += 1

    def open(self, block: Value) -> list[tuple[int, Value]]:
        """Take the file for this `par`. Returns the results that it has, each with its item's place."""
        found = []
        with self._explained("open"):
            database = self._connect()
            self._prepare(database)
            self._take(database, _identity(self._cx, block))
            for at, key in enumerate(self._keys):
                self._cx.scope.check()
                query = "SELECT result FROM results WHERE item = ? AND occurrence = ?"
                found += [(at, from_data(decode(result)[0])) for (result,) in database.execute(query, key)]
        return found

    def admit(self, site: Site, at: int, result: Value) -> None:
        """Hold a stored result to the type that the script uses the block's results at."""
        try:
            who = f"{self._who}: the result that {self._path} has for item '{item_label(self._items[at])}'"
            check_value(site, result, self._cx.scope, who)
        except Failure as failure:
            failure.hint = f"an earlier form of the block gave it: {_START_AFRESH}"
            raise

    def record(self, at: int, result: Value) -> None:
        assert self._database is not None
        item = self._items[at]
        row = *self._keys[at], item_label(item), self._encoded(result, "the result of item", item)
        with self._explained("record an item in"):
            self._database.execute("INSERT OR REPLACE INTO results VALUES (?, ?, ?, ?)", row)

    def finish(self) -> None:
        """Every item has succeeded, so no `par` of this run has a reason to come back."""
        assert self._database is not None
        with self._explained("write"):
            self._database.execute("UPDATE last_use SET unfinished = NULL")

    def close(self) -> None:
        if self._database is not None:
            self._database.close()

    def _connect(self) -> sqlite3.Connection:
        real = os.path.realpath(paths.resolve(self._cx, self._path))
        with files.writable(self._cx, real) as held:
            for beside in ("-journal", "-wal"):
                with files.writable(self._cx, real + beside):
                    pass
            # Opening a file that exists and closing it would drop the lock of another `par` in this process.
            with suppress(FileExistsError):
                os.close(os.open(held, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666))
            with files.readable(self._cx, real):
                found = os.lstat(held)
        if not stat.S_ISREG(found.st_mode):
            raise Failure(f"{self._who}: cannot resume from {self._path}: it is not a regular file")
        if found.st_size == 1:  # SQLite would take it for an empty file, and overwrite it.
            raise self._not_ours()
        address = f"file:{quote_from_bytes(os.fsencode(real))}?mode=rw"
        self._database = database = sqlite3.connect(address, timeout=0, isolation_level=None, uri=True)
        database.text_factory = os.fsdecode
        database.execute("PRAGMA locking_mode = EXCLUSIVE")
        # SQLite opens by name, and a command may have swapped a link since the grant was asked.
        if self._cx.grant and database.execute("PRAGMA database_list").fetchone()[2] != real:
            raise Failure(f"{self._who}: {self._path} was replaced while it was being opened")
        return database

    def _prepare(self, database: sqlite3.Connection) -> None:
        """Nothing is written to a file that is not ours."""
        application, version, tables = database.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        is_new = not (application or version or tables)
        if not is_new and application != _APPLICATION:
            raise self._not_ours()
        if version > FORMAT:
            message = f"{self._path} is in format {version}, and this ralx reads only up to {FORMAT}"
            raise Failure(f"{self._who}: {message}", hint="upgrade ralx, or name another file")
        database.execute("PRAGMA synchronous = NORMAL")
        database.execute("PRAGMA journal_mode = WAL")
        if is_new:
            database.executescript(_SCHEMA)

    def _take(self, database: sqlite3.Connection, identity: bytes | None) -> None:
        """A second `par` would take the first one's results for its own. But a `par` may be tried again."""
        for run, unfinished in database.execute("SELECT run, unfinished FROM last_use").fetchall():
            if is_same_run(run, self._cx.run) and (identity is None or unfinished != identity):
                message = f"{self._who}: another `par` in this script has used {self._path} already"
                raise Failure(message, hint="give each `par` a resume file of its own")
        database.execute("UPDATE last_use SET run = ?, unfinished = ?", (self._cx.run, identity))

    def _encoded(self, value: Value, what: str, item: Value) -> bytes:
        try:
            return encode(_sorted(to_data(value, "", self._cx.scope)))
        except (Failure, Refused) as error:
            why = (
                str(error) if isinstance(error, Refused) else "it holds a block or a handle, and is not data"
            )
            raise Failure(f"{self._who}: `resume` cannot record {what} '{item_label(item)}': {why}") from None

    def _not_ours(self) -> Failure:
        return Failure(f"{self._who}: {self._path} is not a resume file", hint="name a file that is new")

    @contextmanager
    def _explained(self, verb: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise Failure(f"{self._who}: cannot {verb} {self._path}: {error.strerror}") from None
        except (sqlite3.Error, Malformed, TypeError) as error:
            # The low byte is the primary code. An error with none means that a stored value is damaged.
            code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
            if code == sqlite3.SQLITE_NOTADB:
                raise self._not_ours() from None
            if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
                message = f"{self._path} is in use by another `par`"
                hint = "wait for that one to end, or give each a resume file of its own"
            elif code == sqlite3.SQLITE_CORRUPT:
                message, hint = f"{self._path} is damaged: {error}", _START_AFRESH
            else:
                message = f"cannot {verb} {self._path}: {error}"
                hint = "what it has recorded is safe: mend that, and run the script again"
            raise Failure(f"{self._who}: {message}", hint=hint) from None


class _IdentityPickler(ValuePickler):
    def reducer_override(self, value: Value) -> Value:
        if type(value) is HandleValue:
            return int, (value.worker.id,)
        if type(value) is CodeType:  # From version 3 on, the bytes depend on reference counts.
            return bytes, (marshal.dumps(value, 2),)
        return super().reducer_override(value)


def _identity(cx: Context, block: Value) -> bytes | None:
    """The same for two calls only if they are at one place and would do the same to an item."""
    try:
        _IdentityPickler(file := io.BytesIO()).dump((here(), block, cx.cwd, dict(cx.env)))
    except Exception:  # It could not go to a worker either.
        return None
    return sha256(file.getbuffer()).digest()


def _sorted(data: Data) -> Data:
    if isinstance(data, dict):
        return {key: _sorted(data[key]) for key in sorted(data)}
    if isinstance(data, Variant):
        return Variant(data.tag, _sorted(data.payload))
    return [_sorted(item) for item in data] if isinstance(data, list) else data
