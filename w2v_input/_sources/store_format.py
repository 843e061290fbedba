"""Checks a sequence's rows, and encodes them as bytes.

Reads and writes a store's header: the one row of the SQL table `store`.

Reads and verifies entries: rows of the SQL table `sequences`, which describe sequences.

Creates, checks and migrates a store's SQL tables. docs/format.md describes them.
"""

import json
import math
import operator
import sqlite3
import zlib
from contextlib import closing, suppress
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from google_crc32c import value as crc32c
from numpy.typing import NDArray

from .._io.errors import InputError, UnknownKeyError, check_version
from .store_connections import WRITE, Connection, naming_sequence, unreadable

MAX_BYTES = 900_000_000  # SQLite refuses a row of 1 GB.
_LEVEL = 1  # Higher ones take several times as long, for a few percent.


class RowFormat(NamedTuple):
    """The dtype, shape and encoding of a store's rows. The first sequence sets what is None."""

    dtype: str | None
    shape: tuple[int, ...] | None
    compress: bool
    rounds: bool  # Whether floats may lose digits, as they may if the user chose the dtype.

    @property
    def stored_dtype(self) -> np.dtype:
        return np.dtype(self.dtype).newbyteorder("<")

    @property
    def row_bytes(self) -> int:
        return self.stored_dtype.itemsize * math.prod(self.shape or ())

    def encode(self, array: NDArray) -> NDArray[np.uint8]:
        if array.shape[1:] != self.shape:
            raise InputError(
                f"rows must have the store's shape {self.shape}, got {array.shape[1:]}"
            )
        if len(array) * self.row_bytes > MAX_BYTES:
            raise InputError(f"a sequence may have {MAX_BYTES:,} bytes; cut it into several")
        data = np.ascontiguousarray(self.cast(array)).reshape(-1).view(np.uint8)
        if not self.compress:
            return data
        # Byte shuffle: grouped by position, signs and exponents compress, though last digits don't.
        planes = data.reshape(-1, self.stored_dtype.itemsize).T.tobytes()
        return np.frombuffer(zlib.compress(planes, _LEVEL), np.uint8)

    def cast(self, array: NDArray) -> NDArray:
        if array.dtype == self.stored_dtype:
            return array
        with np.errstate(all="ignore"):
            cast = array.astype(self.stored_dtype)
            if self.rounds and cast.dtype.kind == "f":
                is_kept = np.isfinite(cast) == np.isfinite(array)
            else:
                # The first test misses a change of sign, the second a digit lost in comparing.
                is_kept = (cast.astype(array.dtype) == array) & (cast == array)
                is_kept |= np.isnan(cast) & np.isnan(array)
        if not is_kept.all():
            raise InputError(
                f"the store holds {self.dtype}, which has no {array[~is_kept][0].item()!r}; "
                "convert the sequence first, if it may be changed"
            )
        return cast


@lru_cache
def _name_of(dtype: np.dtype) -> str:
    return dtype.name  # NumPy takes microseconds to build the name.


def checked_dtype(dtype: Any) -> str:
    with suppress(TypeError):
        if np.dtype(dtype).kind in "biuf" and np.dtype(dtype).itemsize <= 8:
            return _name_of(np.dtype(dtype))
    raise InputError(
        f"a store holds booleans, integers or floats of up to 64 bits, got {dtype!s:.60}"
    )


def checked_sequence(sequence: Any) -> NDArray:
    try:
        array = np.asarray(sequence)
    except ValueError as error:
        raise InputError("a sequence's rows must all have one shape") from error
    if not array.ndim or not array.size:
        raise InputError(f"a sequence must be an array with some rows, got {sequence!r:.60}")
    checked_dtype(array.dtype)
    return array


NO_CHECKSUM = -1  # For values that format version 1 wrote.


class Header(NamedTuple):
    name: str
    version: int
    oldest_version: int
    next_id: int
    next_key: int
    size: int
    dtype: str | None
    row_shape: str | None
    compress: int
    rounds: int
    key_sum: int | None = None  # Of key + 1 over all entries, to notice a lost one.

    @property
    def has_checksums(self) -> bool:
        """False in format version 1."""
        return self.key_sum is not None

    @property
    def rows(self) -> RowFormat:
        return _parse_rows(self.dtype, self.row_shape, self.compress, self.rounds)


# Never an UPDATE: a trigger refuses those, to stop writers of format version 1.
_WRITE = f"""
    REPLACE INTO store (rowid, {", ".join(Header._fields)}, checksum)
    VALUES (1, {"?, " * len(Header._fields)} ?)
"""


