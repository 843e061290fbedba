"""Access to a store's file that is safe across threads, forks, pickling and Ctrl-C.

A write *commits* to SQLite's write-ahead log, and a *checkpoint* later copies the log into the
store's file. Up to SQLite 3.51.2, a checkpoint that races another connection's commit can lose
commits (the "WAL-reset bug" of sqlite.org/wal.html): the commit starts the log again just as the
checkpoint begins. Two guards rule that out. A checkpoint that waits for readers shares a lock with
commits, since it would go on without SQLite's own. One in the background runs under a read.
"""

import atexit
import os
import re
import sqlite3
import struct
import sys
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from typing import IO, TypeVar
from urllib.parse import quote
from weakref import WeakSet

from google_crc32c import value as crc32c

from .._io.errors import InputError

if sys.platform == "win32":
    import msvcrt
else:
    import fcntl

Result = TypeVar("Result")
Work = Callable[[sqlite3.Connection], Result]

READ = "BEGIN"
WRITE = "BEGIN IMMEDIATE"
_WAIT_SECONDS = 600  # For another writer.
_TRY_SECONDS = 1  # SQLite's own wait ignores Ctrl-C.
_MAPPED_BYTES = 1 << 40  # Most builds of SQLite stop at 2 GB, and read the rest page by page.
_LOG_BYTES = 128 << 20  # A longer log is started again, and the next commit cuts it back to this.
_COPY_BYTES = 8 << 20  # After so many new bytes, a thread checkpoints in the background.
_COMMIT_BYTES = 6 << 12  # The pages that any commit writes.
_SHARED_START, _SHARED_SIZE = 0x4000_0002, 510  # The bytes that SQLite's readers lock.
_PAST_THE_LOG = 1 << 40  # The byte to lock on Windows, where a lock also blocks reads and writes.
_SETTINGS = {
    "synchronous": "FULL",
    "fullfsync": "ON",  # On macOS, a plain sync stops at the drive's cache.
    "wal_autocheckpoint": 0,  # `Database` checkpoints, under its guards.
    "trusted_schema": "OFF",
}

# Python 3.10 has no error codes, so these match messages. Any other message counts as damage.
_SYSTEM_FAULT = re.compile(
    "is locked|locking protocol|disk I/O|disk is full|unable to open|readonly|permission|large file"
)
_OVER_LIMIT = re.compile("too (large|many|big)|stack overflow")
# What SQLite raises on damaged data, and what Python does on the values that it then returns.
_DAMAGE = (sqlite3.Error, TypeError, ValueError, OverflowError)

_CONNECTIONS: "WeakSet[Connection]" = WeakSet()
_PAUSED: "list[Connection]" = []
_FORK_LOCK = threading.Lock()


class Database:
    """A store's connections: one writer, and a pool of readers."""

    def __init__(self, path: str, read_only: bool, sync: bool) -> None:
        self.path = path
        self.read_only = read_only
        self._sync = sync
        self._readers: list[Connection] = []  # Those that are idle.
        # NORMAL syncs only at checkpoints, so a power cut loses the last commits and no more.
        level = "FULL" if sync else "NORMAL"
        self._writer = _Writer(path, "rw", synchronous=level, journal_size_limit=_LOG_BYTES)
        self._log_limit = _LOG_BYTES
        self._uncopied = 0
        self._copier: threading.Thread | None = None

    def __reduce__(self) -> tuple:
        return Database, (self.path, self.read_only, self._sync)

    def read(self, work: Work[Result], transaction: str | None = READ) -> Result:
        try:
            reader = self._readers.pop()
        except IndexError:
            mode = "ro" if self.read_only else "rw"
            reader = Connection(self.path, mode, mmap_size=_MAPPED_BYTES)
        try:
            return reader.run(work, transaction)
        finally:
            self._readers.append(reader)

    def write(self, work: Work[Result], transaction: str | None = WRITE) -> Result:
        self.check_writable()
        return self._writer.run(work, transaction)

    def check_writable(self) -> None:
        if self.read_only:
            raise InputError(f"{self.path!r} was opened with read_only=True")

    def after_commit(self, written: int = 0) -> None:
        """Keeps the log short. SQLite by itself never starts it again while someone reads."""
        self._uncopied += written + _COMMIT_BYTES
        with suppress(FileNotFoundError):
            if (size := os.stat(self._writer.log_path).st_size) > self._log_limit:
                # One long read must not make every write wait for it.
                self._log_limit = _LOG_BYTES + (0 if self.checkpoint("RESTART") else size)
                self._uncopied = 0

        if self._uncopied >= _COPY_BYTES and not (self._copier and self._copier.is_alive()):
            self._uncopied = 0
            copier = threading.Thread(target=self._checkpoint_under_a_read)
            with suppress(RuntimeError):  # No thread starts while Python exits.
                copier.start()
                self._copier = copier

    def checkpoint(self, mode: str) -> bool:
        """Copies the log into the store's file, and returns whether all of it could be."""
        if self._copier:
            self._copier.join()
        # The log keeps what cannot be copied now, so the write that came before has not failed.
        with suppress(OSError, InputError):
            return self._writer.run(lambda connection: _checkpoint(connection, mode))
        return False

    def close(self) -> None:
        if self._copier:
            self._copier.join()
        for connection in [*self._readers, self._writer]:
            connection.close()

    def _checkpoint_under_a_read(self) -> None:
        """Checkpoints beside commits, without racing them.

        A reader that uses the log keeps commits from starting it again. One that does not use it
        keeps the checkpoint from copying anything.
        """

        def copy(reader: sqlite3.Connection) -> None:
            reader.execute("PRAGMA schema_version").fetchall()  # Only now does the read begin.
            with closing(sqlite3.connect(self._writer.uri, uri=True)) as other:
                _checkpoint(other, "PASSIVE")

        with suppress(OSError, InputError):
            self.read(copy)


