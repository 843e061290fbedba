"""Connections to a store's file that are safe across threads, forks and pickling."""

import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from weakref import WeakSet

from ..._errors import InputError

_WAIT_SECONDS = 600  # For another process's write.
_MAPPED_BYTES = 1 << 40  # Most builds of SQLite stop at 2 GB, and read the rest page by page.
_SETTINGS = (
    "synchronous = NORMAL",  # With a write-ahead log, a power cut loses only the last commits.
    "wal_autocheckpoint = 65536",  # Pages. `LogKeeper` comes first, unless many processes write.
    "journal_size_limit = 268435456",  # After a bulk write, the log shrinks to this.
    "trusted_schema = OFF",
)


class Connection:
    """Opens on first use. One thread has it at a time."""

    def __init__(self, path: str, mode: str, maps: bool = False, wait: int = _WAIT_SECONDS) -> None:
        self._path, self._mode, self._maps, self._wait = path, mode, maps, wait
        self._lock = threading.RLock()
        self._open: sqlite3.Connection | None = None
        with _FORK_LOCK:
            _CONNECTIONS.add(self)

    def __reduce__(self) -> tuple:
        return Connection, (self._path, self._mode, self._maps, self._wait)

    @contextmanager
    def held(self) -> Iterator[sqlite3.Connection]:
        with self._lock:
            try:
                if self._open is None:
                    self._open = self._connect()
                yield self._open
            except sqlite3.Error as error:
                raise _explained(self._path, error) from error

    @contextmanager
    def transaction(self, *, writes: bool = False) -> Iterator[sqlite3.Connection]:
        """Sees one state of the store, and commits everything or nothing."""
        with self.held() as database:
            if database.in_transaction:
                raise InputError(f"the iterable given to extend() must not write to {self._path!r}")
            with database:
                database.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
                yield database

    def close(self) -> None:
        with self._lock:
            self._disconnect()

    def _disconnect(self) -> None:
        if self._open is not None and not self._open.in_transaction:
            self._open.close()
            self._open = None

    def __del__(self) -> None:
        self._disconnect()

    def _connect(self) -> sqlite3.Connection:
        uri = f"{Path(self._path).as_uri()}?mode={self._mode}"
        # Readers coordinate through files beside the store. Where none can be made, nobody writes.
        is_sealed = not os.access(os.path.dirname(self._path), os.W_OK)
        if self._mode == "ro" and is_sealed and not os.path.exists(f"{self._path}-wal"):
            uri += "&immutable=1"
        database = sqlite3.connect(
            uri, self._wait, isolation_level=None, check_same_thread=False, uri=True
        )
        for setting in _SETTINGS:
            database.execute(f"PRAGMA {setting}")
        if self._maps:
            database.execute(f"PRAGMA mmap_size = {_MAPPED_BYTES}")
        return database


class Readers:
    """As many connections as are in use at once. A thread that has one gets it again."""

    def __init__(self, path: str, mode: str) -> None:
        self._path, self._mode = path, mode
        self._idle: list[Connection] = []
        self._lent: dict[int, Connection] = {}

    def __reduce__(self) -> tuple:
        return Readers, (self._path, self._mode)

    @contextmanager
    def held(self) -> Iterator[sqlite3.Connection]:
        with self._borrowed() as connection, connection.held() as database:
            yield database

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        with self._borrowed() as connection, connection.transaction() as database:
            yield database

    def close(self) -> None:
        for connection in [*self._idle, *self._lent.values()]:
            connection.close()

    @contextmanager
    def _borrowed(self) -> Iterator[Connection]:
        if (thread := threading.get_ident()) in self._lent:
            yield self._lent[thread]
            return
        try:
            connection = self._idle.pop()
        except IndexError:
            connection = Connection(self._path, self._mode, maps=True)
        self._lent[thread] = connection
        try:
            yield connection
        finally:
            self._idle.append(self._lent.pop(thread))


def _explained(path: str, error: sqlite3.Error) -> Exception:
    if "not a database" in str(error):
        return InputError(f"{path!r} is not a sequence store")
    if "malformed" in str(error):
        return InputError(f"{path!r} is damaged or cut short: {error}")
    return OSError(f"cannot use the store {path!r}: {error}")


# SQLite's locks do not pass to a child, which would believe that it holds them, and a DataLoader
# forks. So no connection is open at a fork.
_CONNECTIONS: WeakSet[Connection] = WeakSet()
_FORK_LOCK = threading.Lock()
_PAUSED: list[Connection] = []
_INHERITED: list[object] = []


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


def _resume_in_child() -> None:
    # Still open only if the iterable given to `extend` has forked. Closing it would roll back.
    for connection in _PAUSED:
        _INHERITED.append(connection._open)
        connection._open = None
    _resume_all()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_pause_all, after_in_parent=_resume_all, after_in_child=_resume_in_child
    )
