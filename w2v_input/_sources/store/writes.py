"""Changes to a store. Nothing is overwritten, so that snapshots stay whole until `reclaim`."""

import json
import sqlite3

from numpy.typing import NDArray

from .connections import Connection
from .schema import read_header

_RECLAIM_SEQUENCES, _RECLAIM_PAGES = 1000, 4096  # In one commit. Other writers wait that long.


class Change:
    """Writes within one transaction. Each takes the store to its next version."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self.database, self.written = database, 0
        _, self._version, _, self._next_id, self._size, self._rows = read_header(database)

    def add(self, array: NDArray, metadata: str, id: int | None = None) -> int:
        if id is None:
            id, self._next_id = self._next_id, self._next_id + 1
        self._rows = self._rows.settled_by(array)
        self._version, self._size = self._version + 1, self._size + 1
        data = self._rows.encode(array)
        self.written += len(data) + len(metadata)
        self.database.execute("INSERT INTO contents VALUES (?, ?)", (self._version, data))
        self.database.execute(
            "INSERT INTO sequences VALUES (?, NULL, ?, ?, ?)",
            (self._version, id, len(array), metadata),
        )
        return id

    def retire(self, key: int, *, is_replaced: bool) -> None:
        """A replacement is born in the same version, so that no version lacks the id."""
        self.database.execute(
            "UPDATE sequences SET retired = ? WHERE born = ?", (self._version + 1, key)
        )
        self._version, self._size = self._version + (not is_replaced), self._size - 1

    def finish(self) -> None:
        shape = None if self._rows.shape is None else json.dumps(self._rows.shape)
        self.database.execute(
            "UPDATE store SET version = ?, next_id = ?, size = ?, dtype = ?, row_shape = ?",
            (self._version, self._next_id, self._size, self._rows.dtype, shape),
        )


def reclaim(connection: Connection, oldest_version: int) -> None:
    """Works in short commits, so it needs no spare disk and can be killed at any point."""
    with connection.held() as database:
        found = database.execute(
            "SELECT born, retired FROM sequences WHERE retired <= ?", [oldest_version]
        ).fetchall()
    for start in range(0, len(found), _RECLAIM_SEQUENCES):
        part = found[start : start + _RECLAIM_SEQUENCES]
        keys = [(born,) for born, _ in part]
        with connection.transaction(writes=True) as database:
            database.executemany("DELETE FROM contents WHERE born = ?", keys)
            database.executemany("DELETE FROM sequences WHERE born = ?", keys)
            database.execute(
                "UPDATE store SET oldest_version = max(oldest_version, ?)",
                [max(retired for _, retired in part)],
            )
    with connection.held() as database:
        (free,) = database.execute("PRAGMA freelist_count").fetchone()
    for _ in range(0, free, _RECLAIM_PAGES):
        with connection.held() as database:
            # `execute` would stop after the first page.
            database.executescript(f"PRAGMA incremental_vacuum({_RECLAIM_PAGES})")