def _checkpoint(connection: sqlite3.Connection, mode: str) -> bool:
    [(is_blocked, _, _)] = connection.execute(f"PRAGMA wal_checkpoint({mode})").fetchall()
    return not is_blocked


class Connection:
    """A SQLite connection that opens on first use, and serves one thread at a time."""

    def __init__(self, path: str, mode: str, **settings: object) -> None:
        self._path = path
        self._mode = mode
        self._settings = _SETTINGS | settings
        # With slashes, SQLite would take the start of a path such as \\wsl$\Debian for a host.
        self.uri = f"file:{quote(os.fsencode(path), safe='')}?mode={mode}"
        self.log_path = f"{os.path.realpath(path)}-wal"
        self._lock = threading.Lock()
        self._in_use: int | None = None  # The descriptor that `_show_in_use` has locked.
        self._open: sqlite3.Connection | None = None
        with _FORK_LOCK:
            _CONNECTIONS.add(self)

    def run(self, work: Work[Result], transaction: str | None = None) -> Result:
        """Calls `work` with the connection, and retries while the store is busy.

        `work` must call no user code. It is a function, not a `with` block, because Ctrl-C can
        strike between a block and its context manager, and would leave the store locked.
        """
        deadline = time.monotonic() + _WAIT_SECONDS
        while True:
            try:
                with self._lock:
                    return self._attempt(work, transaction)
            except InputError:
                raise
            except _DAMAGE as error:
                if "is locked" not in str(error) or time.monotonic() > deadline:
                    raise _translate_error(self._path, error) from error
            time.sleep(0.01)

    def _attempt(self, work: Work[Result], transaction: str | None) -> Result:
        with self._opened() as connection:
            if transaction:
                connection.execute(transaction)
            return work(connection)

    def close(self) -> None:
        with self._lock:
            self._disconnect()

    def _disconnect(self) -> None:
        descriptor, self._in_use = self._in_use, None
        if descriptor is not None:  # First, since the last to close needs an exclusive lock.
            with suppress(OSError):
                _set_lock(descriptor, fcntl.F_UNLCK)
        if self._open is not None:
            self._open.close()
            self._open = None
        if descriptor is not None:
            os.close(descriptor)

    def __del__(self) -> None:
        self._disconnect()

    def _opened(self) -> sqlite3.Connection:
        if self._open is None:
            uri = self.uri
            # SQLite coordinates through files beside the store. Without them, nobody can write.
            is_unwritable = not os.access(os.path.dirname(self._path), os.W_OK)
            if self._mode == "ro" and is_unwritable and not os.path.exists(f"{self._path}-wal"):
                uri += "&immutable=1"
            if self._mode != "rwc":  # Creating a store needs an exclusive lock.
                self._show_in_use()

            connection = sqlite3.connect(
                uri, timeout=_TRY_SECONDS, isolation_level=None, check_same_thread=False, uri=True
            )
            connection.create_function("crc32c", 1, crc32c, deterministic=True)
            for name, value in self._settings.items():
                connection.execute(f"PRAGMA {name} = {value}")
            self._open = connection
        return self._open

    def _show_in_use(self) -> None:
        """Shows other processes that the store is in use, whatever else is done with its file.

        SQLite shows that with a POSIX lock, which is lost when the process closes any descriptor of
        the file, as copying it does. The next process to leave would then delete the log, and every
        later write with it. On Linux, a lock that belongs to one descriptor stands in for it.
        """
        if sys.platform == "linux" and self._in_use is None:
            with suppress(OSError):  # If it matters, SQLite will say so.
                self._in_use = os.open(self._path, os.O_RDONLY)
                _set_lock(self._in_use, fcntl.F_RDLCK)