def checksum_of(columns: tuple) -> int:
    """Returns the CRC-32C of a row's columns, joined by commas. NULL is the empty text."""
    return crc32c(",".join(["" if each is None else str(each) for each in columns]).encode())


def read_header(database: sqlite3.Connection) -> Header:
    try:
        [columns] = database.execute("SELECT * FROM store").fetchall()
        header = Header(*columns[: len(Header._fields)])
        if len(columns) >= len(Header._fields):
            is_intact = checksum_of(header) == columns[-1]
        else:
            is_intact = isinstance(header.name, str) and min(map(operator.index, header[1:6])) >= 0
        if is_intact and header.rows:
            return header
    except (TypeError, ValueError):
        pass
    raise sqlite3.DatabaseError("the table `store` is malformed")


def write_header(database: sqlite3.Connection, header: Header) -> None:
    database.execute(_WRITE, (*header, checksum_of(header)))


@lru_cache  # Every append reads the header.
def _parse_rows(dtype: str | None, shape: str | None, compress: int, rounds: int) -> RowFormat:
    rows = RowFormat(
        None if dtype is None else checked_dtype(dtype),
        None if shape is None else tuple(map(operator.index, json.loads(shape))),
        bool(compress),
        bool(rounds),
    )
    if min(rows.shape or [1]) < 1 or rows.row_bytes > MAX_BYTES:
        raise ValueError(shape)
    return rows


class Entry(NamedTuple):
    key: int
    born: int
    retired: int | None
    id: int
    length: int
    content: int
    metadata: str
    content_checksum: int


_COLUMNS = ", ".join(Entry._fields)
# `header.checksum_of` in SQL, which is faster for a scan.
CHECKSUM = f"crc32c(CAST(printf('{','.join(['%s'] * len(Entry._fields))}', {_COLUMNS}) AS BLOB))"
_MISMATCH = "its entry (id, length and metadata) is corrupt"


def is_intact(header: Header) -> str:
    """Returns the SQL test of an entry. Format version 1 can show only what cannot be right."""
    if header.has_checksums:
        return f"checksum IS {CHECKSUM}"
    return f"""(
        typeof(key) || typeof(id) || typeof(length) || typeof(content) = '{"integer" * 4}'
        AND length BETWEEN 1 AND {MAX_BYTES // header.rows.row_bytes}
        AND metadata LIKE '{{%' AND json_valid(metadata)
    ) IS 1"""


def content_checksum(header: Header) -> str:
    """Returns the SQL for that column, which format version 1 lacks."""
    return "content_checksum" if header.has_checksums else str(NO_CHECKSUM)


def current_key(database: sqlite3.Connection, id: int) -> int:
    query = "SELECT key FROM sequences WHERE id = ? AND retired IS NULL"
    with naming_sequence(id):
        for (key,) in database.execute(query, [id]).fetchall():
            return key
    raise UnknownKeyError(f"there is no sequence {id} in the store")


def intact_entry(database: sqlite3.Connection, header: Header, id: int) -> Entry | None:
    """Returns the current entry of a sequence, or None if that is damaged."""
    query = f"""
        SELECT {", ".join(Entry._fields[:-1])}, {content_checksum(header)} FROM sequences
        WHERE key = ? AND +id = ? AND retired IS NULL AND {is_intact(header)}
    """
    key = current_key(database, id)
    with naming_sequence(id):
        found = database.execute(query, [key, id]).fetchall()
    return Entry(*found[0]) if found else None


def current_entry(database: sqlite3.Connection, header: Header, id: int) -> Entry:
    if entry := intact_entry(database, header, id):
        return entry
    raise unreadable(id, _MISMATCH)


def check_entries(database: sqlite3.Connection, header: Header) -> None:
    """Verifies every entry, since a damaged one may no longer match the query that it should."""
    [(key_sum, damaged_key)] = database.execute(
        "SELECT coalesce(sum(key + 1), 0), "
        f"min(CASE WHEN {is_intact(header)} THEN NULL ELSE key END) FROM sequences"
    ).fetchall()
    if damaged_key is not None:
        raise unreadable(_id_at(database, damaged_key), _MISMATCH)
    if header.has_checksums and key_sum != header.key_sum:
        raise ValueError("entries are missing from the table `sequences`")


def check_index(database: sqlite3.Connection) -> None:
    """Verifies that the index of ids leads to every current entry."""
    lost = database.execute("""
        SELECT id FROM sequences AS entry NOT INDEXED WHERE retired IS NULL AND key IS NOT (
            SELECT key FROM sequences INDEXED BY current WHERE id = entry.id AND retired IS NULL
        )
    """).fetchall()
    if lost:
        raise unreadable(lost[0][0], "the index of ids has lost it")


