"""Connections to a store's file that are safe across threads, forks, pickling and Ctrl-C.

`Writer`: commits to SQLite's write-ahead log, and checkpoints it into the store's file.

Up to SQLite 3.51.2, a checkpoint that races another connection's commit can lose commits (the
"WAL-reset bug" of sqlite.org/wal.html): the commit starts the log again just as the checkpoint
begins. Two guards rule that out. A checkpoint that waits for readers shares a lock with commits,
since it would go on without SQLite's own. One in the background has `_Copier`'s guard.
"""

import os
import re
import sqlite3
import struct
import sys
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from threading import Thread
from typing import TypeVar
from weakref import WeakSet

from google_crc32c import value as crc32c

from .._io.errors import InputError

if sys.platform == "linux":
    import fcntl

Result = TypeVar("Result")
Work = Callable[[sqlite3.Connection], Result]

READ, WRITE = "BEGIN", "BEGIN IMMEDIATE"
_WAIT_SECONDS, _TRY_SECONDS = 600, 1  # For another writer. SQLite's own wait ignores Ctrl-C.
_MAPPED_BYTES = 1 << 40  # Most builds of SQLite stop at 2 GB, and read the rest page by page.
_SHARED_START, _SHARED_SIZE = 0x4000_0002, 510  # The bytes that SQLite's readers lock.
_SETTINGS = (
    "synchronous = FULL",
    "fullfsync = ON",  # On macOS, a plain sync stops at the drive's cache.
    "wal_autocheckpoint = 0",  # `Writer` checkpoints, under its lock.
    "trusted_schema = OFF",
)
# Python 3.10 has no error codes. Damage can cause nearly any message, so the others are listed.
_SYSTEM_FAULT = re.compile(
    "is locked|locking protocol|disk I/O|disk is full|unable to open|readonly|permission|large file"
)
_OVER_LIMIT = re.compile("too (large|many|big)|stack overflow")
# What SQLite raises on damaged data, and what Python does on the values that it then returns.
_DAMAGE = (sqlite3.Error, TypeError, ValueError, OverflowError, zlib.error)


class DamageError(InputError):
    """A store's file is damaged."""


