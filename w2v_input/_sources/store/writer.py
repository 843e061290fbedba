"""`Writer`: commits to SQLite's write-ahead log, and checkpoints it into the store's file.

Up to SQLite 3.51.2, a checkpoint that races another connection's commit can lose commits (the
"WAL-reset bug" of sqlite.org/wal.html): the commit starts the log again just as the checkpoint
begins. Two guards rule that out. A checkpoint that waits for readers shares a lock with commits,
since it would go on without SQLite's own. One in the background has `_Copier`'s guard.
"""

import os
import sqlite3
import sys
from contextlib import closing, suppress
from threading import Thread

from ..._util.errors import InputError
from .connections import READ, Connection, Result, Work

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
