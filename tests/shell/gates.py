"""Workers that end when the test says so."""

import os

import psutil


class Gate:
    """A named pipe in the shell's directory. `cat NAME` shows what is written, and ends when it is closed."""

    def __init__(self, folder, name="gate"):
        self._path = folder / name
        self._file = None
        os.mkfifo(self._path)

    def write(self, data=b""):
        """Returns once the reader has started."""
        self._file = self._file or self._path.open("wb")
        self._file.write(data)
        self._file.flush()

    def close(self):
        self.write()
        self._file.close()
        self._file = None


def descendants(screen):
    return [process.pid for process in psutil.Process(screen.child.pid).children(recursive=True)]