def _set_lock(descriptor: int, kind: int) -> None:
    request = struct.pack("hhqqi4x", kind, os.SEEK_SET, _SHARED_START, _SHARED_SIZE, 0)
    fcntl.fcntl(descriptor, fcntl.F_OFD_SETLKW, request)


class _Writer(Connection):
    """A connection whose every `run` excludes that of other writers, in any process."""

    def _attempt(self, work: Work[Result], transaction: str | None) -> Result:
        # The lock is on the log: SQLite keeps that file while it is in use, and has no lock on it
        # that closing it would drop.
        self._opened()
        with open(self.log_path, "rb", buffering=0) as log:
            try:
                _lock_log(log)
            except (BlockingIOError, PermissionError):
                raise sqlite3.OperationalError("the log is locked") from None
            except OSError:
                pass  # The file system has no such locks, which leaves SQLite's.
            return super()._attempt(work, transaction)


def _lock_log(log: IO[bytes]) -> None:
    """Takes a lock that lasts until the file is closed. It does not wait."""
    if sys.platform == "win32":
        log.seek(_PAST_THE_LOG)
        msvcrt.locking(log.fileno(), msvcrt.LK_NBLCK, 1)
    else:
        fcntl.flock(log, fcntl.LOCK_EX | fcntl.LOCK_NB)


def unreadable(id: object, cause: object) -> sqlite3.Error:
    """Returns the error for a damaged sequence, to raise inside `Connection.run`."""
    sequence = f"sequence {id}" if isinstance(id, int) else "a sequence"
    return sqlite3.DatabaseError(f"{sequence} cannot be read: {cause}")


def _translate_error(path: str, error: Exception) -> Exception:
    """Tells damage from a system fault or a request that is too large."""
    if "not a database" in str(error):
        return InputError(f"{path!r} is not a sequence store")
    # A damaged first page can make SQLite take a file that we may write for read-only.
    if "readonly" in str(error) and all(
        os.access(path + end, os.W_OK) for end in ("", "-wal", "-shm")
    ):
        return InputError(f"{path!r} is damaged: its first page forbids writing")
    if isinstance(error, sqlite3.Error) and _SYSTEM_FAULT.search(str(error)):
        return OSError(f"cannot use the store {path!r}: {error}")
    if isinstance(error, sqlite3.Error) and _OVER_LIMIT.search(str(error)):
        return InputError(f"cannot use the store {path!r}: {error}")
    return InputError(f"{path!r} is damaged or cut short: {' '.join(str(error).split()):.200}")


def _pause_all() -> None:
    """Closes every connection before a fork, and keeps it closed until `_resume_all`.

    A child, such as a DataLoader worker, would believe that it holds SQLite's locks, but does not
    inherit them.
    """
    _FORK_LOCK.acquire()
    for connection in list(_CONNECTIONS):
        connection._lock.acquire()
        _PAUSED.append(connection)
        connection._disconnect()


def _resume_all() -> None:
    while _PAUSED:
        _PAUSED.pop()._lock.release()
    _FORK_LOCK.release()


@atexit.register
def _close_all() -> None:
    """Leaves each store as one file. The last to close copies the log, so that is a writer."""
    for connection in sorted(_CONNECTIONS, key=lambda each: each._mode != "ro"):
        connection.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_pause_all, after_in_parent=_resume_all, after_in_child=_resume_all)
