"""What a store's file holds: its SQL tables, and the encoding of rows and metadata.

The *header* is the one row of the table `store`. An *entry* is a row of `sequences`.
docs/format.md describes the columns, and how format version 1 is migrated.
"""

import json
import math
import operator
import re
import sqlite3
import zlib
from collections.abc import Iterable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from google_crc32c import value as crc32c
from numpy.typing import NDArray

from .._io.errors import InputError, UnknownKeyError, check_version
from .columns import Empty, empty_column
from .store_connections import WRITE, Connection, unreadable

COLUMNS = ("id", "length")  # Queries and batches name these as they name metadata.
VALUES = "values"
NO_CHECKSUM = -1  # For values that format version 1 wrote.
MAX_VERSION = (1 << 63) - 1  # Of the store's content. It is SQLite's largest integer.
_MAX_BYTES = 900_000_000  # SQLite refuses a row of 1 GB.
_ZLIB_LEVEL = 1  # Higher ones take several times as long, for a few percent.
_NAME = re.compile(r'(?!.*__)[^"\\\x00-\x1f\ud800-\udfff]+')  # What a JSON path can hold.
_MAX_DEPTH = 200  # Well within the recursion limits of Python and of SQLite.
_MISMATCH = "its entry (id, length and metadata) is corrupt"

_APPLICATION_ID = int.from_bytes(b"w2vs", "big")
_VERSION = 2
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
_VERSION_1_COLUMNS = 10  # Of the header.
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

# An entry's `checksum_of` in SQL, which is faster for a scan.
_CHECKSUM = """crc32c(CAST(printf(
    '%s,%s,%s,%s,%s,%s,%s,%s', key, born, retired, id, length, content, metadata, content_checksum
) AS BLOB))"""

as_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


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

    def empty(self, *shape: int, allocate: Empty = empty_column) -> NDArray:
        return allocate((*shape, *(self.shape or ())), self.stored_dtype)

    def encode(self, array: NDArray) -> NDArray[np.uint8]:
        if array.shape[1:] != self.shape:
            raise InputError(
                f"rows must have the store's shape {self.shape}, got {array.shape[1:]}"
            )
        if len(array) * self.row_bytes > _MAX_BYTES:
            raise InputError(f"a sequence may have {_MAX_BYTES:,} bytes; cut it into several")

        data = np.ascontiguousarray(self.cast(array)).reshape(-1).view(np.uint8)
        if not self.compress:
            return data
        # Byte shuffle: all first bytes, then all second ones, so that signs and exponents compress.
        planes = data.reshape(-1, self.stored_dtype.itemsize).T.tobytes()
        return np.frombuffer(zlib.compress(planes, _ZLIB_LEVEL), np.uint8)

    def cast(self, array: NDArray) -> NDArray:
        """Converts to the store's dtype. Refuses to change a value, except as `rounds` allows."""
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


def checked_dtype(dtype: Any) -> np.dtype:
    with suppress(TypeError):
        if np.dtype(dtype).kind in "biuf" and np.dtype(dtype).itemsize <= 8:
            return np.dtype(dtype)
    raise InputError(
        f"a store holds booleans, integers or floats of up to 64 bits, got {dtype!s:.60}"
    )


def checked_sequence(sequence: Any) -> NDArray:
    if np.ma.is_masked(sequence):
        raise InputError("a store keeps no mask; give array.filled(value)")
    try:
        array = np.asarray(sequence)
    except ValueError as error:
        raise InputError("a sequence's rows must all have one shape") from error
    if not array.ndim or not array.size:
        raise InputError(f"a sequence must be an array with some rows, got {sequence!r:.60}")
    checked_dtype(array.dtype)
    return array


def encode_metadata(metadata: Mapping[str, Any]) -> str:
    if not isinstance(metadata, Mapping):
        raise InputError(f"metadata must be a dict, got {metadata!r:.60}")
    for name in metadata:
        if name == "metadata":
            raise InputError("give metadata as keywords: append(array, **metadata)")
        if name in (*COLUMNS, VALUES, "version"):
            raise InputError(f"the store has its own {name!r}; give the metadata another name")
        json_path(name)
    return as_json({name: json_value(name, value) for name, value in metadata.items()})


def json_path(name: object) -> str:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise InputError(
            "a metadata name must be text with no double quote, backslash, control character or "
            f"double underscore, got {name!r:.60}"
        )
    return f'$."{name}"'


