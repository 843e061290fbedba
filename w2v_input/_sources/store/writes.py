"""Changes to a store. Nothing is overwritten, so that snapshots stay whole until `reclaim`."""

import json
import operator
import pickle
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from itertools import repeat
from typing import IO, Any

from google_crc32c import value as crc32c
from numpy.typing import NDArray

from ..._util.errors import InputError, UnknownKeyError
from .connections import READ, WRITE, ReaderPool, unreadable
from .entries import Entry, check_entries, current_entry, current_key, intact_entry
from .header import checksum_of, read_header, write_header
from .metadata import encode_metadata
from .rows import checked_sequence
from .schema import header_for_writing
from .writer import Writer

SPOOL_BYTES = 64 << 20  # Held in memory. More goes to a temporary file.
_RECLAIM_SEQUENCES, _RECLAIM_PAGES = 1000, 4096  # In one commit. Other writers wait that long.


def checked_id(id: Any) -> int:
    """Returns an id as an int. Refuses booleans, or a mask would pass for a list of 0s and 1s."""
    if isinstance(id, bool) or "bool" in str(getattr(id, "dtype", "")):
        raise InputError("an id must be an integer, got a boolean")
    with suppress(TypeError):
        if abs(number := operator.index(id)) < 1 << 63:
            return number
    raise UnknownKeyError(f"there is no sequence {id!r:.60}: an id is an integer")


class Change:
    """The writes of one transaction, which takes the store to its next version."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self.database, self.written = database, 0
        self._header = header = header_for_writing(database)
        self._version, self._size, self._rows = header.version + 1, header.size, header.rows
        self._next_id, self._next_key = header.next_id, header.next_key
        self._oldest_version, self._key_sum = header.oldest_version, header.key_sum or 0

    def add(self, array: NDArray, metadata: str, id: int | None = None) -> int:
        if id is None:
            id, self._next_id = self._next_id, self._next_id + 1
        if self._rows.shape is None:  # The first sequence sets the format.
            dtype = self._rows.dtype or array.dtype.name
            self._rows = self._rows._replace(dtype=dtype, shape=array.shape[1:])
        data = self._rows.encode(array)
        self.database.execute("INSERT INTO contents VALUES (?, ?)", (self._next_key, data.data))
        self.written += len(data)
        self._add_entry(id, len(array), self._next_key, metadata, crc32c(data))
        return id

    def add_spooled(self, spool: IO[bytes], count: int) -> list[int]:
        spool.seek(0)
        ids = []
        for index in range(count):
            with _at_index(index):
                ids.append(self.add(*pickle.load(spool)))
        return ids

    def replace(self, id: int, array: NDArray | None, named: dict[str, Any]) -> None:
        earlier = current_entry(self.database, self._header, id)
        self._retire(earlier)
        text = encode_metadata(json.loads(earlier.metadata) | named)
        if array is None:
            self._add_entry(id, earlier.length, earlier.content, text, earlier.content_checksum)
        else:
            self.add(array, text, id)

    def delete(self, id: int) -> None:
        if entry := intact_entry(self.database, self._header, id):
            self._retire(entry)
        else:
            self._remove_damaged(id)

    def finish(self) -> None:
        header = self._header._replace(
            version=self._version,
            oldest_version=self._oldest_version,
            next_id=self._next_id,
            next_key=self._next_key,
            size=self._size,
            dtype=self._rows.dtype,
            row_shape=self._header.row_shape or _shape_as_json(self._rows.shape),
            key_sum=self._key_sum,
        )
        write_header(self.database, header)

    def _add_entry(self, id: int, length: int, content: int, metadata: str, checksum: int) -> None:
        entry = Entry(self._next_key, self._version, None, id, length, content, metadata, checksum)
        self.database.execute(
            "INSERT INTO sequences VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", (*entry, checksum_of(entry))
        )
        self._next_key, self._size = self._next_key + 1, self._size + 1
        self._key_sum += entry.key + 1

    def _retire(self, entry: Entry) -> None:
        self.database.execute(
            "UPDATE sequences SET retired = ?, checksum = ? WHERE key = ?",
            (self._version, checksum_of(entry._replace(retired=self._version)), entry.key),
        )
        self._size -= 1

    def _remove_damaged(self, id: int) -> None:
        """Removes an entry that would fail every query. That ends the earlier versions."""
        key = current_key(self.database, id)
        removal = "DELETE FROM sequences WHERE key = ? AND +id = ?"
        if not self.database.execute(removal, [key, id]).rowcount:
            raise unreadable(id, "its entry does not match the index of ids")
        self._size, self._key_sum = self._size - 1, self._key_sum - (key + 1)
        self._oldest_version = self._version


def _shape_as_json(shape: tuple[int, ...] | None) -> str | None:
    return None if shape is None else json.dumps(shape)


def reclaim(readers: ReaderPool, connection: Writer, keep_version: int) -> None:
    """Deletes old versions in short commits, so it needs no spare disk and is safe to kill."""
    query = """
        SELECT key, retired, content,
            content IN (SELECT content FROM sequences WHERE retired IS NULL OR retired > :kept)
        FROM sequences WHERE retired <= :kept
    """

    def find(database: sqlite3.Connection) -> list[Any]:
        check_entries(database, read_header(database))  # Damage could make live values look unused.
        return database.execute(query, {"kept": keep_version}).fetchall()

    found = readers.run(find, READ)
    oldest_version = max((retired for _, retired, _, _ in found), default=0)
    for start in range(0, len(found), _RECLAIM_SEQUENCES):
        part = found[start : start + _RECLAIM_SEQUENCES]
        connection.run(partial(_remove, part, oldest_version), WRITE)
        connection.after_commit()

    [free] = connection.run(lambda db: db.execute("PRAGMA freelist_count").fetchone())
    for _ in range(0, free, _RECLAIM_PAGES):
        # `execute` would stop after the first page.
        connection.run(lambda db: db.executescript(f"PRAGMA incremental_vacuum({_RECLAIM_PAGES})"))
        connection.after_commit()
    connection.checkpoint("TRUNCATE")


def _remove(found: list[Any], oldest_version: int, database: sqlite3.Connection) -> None:
    header, removed = header_for_writing(database), 0
    for key, _, content, is_needed in found:
        # Another process may have been quicker.
        removed += (key + 1) * database.execute(
            "DELETE FROM sequences WHERE key = ?", [key]
        ).rowcount
        if not is_needed:
            database.execute("DELETE FROM contents WHERE content = ?", [content])
    oldest_version, key_sum = max(header.oldest_version, oldest_version), header.key_sum or 0
    write_header(
        database, header._replace(oldest_version=oldest_version, key_sum=key_sum - removed)
    )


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
