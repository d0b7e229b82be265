"""The output of a session's jobs, in files of bounded size. The server's collector uses this.

A log is a few pieces. The file `ID.OFFSET` has the job's output from that offset on, and what no piece has
was not kept. An empty piece marks the end of a log whose last bytes were not kept. So names and sizes say
everything, and a kill at any moment leaves a log that can be read.
"""

import os
import re
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, suppress

from ralx_workers.system import closing_fd

_NAME = r"(0|[1-9][0-9]{0,17})\.(0|[1-9][0-9]{0,17})(\.removed)?"
_REMOVED = ".removed"
"""Ends the name of the empty file that stands for a log which made room for others."""
_PIECES = 8
_PLAIN = os.O_NOFOLLOW | os.O_NONBLOCK
"""A link or a FIFO may have been put in the place of a file."""


class _Log:
    def __init__(self, id: int) -> None:
        self.id = id
        self.pieces: dict[int, int] = {}
        """The size of each piece by its offset, in order."""
        self.end = self.kept = 0
        self.removed_at = 0
        """Where the log ended when it was removed, if it was."""


class LogFiles:
    def __init__(self, folder: str, per_job: int = 16 << 20, in_all: int = 256 << 20) -> None:
        self.trouble = ""
        """Why the latest output could not be written, if it could not."""
        self._folder, self._per_job, self._in_all = folder, min(per_job, in_all), in_all
        self._piece_size = max(self._per_job // _PIECES, 1)
        self._logs: dict[int, _Log] = {}
        self._ended: dict[int, _Log] = {}
        """Those that can be removed, in the order that their jobs ended."""
        self._kept = 0
        self._is_scanned = False

    def append(self, id: int, data: bytes) -> None:
        if not data:
            return
        log = self._find(id) or self._logs.setdefault(id, _Log(id))
        end, rest = log.end + len(data), memoryview(data)
        try:
            while rest:
                start = next(reversed(log.pieces), log.end)
                if start + log.pieces.get(start, 0) != log.end or log.end - start >= self._piece_size:
                    start = log.end
                part = rest[: start + self._piece_size - log.end]
                if not self._make_room(log, len(part)):
                    rest = rest[self._write(log, start, part) :]
            self.trouble = ""
        except OSError as error:
            self.trouble = error.strerror or str(error)
            log.end = end
            self._mark_end(log)

    def end(self, id: int) -> None:
        if (log := self._find(id)) and log.pieces:
            self._ended[id] = self._ended.pop(id, log)
            with suppress(OSError):  # The next server learns the order from this.
                now = time.time_ns()
                os.utime(self._path(id, max(log.pieces)), ns=(now, now), follow_symlinks=False)

    def read(self, id: int, offset: int, most: int) -> tuple[bytes, int]:
        """Some output from `offset` on, or a line that says what is missing there, and the next offset."""
        log = self._find(id)
        if log is None or offset >= log.end:
            return b"", offset
        if offset < log.removed_at:
            marker = b"[output removed to make room for later logs: %d bytes lost]\n"
            return marker % (log.removed_at - offset), log.removed_at
        ahead = (
            (start, start + size) for start, size in log.pieces.items() if size and start + size > offset
        )
        start, end = next(ahead, (log.end, log.end))
        if start > offset:
            return b"\n[output truncated: %d bytes lost]\n" % (start - offset), start
        try:
            with self._opened(id, start, os.O_RDONLY) as fd:
                if data := os.pread(fd, min(max(most, 1), end - offset), offset - start):
                    return data, offset + len(data)
            why = "its file was cut short"
        except OSError as error:
            why = error.strerror or str(error)
        return f"\n[{end - offset} bytes of output cannot be read: {why}]\n".encode(), end

    def size(self, id: int) -> int:
        return log.end if (log := self._find(id)) else 0

    def forget(self, id: int) -> None:
        if log := self._find(id):
            self._delete(log, log.removed_at)
            del self._logs[id]

    def keep_only(self, ids: Iterable[int]) -> None:
        wanted = set(ids)
        for id in self._logs.keys() - wanted:
            self.forget(id)
        with suppress(OSError):
            for name in self._names():
                if int(name[1]) not in wanted:
                    with suppress(OSError):
                        os.unlink(f"{self._folder}/{name[0]}")

    def close(self) -> None:
        """No file stays open. But there may now be room to record what a full disk lost."""
        for log in self._logs.values():
            self._mark_end(log)

    def _find(self, id: int) -> _Log | None:
        if not self._is_scanned:
            with suppress(OSError):
                self._scan()
        return self._logs.get(id)

    def _names(self) -> Iterator[re.Match[str]]:
        return filter(None, map(re.compile(_NAME).fullmatch, os.listdir(self._folder)))

    def _scan(self) -> None:
        """Take in the logs of earlier servers, whose jobs have all ended."""
        found: dict[int, _Log] = {}
        times: dict[int, int] = {}
        for id, start, name in sorted((int(name[1]), int(name[2]), name[0]) for name in self._names()):
            if id in self._logs:
                continue
            log = found.get(id) or found.setdefault(id, _Log(id))
            log.end = max(log.end, start)
            if name.endswith(_REMOVED):
                log.removed_at = start
                continue
            with suppress(FileNotFoundError):
                status = os.lstat(f"{self._folder}/{name}")
                size = status.st_size if stat.S_ISREG(status.st_mode) else 0
                self._resize(log, start, size)
                log.end = max(log.end, start + size)
                times[id] = status.st_mtime_ns
        self._logs |= found
        self._ended = {id: found[id] for id in sorted(times, key=times.__getitem__)} | self._ended
        self._is_scanned = True

    def _make_room(self, log: _Log, size: int) -> bool:
        """Take one step, if `size` more bytes would pass a bound. Returns whether it did."""
        if log.kept + size > self._per_job:
            self._shorten(log)
        elif self._kept + size <= self._in_all:
            return False
        elif self._ended:
            self._remove(next(iter(self._ended.values())))
        else:
            self._shorten(max(self._logs.values(), key=lambda log: log.kept))
        return True

    def _shorten(self, log: _Log) -> None:
        """Drop the oldest piece after the first, or else keep a quarter at each end."""
        first, *later = (start for start, size in log.pieces.items() if size)
        quarter = log.kept // 4
        if len(later) > 1 and log.pieces[first] <= 2 * quarter and log.pieces[later[0]] <= quarter:
            self._drop(log, later[0])
            return
        for start in later[:-2]:
            self._drop(log, start)
        tail, end = b"", log.end
        for start in [first, *later[-2:]]:
            size = log.pieces[start]
            head = min(size, quarter) if start == first else 0
            with suppress(OSError), self._opened(log.id, start, os.O_RDWR) as fd:
                skipped = max(head, size - quarter)
                data = os.pread(fd, size - skipped, skipped)
                tail = tail + data if start + skipped == end else data
                end = start + skipped + len(data)
                os.ftruncate(fd, head)
                self._resize(log, start, head)
            if not head or log.pieces[start] != head:
                self._drop(log, start)
        if tail := tail[len(tail) - min(quarter, len(tail)) :]:
            with suppress(OSError):
                self._write(log, end - len(tail), tail)
            log.pieces = dict(sorted(log.pieces.items()))
        self._mark_end(log)

    def _remove(self, log: _Log) -> None:
        path = self._path(log.id, log.end) + _REMOVED
        with suppress(OSError):  # The last piece takes the new name, which needs no room on the disk.
            os.rename(self._path(log.id, max(log.pieces, default=log.end)), path)
            os.close(os.open(path, os.O_WRONLY | os.O_TRUNC | _PLAIN))
        self._delete(log, log.removed_at if log.removed_at < log.end else 0)
        log.removed_at = log.end

    def _delete(self, log: _Log, removed_at: int) -> None:
        """Delete the pieces, and the file that says the log was removed at that offset."""
        self._ended.pop(log.id, None)
        for start in list(log.pieces):
            self._drop(log, start)
        if removed_at:
            with suppress(OSError):
                os.unlink(self._path(log.id, removed_at) + _REMOVED)

    def _mark_end(self, log: _Log) -> None:
        """See that the last piece ends where the log does."""
        last, size = next(reversed(log.pieces.items()), (log.removed_at, None))
        if last + (size or 0) == log.end:
            return
        with suppress(OSError):
            if size == 0:
                os.rename(self._path(log.id, last), self._path(log.id, log.end))
                log.pieces[log.end] = log.pieces.pop(last)
            else:
                self._write(log, log.end, b"")

    def _write(self, log: _Log, start: int, data: bytes | memoryview) -> int:
        """Add to the piece at `start`. Returns how many bytes fitted."""
        creation = 0 if start in log.pieces else os.O_CREAT | os.O_EXCL
        with self._opened(log.id, start, os.O_WRONLY | creation) as fd:
            size = log.pieces.setdefault(start, 0)
            written = os.pwrite(fd, data, size)
        self._resize(log, start, size + written)
        log.end = max(log.end, start + size + written)
        return written

    def _drop(self, log: _Log, start: int) -> None:
        with suppress(OSError):
            os.unlink(self._path(log.id, start))
        self._resize(log, start, 0)
        del log.pieces[start]

    def _resize(self, log: _Log, start: int, size: int) -> None:
        growth = size - log.pieces.get(start, 0)
        log.pieces[start] = size
        log.kept += growth
        self._kept += growth

    def _opened(self, id: int, start: int, flags: int) -> AbstractContextManager[int]:
        return closing_fd(os.open(self._path(id, start), flags | _PLAIN, 0o600))

    def _path(self, id: int, start: int) -> str:
        return f"{self._folder}/{id}.{start}"
