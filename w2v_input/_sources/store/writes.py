"""Changes to a store. Nothing is overwritten, so that snapshots stay whole until `reclaim`."""

import json
import operator
import pickle
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from itertools import repeat
from typing import IO, Any, NamedTuple

from numpy.typing import NDArray

from ..._util.errors import InputError, UnknownKeyError
from .connections import WRITE
from .contents import checked_sequence
from .metadata import encode_metadata
from .schema import read_header
from .writer import Writer

SPOOL_BYTES = 64 << 20  # Held in memory. More goes to a temporary file.
_RECLAIM_SEQUENCES, _RECLAIM_PAGES = 1000, 4096  # In one commit. Other writers wait that long.


class Entry(NamedTuple):
    """A row of the SQL table `sequences`."""

    key: int
    id: int
    length: int
    content: int
    metadata: str


def checked_id(id: Any) -> int:
    """Returns an id as an int. Refuses booleans, or a mask would pass for a list of 0s and 1s."""
    if isinstance(id, bool) or "bool" in str(getattr(id, "dtype", "")):
        raise InputError("an id must be an integer, got a boolean")
    with suppress(TypeError):
        if abs(number := operator.index(id)) < 1 << 63:
            return number
    raise UnknownKeyError(f"there is no sequence {id!r:.60}: an id is an integer")


def current_entry(id: int, database: sqlite3.Connection) -> Entry:
    query = f"SELECT {', '.join(Entry._fields)} FROM sequences WHERE id = ? AND retired IS NULL"
    if found := database.execute(query, [id]).fetchall():
        return Entry(*found[0])
    raise UnknownKeyError(f"there is no sequence {id} in the store")


class Change:
    """The writes of one transaction, which takes the store to its next version."""

    def __init__(self, database: sqlite3.Connection) -> None:
        header = read_header(database)
        self.database = database
        self._version, self._size, self._rows = header.version + 1, header.size, header.rows
        self._next_id, self._next_key = header.next_id, header.next_key

    def add(self, array: NDArray, metadata: str, id: int | None = None) -> int:
        if id is None:
            id, self._next_id = self._next_id, self._next_id + 1
        if self._rows.shape is None:  # The first sequence sets the format.
            dtype = self._rows.dtype or array.dtype.name
            self._rows = self._rows._replace(dtype=dtype, shape=array.shape[1:])
        data = self._rows.encode(array)
        self.database.execute("INSERT INTO contents VALUES (?, ?)", (self._next_key, data))
        self.add_entry(id, len(array), self._next_key, metadata)
        return id

    def add_spooled(self, spool: IO[bytes], count: int) -> list[int]:
        spool.seek(0)
        ids = []
        for index in range(count):
            with _at_index(index):
                ids.append(self.add(*pickle.load(spool)))
        return ids

    def add_entry(self, id: int, length: int, content: int, metadata: str) -> None:
        self.database.execute(
            "INSERT INTO sequences VALUES (?, ?, NULL, ?, ?, ?, ?)",
            (self._next_key, self._version, id, length, content, metadata),
        )
        self._next_key, self._size = self._next_key + 1, self._size + 1

    def retire(self, id: int) -> Entry:
        entry = current_entry(id, self.database)
        self.database.execute(
            "UPDATE sequences SET retired = ? WHERE key = ?", (self._version, entry.key)
        )
        self._size -= 1
        return entry

    def finish(self) -> None:
        shape = None if self._rows.shape is None else json.dumps(self._rows.shape)
        self.database.execute(
            "UPDATE store SET (version, next_id, next_key, size, dtype, row_shape) = (?,?,?,?,?,?)",
            (self._version, self._next_id, self._next_key, self._size, self._rows.dtype, shape),
        )


def reclaim(connection: Writer, keep_version: int) -> None:
    """Deletes old versions in short commits, so it needs no spare disk and is safe to kill."""
    query = """
        SELECT key, retired, content,
            content IN (SELECT content FROM sequences WHERE retired IS NULL OR retired > :kept)
        FROM sequences WHERE retired <= :kept
    """
    found = connection.run(lambda db: db.execute(query, {"kept": keep_version}).fetchall())
    oldest_version = max((retired for _, retired, _, _ in found), default=0)
    for start in range(0, len(found), _RECLAIM_SEQUENCES):
        part = found[start : start + _RECLAIM_SEQUENCES]
        connection.run(partial(_remove, part, oldest_version), WRITE)
        connection.checkpoint_if_due()

    [free] = connection.run(lambda db: db.execute("PRAGMA freelist_count").fetchone())
    for _ in range(0, free, _RECLAIM_PAGES):
        # `execute` would stop after the first page.
        connection.run(lambda db: db.executescript(f"PRAGMA incremental_vacuum({_RECLAIM_PAGES})"))
        connection.checkpoint_if_due()
    connection.checkpoint("TRUNCATE")


def _remove(found: list[Any], oldest_version: int, database: sqlite3.Connection) -> None:
    database.execute("UPDATE store SET oldest_version = max(oldest_version, ?)", [oldest_version])
    for key, _, content, is_needed in found:
        database.execute("DELETE FROM sequences WHERE key = ?", [key])
        if not is_needed:
            database.execute("DELETE FROM contents WHERE content = ?", [content])


def fill_spool(spool: IO[bytes], arrays: Iterable[Any], metadata: Iterable[Any] | None) -> int:
    """Checks the sequences and their metadata, pickles them into `spool`, and returns how many.

    The user's iterables may be slow, fork, or use the store. None of that may happen under its
    lock, so `extend` buffers all its input before its transaction begins.
    """
    if isinstance(metadata, Mapping):
        raise InputError("metadata must be a list, with a dict for each sequence")
    records, missing, count = iter(repeat({}) if metadata is None else metadata), object(), 0
    for array in arrays:
        record: Any = next(records, missing)
        if record is missing:
            raise InputError(f"metadata has {count} dicts, and there are more sequences")
        with _at_index(count):
            pickle.dump((checked_sequence(array), encode_metadata(record)), spool)
        count += 1
    if metadata is not None and next(records, missing) is not missing:
        raise InputError(f"there are {count} sequences, and metadata has more dicts")
    return count


@contextmanager
def _at_index(index: int) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"at index {index}: {error}") from error
