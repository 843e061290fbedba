"""Creates and checks a store's SQL tables. docs/format.md describes them."""

import json
import operator
import sqlite3
from contextlib import closing
from functools import lru_cache
from typing import NamedTuple

from ..._util.errors import InputError, check_version
from .connections import WRITE, Connection
from .contents import RowFormat, checked_dtype

_APPLICATION_ID, _VERSION = int.from_bytes(b"w2vs", "big"), 1
_STATEMENTS = f"""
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
    PRAGMA application_id = {_APPLICATION_ID};
    PRAGMA user_version = {_VERSION}
"""


class Header(NamedTuple):
    name: str
    version: int
    oldest_version: int
    next_id: int
    next_key: int
    size: int
    rows: RowFormat


_HEADER = f"SELECT {', '.join(Header._fields[:-1])}, dtype, row_shape, compress, rounds FROM store"


def read_header(database: sqlite3.Connection) -> Header:
    try:
        [(name, *counters, dtype, shape, compress, rounds)] = database.execute(_HEADER)
        rows = _parse_rows(dtype, shape, compress, rounds)
        return Header._make([str(name), *map(int, counters), rows])
    except (TypeError, ValueError) as error:
        raise sqlite3.DatabaseError("the table `store` is malformed") from error


@lru_cache  # Every append reads the header.
def _parse_rows(dtype: str | None, shape: str | None, compress: int, rounds: int) -> RowFormat:
    return RowFormat(
        None if dtype is None else checked_dtype(dtype),
        None if shape is None else tuple(map(operator.index, json.loads(shape))),
        bool(compress),
        bool(rounds),
    )


def prepare(path: str, dtype: str | None, compress: bool | None) -> None:
    """Creates the store if the file is new. A store with no write yet adopts these options."""

    def needs_initializing(database: sqlite3.Connection) -> bool:
        if _has_tables(database):
            check_format(path, database)
            return not read_header(database).version and (dtype, compress) != (None, None)
        database.execute("PRAGMA auto_vacuum = INCREMENTAL")
        database.execute("PRAGMA journal_mode = WAL")
        return True

    def initialize(database: sqlite3.Connection) -> None:
        if not _has_tables(database):  # Another process may have been quicker.
            for statement in _STATEMENTS.split(";"):
                database.execute(statement)
        database.execute(
            "UPDATE store SET dtype = coalesce(dtype, ?), rounds = rounds OR ?, "
            "compress = compress OR ? WHERE version = 0",
            (dtype, dtype is not None, bool(compress)),
        )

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
