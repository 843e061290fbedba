"""Reads and verifies entries: rows of the SQL table `sequences`, which describe sequences."""

import sqlite3
from typing import NamedTuple

from ..._util.errors import UnknownKeyError
from .connections import naming_sequence, unreadable
from .header import NO_CHECKSUM, Header
from .rows import MAX_BYTES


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