def json_value(name: str, value: Any, depth: int = 0) -> Any:
    """Converts a value to JSON types. Refuses what would not round-trip, or no query could find."""
    if depth > _MAX_DEPTH:
        raise InputError(f"{name!r:.60} contains itself, or is nested over {_MAX_DEPTH} deep")
    if hasattr(value, "tolist") and getattr(getattr(value, "dtype", None), "kind", "") != "M":
        value = value.tolist()  # Arrays and their scalars, NumPy's or PyTorch's.
    if isinstance(value, list | tuple):
        return [json_value(name, each, depth + 1) for each in value]
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {
            json_value(name, key): json_value(name, each, depth + 1) for key, each in value.items()
        }
    if (
        value is None
        or (isinstance(value, int) and -(1 << 63) <= value < 1 << 63)
        or (isinstance(value, float) and math.isfinite(value))
        or (isinstance(value, str) and not re.search("[\0\ud800-\udfff]", value))
    ):
        return value
    raise InputError(
        f"{name!r:.60} must be None, a boolean, an int64, a finite float, valid text with no NUL, "
        f"or a list or dict of those; got {value!r:.60}"
    )


class Entry(NamedTuple):
    key: int
    born: int
    retired: int | None
    id: int
    length: int
    content: int
    metadata: str
    content_checksum: int


@dataclass
class Header:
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
    key_sum: Any = None  # Of key + 1 over all entries, to notice a lost one. None in version 1.

    @property
    def rows(self) -> RowFormat:
        return _parse_rows(self.dtype, self.row_shape, self.compress, self.rounds)


@lru_cache  # Every append reads the header.
def _parse_rows(dtype: str | None, shape: str | None, compress: int, rounds: int) -> RowFormat:
    rows = RowFormat(
        None if dtype is None else checked_dtype(dtype).name,
        None if shape is None else tuple(map(operator.index, json.loads(shape))),
        bool(compress),
        bool(rounds),
    )
    if min(rows.shape or [1]) < 1 or rows.row_bytes > _MAX_BYTES:
        raise ValueError(shape)
    return rows


def checksum_of(columns: Iterable) -> int:
    """Returns the CRC-32C of a row's columns, joined by commas. NULL is the empty text."""
    return crc32c(",".join(["" if each is None else str(each) for each in columns]).encode())


def read_header(connection: sqlite3.Connection) -> Header:
    with suppress(TypeError, ValueError):
        [columns] = connection.execute("SELECT * FROM store").fetchall()
        if len(columns) == _VERSION_1_COLUMNS:
            header = Header(*columns)
            is_intact = isinstance(header.name, str) and min(map(operator.index, columns[1:6])) >= 0
        else:
            header = Header(*columns[:-1])
            is_intact = checksum_of(columns[:-1]) == columns[-1]
        if is_intact and header.rows:
            return header
    raise sqlite3.DatabaseError("the table `store` is malformed")


