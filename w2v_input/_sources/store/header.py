"""Reads and writes a store's header: the one row of the SQL table `store`."""

import json
import operator
import sqlite3
from functools import lru_cache
from typing import NamedTuple

from google_crc32c import value as crc32c

from .rows import MAX_BYTES, RowFormat, checked_dtype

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