def _id_at(database: sqlite3.Connection, key: int) -> object:
    """Returns an entry's id, from the index if it can: the entry's own may be what is damaged."""
    indexed = "SELECT id FROM sequences INDEXED BY current WHERE +key = :key AND retired IS NULL"
    own = "SELECT id FROM sequences WHERE key = :key"
    return database.execute(f"SELECT coalesce(({indexed}), ({own}))", {"key": key}).fetchall()[0][0]


_APPLICATION_ID, _VERSION = int.from_bytes(b"w2vs", "big"), 2
# A new store is made as version 1 and migrated, so that all stores have the same tables.
_VERSION_1 = f"""
    CREATE TABLE store (
        name TEXT NOT NULL, version INTEGER NOT NULL, oldest_version INTEGER NOT NULL,
        next_id INTEGER NOT NULL, next_key INTEGER NOT NULL, size INTEGER NOT NULL,
        dtype TEXT, row_shape TEXT, compress INTEGER NOT NULL, rounds INTEGER NOT NULL
    );
    CREATE TABLE sequences (
        key INTEGER PRIMARY KEY, born INTEGER NOT NULL, retired INTEGER, id INTEGER NOT NULL,
        length INTEGER NOT NULL, content INTEGER NOT NULL, metadata TEXT NOT NULL
    );
    CREATE INDEX current ON sequences (id) WHERE retired IS NULL;
    CREATE TABLE contents (content INTEGER PRIMARY KEY, data BLOB NOT NULL);
    INSERT INTO store VALUES (hex(randomblob(8)), 0, 0, 0, 0, 0, NULL, NULL, 0, 0);
    PRAGMA application_id = {_APPLICATION_ID}
"""
_TO_VERSION_2 = (
    "ALTER TABLE store ADD key_sum INTEGER",
    "ALTER TABLE store ADD checksum INTEGER",
    f"ALTER TABLE sequences ADD content_checksum INTEGER NOT NULL DEFAULT {NO_CHECKSUM}",
    "ALTER TABLE sequences ADD checksum INTEGER",
    # A process that opened version 1 may still be running, and would write without checksums.
    """CREATE TRIGGER stop_version_1 BEFORE UPDATE ON store BEGIN
        SELECT raise(ABORT, 'it now has format version 2, so upgrade w2v_input');
    END""",
    f"PRAGMA user_version = {_VERSION}",
)


def header_for_writing(database: sqlite3.Connection) -> Header:
    """Returns the header, after migrating a store of format version 1 in the same transaction."""
    if (header := read_header(database)).has_checksums:
        return header
    for statement in _TO_VERSION_2:
        database.execute(statement)
    database.execute(f"UPDATE sequences SET checksum = {CHECKSUM} WHERE {is_intact(header)}")
    [(key_sum,)] = database.execute("SELECT coalesce(sum(key + 1), 0) FROM sequences").fetchall()
    write_header(database, header := header._replace(key_sum=key_sum))
    return header


def prepare(path: str, dtype: str | None, compress: bool | None) -> None:
    """Creates the store if the file is new. A store with no write yet adopts these options."""

    def needs_initializing(database: sqlite3.Connection) -> bool:
        if is_new := not _has_tables(database):
            database.execute("PRAGMA auto_vacuum = INCREMENTAL")
        else:
            check_format(path, database)
        is_needed = is_new or (not read_header(database).version and (dtype or compress))
        database.execute("PRAGMA journal_mode = WAL")  # A copy by VACUUM INTO has lost it.
        return bool(is_needed)

    def initialize(database: sqlite3.Connection) -> None:
        if not _has_tables(database):  # Another process may have been quicker.
            for statement in _VERSION_1.split(";"):
                database.execute(statement)
        if not (header := header_for_writing(database)).version:
            adopted = header._replace(
                dtype=header.dtype or dtype,
                compress=int(bool(header.compress or compress)),
                rounds=int(bool(header.rounds or dtype)),
            )
            write_header(database, adopted)

    with closing(Connection(path, "rwc")) as connection:
        if connection.run(needs_initializing):
            connection.run(initialize, WRITE)


def check_format(path: str, database: sqlite3.Connection) -> None:
    if _pragma(database, "application_id") != _APPLICATION_ID:
        raise InputError(f"{path!r} is not a sequence store")
    check_version(repr(path), _pragma(database, "user_version"), _VERSION)


def _has_tables(database: sqlite3.Connection) -> bool:
    return database.execute("SELECT count(*) FROM sqlite_master").fetchone()[0] > 0


def _pragma(database: sqlite3.Connection, name: str) -> int:
    return database.execute(f"PRAGMA {name}").fetchone()[0]
