"""Shows other processes that a store is in use, whatever else this process does with the file.

SQLite shows that with a POSIX lock, which is lost when the process closes any descriptor of the
file, as copying it does. The next process to leave would then delete the log, and every later write
with it. On Linux, a lock that belongs to one descriptor stands in for it.
"""

import os
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

if sys.platform == "linux":
    import fcntl

_SHARED_START, _SHARED_SIZE = 0x4000_0002, 510  # The bytes that SQLite's readers lock.


class InUseLock:
    def __init__(self, path: str) -> None:
        self._path = path
        self._descriptor: int | None = None

    def acquire(self) -> None:
        if sys.platform == "linux" and self._descriptor is None:
            with suppress(OSError):  # If it matters, SQLite will say so.
                self._descriptor = os.open(self._path, os.O_RDONLY)
                _lock(self._descriptor, fcntl.F_RDLCK)

    @contextmanager
    def releasing(self) -> Iterator[None]:
        """Unlocks while a connection closes, since the last one needs an exclusive lock."""
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            with suppress(OSError):
                _lock(descriptor, fcntl.F_UNLCK)
        yield
        if descriptor is not None:
            os.close(descriptor)


def _lock(descriptor: int, kind: int) -> None:
    request = struct.pack("hhqqi4x", kind, os.SEEK_SET, _SHARED_START, _SHARED_SIZE, 0)
    fcntl.fcntl(descriptor, fcntl.F_OFD_SETLKW, request)
