"""Connections to a store's file that are safe across threads, forks, pickling and Ctrl-C."""

import os
import sqlite3
import threading
import time
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakSet

from ..._util.errors import InputError
from .presence import Presence

Result = TypeVar("Result")
Work = Callable[[sqlite3.Connection], Result]

READ, WRITE = "BEGIN", "BEGIN IMMEDIATE"
_WAIT_SECONDS, _TRY_SECONDS = 600, 1  # For another writer. SQLite's own wait ignores Ctrl-C.
_MAPPED_BYTES = 1 << 40  # Most builds of SQLite stop at 2 GB, and read the rest page by page.
_SETTINGS = (
    "synchronous = NORMAL",  # With a write-ahead log, a power cut loses only the last commits.
    "wal_autocheckpoint = 65536",  # Pages. `LogKeeper` comes first, unless many processes write.
    "journal_size_limit = 268435456",  # After a bulk write, the log shrinks to this.
    "trusted_schema = OFF",
)


class Connection:
    """Opens on first use. One thread has it at a time."""

    def __init__(self, path: str, mode: str, maps: bool = False) -> None:
        self._path, self._mode, self._maps = path, mode, maps
        self._lock, self._presence = threading.Lock(), Presence(path)
        self._open: sqlite3.Connection | None = None
        with _FORK_LOCK:
            _CONNECTIONS.add(self)

    def __reduce__(self) -> tuple:
        return Connection, (self._path, self._mode, self._maps)

    def run(self, work: Work[Result], transaction: str | None = None) -> Result:
        """`work` is run again while the store is busy, and must call no code of the user's.

        It is a function because Ctrl-C can strike between a `with` block and its context manager,
        and would leave the store locked.
        """
        deadline = time.monotonic() + _WAIT_SECONDS
        while True:
            try:
                with self._lock, self._opened() as database:
                    if transaction:
                        database.execute(transaction)
                    return work(database)
            except UnicodeDecodeError as error:  # Of SQLite's message, which quotes the damage.
                raise damaged(self._path, "its schema is malformed") from error
            except sqlite3.Error as error:
                if "is locked" not in str(error) or time.monotonic() > deadline:
                    raise _explained(self._path, error) from error
            time.sleep(0.01)

    def close(self) -> None:
        with self._lock:
            self._disconnect()

    def _disconnect(self) -> None:
        with self._presence.leaving():
            if self._open is not None:
                self._open.close()
                self._open = None

    def __del__(self) -> None:
        self._disconnect()

    def _opened(self) -> sqlite3.Connection:
        if self._open is None:
            uri = f"{Path(self._path).as_uri()}?mode={self._mode}"
            # Readers meet through files beside the store. Where none can be made, nobody writes.
            is_sealed = not os.access(os.path.dirname(self._path), os.W_OK)
            if self._mode == "ro" and is_sealed and not os.path.exists(f"{self._path}-wal"):
                uri += "&immutable=1"
            if self._mode != "rwc":  # Making a store takes the file for itself.
                self._presence.enter()
            database = sqlite3.connect(
                uri, _TRY_SECONDS, isolation_level=None, check_same_thread=False, uri=True
            )
            for setting in (*_SETTINGS, f"mmap_size = {_MAPPED_BYTES * self._maps}"):
                database.execute(f"PRAGMA {setting}")
            self._open = database
        return self._open


class Readers:
    """As many connections as are in use at once."""

    def __init__(self, path: str, mode: str) -> None:
        self.path, self._mode = path, mode
        self._idle: list[Connection] = []

    def __reduce__(self) -> tuple:
        return Readers, (self.path, self._mode)

    def run(self, work: Work[Result], transaction: str | None = None) -> Result:
        try:
            connection = self._idle.pop()
        except IndexError:
            connection = Connection(self.path, self._mode, maps=True)
        try:
            return connection.run(work, transaction)
        except InputError:
            raise
        except (TypeError, ValueError, zlib.error) as error:  # From what `work` has read.
            raise damaged(self.path, error) from error
        finally:
            self._idle.append(connection)

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        return self.run(lambda database: database.execute(sql, parameters).fetchall())

    def close(self) -> None:
        for connection in self._idle.copy():
            connection.close()


def damaged(path: str, cause: object) -> InputError:
    return InputError(f"{path!r} is damaged or cut short: {cause}")


def _explained(path: str, error: sqlite3.Error) -> Exception:
    if "not a database" in str(error):
        return InputError(f"{path!r} is not a sequence store")
    if "malformed" in str(error):
        return damaged(path, error)
    return OSError(f"cannot use the store {path!r}: {error}")


# SQLite's locks do not pass to a child, which would believe that it holds them, and a DataLoader
# forks. So no connection is open at a fork.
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
