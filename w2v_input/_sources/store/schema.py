"""Creates, checks and migrates a store's SQL tables. docs/format.md describes them."""

import sqlite3
from contextlib import closing

from ..._util.errors import InputError, check_version
from .connections import WRITE, Connection
from .entries import CHECKSUM, is_intact
from .header import NO_CHECKSUM, Header, read_header, write_header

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