class Tables:
    """A store's SQL tables within one transaction, with their checks."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self.connection = connection
        self.execute = connection.execute
        self.header = read_header(connection)

    @property
    def has_checksums(self) -> bool:
        return self.header.key_sum is not None

    @property
    def is_intact(self) -> str:
        """The SQL test of an entry. Without checksums, it finds only impossible values."""
        # A forged entry can have a valid checksum, and a huge length would overflow as bytes.
        fits = f"length BETWEEN 1 AND {_MAX_BYTES // self.header.rows.row_bytes}"
        if self.has_checksums:
            return f"(checksum IS {_CHECKSUM} AND {fits})"
        return f"""(
            typeof(key) || typeof(id) || typeof(length) || typeof(content) = '{"integer" * 4}'
            AND {fits}
            AND metadata LIKE '{{%' AND json_valid(metadata)
        ) IS 1"""

    @property
    def content_checksum(self) -> str:
        """The SQL for that column, which format version 1 lacks."""
        return "content_checksum" if self.has_checksums else str(NO_CHECKSUM)

    def find(self, id: int) -> tuple[int, Entry | None]:
        """Returns a sequence's current key, and its entry unless that is damaged."""
        in_index = "SELECT key FROM sequences WHERE id = ? AND retired IS NULL"
        in_table = f"""
            SELECT key, born, retired, id, length, content, metadata, {self.content_checksum}
            FROM sequences WHERE key = ? AND +id = ? AND retired IS NULL AND {self.is_intact}
        """
        keys = self.execute(in_index, [id]).fetchone()
        if keys is None:
            raise UnknownKeyError(f"there is no sequence {id} in the store")
        columns = self.execute(in_table, [keys[0], id]).fetchone()
        return keys[0], Entry(*columns) if columns else None

    def entry(self, id: int) -> Entry:
        _, entry = self.find(id)
        if entry is None:
            raise unreadable(id, _MISMATCH)
        return entry

    def check_entries(self) -> None:
        """Verifies every entry, since a damaged one may no longer match a query that it should."""
        [(key_sum, damaged_key)] = self.execute(
            "SELECT coalesce(sum(key + 1), 0), "
            f"min(CASE WHEN {self.is_intact} THEN NULL ELSE key END) FROM sequences"
        ).fetchall()
        if damaged_key is not None:
            # The index is asked first, since the entry's own id may be what is damaged.
            query = """SELECT coalesce(
                (SELECT id FROM sequences INDEXED BY current WHERE +key = ? AND retired IS NULL),
                (SELECT id FROM sequences WHERE key = ?)
            )"""
            [(id,)] = self.execute(query, [damaged_key] * 2).fetchall()
            raise unreadable(id, _MISMATCH)
        if self.has_checksums and key_sum != self.header.key_sum:
            raise ValueError("entries are missing from the table `sequences`")

    def check_index(self) -> None:
        """Verifies that the index of ids leads to every current entry."""
        lost = self.execute("""
            SELECT id FROM sequences AS entry NOT INDEXED WHERE retired IS NULL AND key IS NOT (
                SELECT key FROM sequences INDEXED BY current WHERE id = entry.id AND retired IS NULL
            )
        """).fetchall()
        if lost:
            raise unreadable(lost[0][0], "the index of ids has lost it")

    def migrate(self) -> None:
        """Upgrades format version 1 to 2. Every write begins with this."""
        if not self.has_checksums:
            for statement in _TO_VERSION_2:
                self.execute(statement)
            self.execute(f"UPDATE sequences SET checksum = {_CHECKSUM} WHERE {self.is_intact}")
            total = self.execute("SELECT coalesce(sum(key + 1), 0) FROM sequences")
            [(self.header.key_sum,)] = total.fetchall()

    def write_header(self) -> None:
        """Replaces the row. A trigger refuses an UPDATE, to stop writers of format version 1."""
        columns = vars(self.header)
        names = ", ".join(columns)
        marks = "?, " * len(columns)
        self.execute(
            f"REPLACE INTO store (rowid, {names}, checksum) VALUES (1, {marks} ?)",
            [*columns.values(), checksum_of(columns.values())],
        )


def prepare(path: str, dtype: str | None, compress: bool | None) -> None:
    """Creates the store if the file is new. A store with no write yet adopts these options."""

    def needs_initializing(connection: sqlite3.Connection) -> bool:
        if is_new := _is_empty(connection):
            connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
        is_needed = is_new or (not check_format(path, connection).version and (dtype or compress))
        connection.execute("PRAGMA journal_mode = WAL")  # A copy by VACUUM INTO has lost it.
        return bool(is_needed)

    def initialize(connection: sqlite3.Connection) -> None:
        if _is_empty(connection):  # Another process may have been quicker.
            for statement in _VERSION_1.split(";"):
                connection.execute(statement)

        tables = Tables(connection)
        tables.migrate()
        header = tables.header
        if not header.version:
            header.dtype = header.dtype or dtype
            header.compress = int(bool(header.compress or compress))
            header.rounds = int(bool(header.rounds or dtype))
        tables.write_header()

    with closing(Connection(path, "rwc")) as creator:
        if creator.run(needs_initializing):
            creator.run(initialize, WRITE)


def check_format(path: str, connection: sqlite3.Connection) -> Header:
    """Refuses a file that is not a store of a known format version. Returns its header."""
    if connection.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
        raise InputError(f"{path!r} is not a sequence store")
    check_version(repr(path), connection.execute("PRAGMA user_version").fetchone()[0], _VERSION)
    return read_header(connection)


def _is_empty(connection: sqlite3.Connection) -> bool:
    return not connection.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]
