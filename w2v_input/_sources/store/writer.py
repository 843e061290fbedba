"""`Writer`: commits to SQLite's write-ahead log, and checkpoints it into the store's file.

Up to SQLite 3.51.2, a checkpoint that races another connection's commit can lose commits (the
"WAL-reset bug" of sqlite.org/wal.html). SQLite's write lock does not prevent that, since a
checkpoint that cannot get it goes on without. So commits and checkpoints take a lock of their own.
"""

import os
import sqlite3
import sys
from contextlib import suppress

from ..._util.errors import InputError
from .connections import Connection, Result, Work

if sys.platform != "win32":
    import fcntl

_LOG_BYTES = 32 << 20  # A longer log is checkpointed, and the next commit cuts it back to this.


class Writer(Connection):
    """A connection whose every `run` excludes that of other writers, in any process."""

    def __init__(self, path: str) -> None:
        super().__init__(path, "rw", f"journal_size_limit = {_LOG_BYTES}")
        self._log_path = f"{os.path.realpath(path)}-wal"
        self._log_limit = _LOG_BYTES

    def __reduce__(self) -> tuple:
        return Writer, (self._path,)

    def checkpoint_if_due(self) -> None:
        """Starts a long log again. SQLite by itself never does so while someone reads."""
        with suppress(FileNotFoundError):
            if (size := os.stat(self._log_path).st_size) > self._log_limit:
                # One long read must not make every write wait for it.
                self._log_limit = _LOG_BYTES + (0 if self.checkpoint("RESTART") else size)

    def checkpoint(self, mode: str) -> bool:
        """Copies the log into the store's file, and returns whether all of it could be."""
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