class Connection:
    """A SQLite connection that opens on first use, and serves one thread at a time."""

    def __init__(self, path: str, mode: str, *settings: str) -> None:
        self._path, self._mode, self._settings = path, mode, settings
        self._uri = f"{Path(path).as_uri()}?mode={mode}"
        self._lock = threading.Lock()
        self._in_use: int | None = None  # The descriptor that `_show_in_use` has locked.
        self._open: sqlite3.Connection | None = None
        with _FORK_LOCK:
            _CONNECTIONS.add(self)

    def __reduce__(self) -> tuple:
        return Connection, (self._path, self._mode, *self._settings)

    def run(self, work: Work[Result], transaction: str | None = None) -> Result:
        """Calls `work` with the database, and retries while the store is busy.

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
        with self._opened() as database:
            if transaction:
                database.execute(transaction)
            return work(database)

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
            uri = self._uri
            # SQLite coordinates through files beside the store. Without them, nobody can write.
            is_unwritable = not os.access(os.path.dirname(self._path), os.W_OK)
            if self._mode == "ro" and is_unwritable and not os.path.exists(f"{self._path}-wal"):
                uri += "&immutable=1"
            if self._mode != "rwc":  # Creating a store needs an exclusive lock.
                self._show_in_use()
            database = sqlite3.connect(
                uri, timeout=_TRY_SECONDS, isolation_level=None, check_same_thread=False, uri=True
            )
            database.create_function("crc32c", 1, crc32c, deterministic=True)
            for setting in (*_SETTINGS, *self._settings):
                database.execute(f"PRAGMA {setting}")
            self._open = database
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


class ReaderPool:
    """A pool of connections for reading. It grows to the number that are in use at once."""

    def __init__(self, path: str, mode: str) -> None:
        self.path, self._mode = path, mode
        self._idle: list[Connection] = []

    def __reduce__(self) -> tuple:
        return ReaderPool, (self.path, self._mode)

    def run(self, work: Work[Result], transaction: str | None = None) -> Result:
        try:
            connection = self._idle.pop()
        except IndexError:
            connection = Connection(self.path, self._mode, f"mmap_size = {_MAPPED_BYTES}")
        try:
            return connection.run(work, transaction)
        finally:
            self._idle.append(connection)

    def close(self) -> None:
        for connection in self._idle.copy():
            connection.close()


def unreadable(id: object, cause: object) -> sqlite3.Error:
    """Returns the error for a damaged sequence, to raise inside `Connection.run`."""
    sequence = f"sequence {id}" if isinstance(id, int) else "a sequence"
    return sqlite3.DatabaseError(f"{sequence} cannot be read: {cause}")


@contextmanager
def naming_sequence(id: int) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise unreadable(id, error) from error


def _translate_error(path: str, error: Exception) -> Exception:
    if "not a database" in str(error):
        return InputError(f"{path!r} is not a sequence store")
    # A damaged first page can make SQLite take a file that we may write for read-only.
    if "readonly" in str(error) and all(
        os.access(path + end, os.W_OK) for end in ("", "-wal", "-shm")
    ):
        return DamageError(f"{path!r} is damaged: its first page forbids writing")
    if isinstance(error, sqlite3.Error) and _SYSTEM_FAULT.search(str(error)):
        return OSError(f"cannot use the store {path!r}: {error}")
    if isinstance(error, sqlite3.Error) and _OVER_LIMIT.search(str(error)):
        return InputError(f"cannot use the store {path!r}: {error}")
    return DamageError(f"{path!r} is damaged or cut short: {' '.join(str(error).split()):.200}")


# A forked child, such as a DataLoader worker, would believe that it holds SQLite's locks, but does
# not inherit them. So every connection is closed before a fork.
_CONNECTIONS: WeakSet[Connection] = WeakSet()
_FORK_LOCK = threading.Lock()
_PAUSED: list[Connection] = []


def _pause_all() -> None:
    _FORK_LOCK.acquire()
    for connection in list(_CONNECTIONS):
        connection._lock.acquire()
        _PAUSED.append(connection)
        connection._disconnect()


def _resume_all() -> None:
    while _PAUSED:
        _PAUSED.pop()._lock.release()
    _FORK_LOCK.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_pause_all, after_in_parent=_resume_all, after_in_child=_resume_all)


if sys.platform != "win32":
    import fcntl

_LOG_BYTES = 128 << 20  # A longer log is started again, and the next commit cuts it back to this.
_COPY_BYTES = 8 << 20  # After so many, a thread copies the log, so no write waits for the disk.
_COMMIT_BYTES = 6 << 12  # The pages that any commit writes.


class Writer(Connection):
    """A connection whose every `run` excludes that of other writers, in any process."""

    def __init__(self, path: str, sync: bool) -> None:
        # NORMAL syncs only at checkpoints, so a power cut loses the last commits and no more.
        unsynced = [] if sync else ["synchronous = NORMAL"]
        super().__init__(path, "rw", f"journal_size_limit = {_LOG_BYTES}", *unsynced)
        self._sync = sync
        self._log_path = f"{os.path.realpath(path)}-wal"
        self._log_limit, self._uncopied = _LOG_BYTES, 0
        self._copier = _Copier(path)

    def __reduce__(self) -> tuple:
        return Writer, (self._path, self._sync)

    def close(self) -> None:
        self._copier.close()
        super().close()

    def after_commit(self, written: int = 0) -> None:
        """Keeps the log short. SQLite by itself never starts it again while someone reads."""
        self._uncopied += written + _COMMIT_BYTES
        with suppress(FileNotFoundError):
            if (size := os.stat(self._log_path).st_size) > self._log_limit:
                # One long read must not make every write wait for it.
                self._log_limit = _LOG_BYTES + (0 if self.checkpoint("RESTART") else size)
                self._uncopied = 0
        if self._uncopied >= _COPY_BYTES and self._copier.start():
            self._uncopied = 0

    def checkpoint(self, mode: str) -> bool:
        """Copies the log into the store's file, and returns whether all of it could be."""
        self._copier.wait()
        # The log keeps what cannot be copied now, so the write that came before has not failed.
        with suppress(OSError, InputError):
            [(is_blocked, _, _)] = self.run(
                lambda database: database.execute(f"PRAGMA wal_checkpoint({mode})").fetchall()
            )
            return not is_blocked
        return False

    def _attempt(self, work: Work[Result], transaction: str | None) -> Result:
        # The lock is on the log: SQLite keeps that file while it is in use, and has no lock on it
        # that closing it would drop.
        self._opened()
        if sys.platform == "win32":
            return super()._attempt(work, transaction)
        with open(self._log_path, "rb", buffering=0) as log:
            try:
                fcntl.flock(log, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise sqlite3.OperationalError("the log is locked") from None
            except OSError:
                pass  # The file system has no such locks, which leaves SQLite's.
            return super()._attempt(work, transaction)


class _Copier(Connection):
    """Checkpoints on a thread, beside commits, while this connection holds a read.

    A reader that uses the log keeps commits from starting it again. One that does not use it keeps
    the checkpoint from copying anything. Either way, there is no race.
    """

    def __init__(self, path: str) -> None:
        super().__init__(path, "rw")
        self._thread: Thread | None = None

    def start(self) -> bool:
        """Starts a checkpoint unless one is running, and returns whether it did."""
        if self._thread and self._thread.is_alive():
            return False
        with suppress(RuntimeError):  # No thread starts while Python exits.
            (thread := Thread(target=self._copy)).start()
            self._thread = thread
        return True

    def wait(self) -> None:
        if self._thread:
            self._thread.join()

    def close(self) -> None:
        self.wait()
        super().close()

    def _copy(self) -> None:
        def under_a_read(database: sqlite3.Connection) -> None:
            database.execute("PRAGMA schema_version").fetchall()  # Only now does the read begin.
            with closing(sqlite3.connect(self._uri, uri=True)) as other:
                other.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()

        with suppress(OSError, InputError):  # The log keeps what cannot be copied now.
            self.run(under_a_read, READ)
