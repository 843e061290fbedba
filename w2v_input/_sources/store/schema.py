"""A store's tables. docs/format.md describes them."""

import json
import sqlite3
import time
from contextlib import suppress
from typing import NamedTuple

from ..._errors import InputError, check_version
from .connections import Connection
from .rows import Rows

_APPLICATION_ID, _VERSION = int.from_bytes(b"w2vs", "big"), 1
_TRIES = 500
_TABLES = """
    CREATE TABLE store (
        name TEXT NOT NULL, version INTEGER NOT NULL, oldest_version INTEGER NOT NULL,
        next_id INTEGER NOT NULL, size INTEGER NOT NULL,
        dtype TEXT, row_shape TEXT, compress INTEGER NOT NULL, rounds INTEGER NOT NULL
    );
    CREATE TABLE sequences (
        born INTEGER PRIMARY KEY, retired INTEGER,
        id INTEGER NOT NULL, length INTEGER NOT NULL, metadata TEXT NOT NULL
    );
    CREATE INDEX current ON sequences (id) WHERE retired IS NULL;
    CREATE TABLE contents (born INTEGER PRIMARY KEY, data BLOB NOT NULL)
"""


class Header(NamedTuple):
    name: str
    version: int
    oldest_version: int
    next_id: int
    size: int
    rows: Rows


def read_header(database: sqlite3.Connection) -> Header:
    *counters, dtype, shape, compress, rounds = database.execute("SELECT * FROM store").fetchone()
    rows = Rows(dtype, shape and tuple(json.loads(shape)), bool(compress), bool(rounds))
    return Header._make([*counters, rows])


def create_if_empty(path: str, dtype: str | None, compress: bool) -> None:
    connection = Connection(path, "rwc")
    with connection.held() as database:
        if _has_tables(database):
            return
        database.execute("PRAGMA auto_vacuum = INCREMENTAL")
        _turn_on_log(database)
    with connection.transaction(writes=True) as database:
        if not _has_tables(database):  # Another process may have been quicker.
            for statement in _TABLES.split(";"):
                database.execute(statement)
            database.execute(
                "INSERT INTO store VALUES (hex(randomblob(8)), 0, 0, 0, 0, ?, NULL, ?, ?)",
                (dtype, compress, dtype is not None),
            )
            database.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
            database.execute(f"PRAGMA user_version = {_VERSION}")


def check_format(path: str, database: sqlite3.Connection) -> None:
    if _pragma(database, "application_id") != _APPLICATION_ID:
        raise InputError(f"{path!r} is not a sequence store")
    check_version(repr(path), _pragma(database, "user_version"), _VERSION)


def _turn_on_log(database: sqlite3.Connection) -> None:
    """SQLite does not wait here when another process is making the same file."""
    for _ in range(_TRIES):
        with suppress(sqlite3.OperationalError):
            database.execute("PRAGMA journal_mode = WAL")
            return
        time.sleep(0.01)
    database.execute("PRAGMA journal_mode = WAL")


def _has_tables(database: sqlite3.Connection) -> bool:
    return database.execute("SELECT count(*) FROM sqlite_master").fetchone()[0] > 0


def _pragma(database: sqlite3.Connection, name: str) -> int:
    return database.execute(f"PRAGMA {name}").fetchone()[0]
