"""`SequenceStore`: the source for variable-length sequences that can be queried and changed.

A write overwrites nothing: it adds entries, and marks earlier ones as retired.
So every version of the store stays whole until `reclaim`.
"""

import json
import operator
import os
import pickle
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from functools import partial
from itertools import repeat
from tempfile import SpooledTemporaryFile
from typing import IO, Any

import numpy as np
from google_crc32c import value as crc32c
from numpy.typing import ArrayLike, DTypeLike, NDArray

from .._io.errors import InputError, UnknownKeyError, check_bool, check_integer
from .._io.files import PathLike
from .._io.paths import local_path, make_folders
from .store_connections import Database, Result, unreadable
from .store_format import (
    MAX_VERSION,
    Entry,
    Tables,
    check_format,
    checked_dtype,
    checked_sequence,
    checksum_of,
    encode_metadata,
    prepare,
    read_header,
)
from .store_selection import SELECTED, RowRanges, Selection, condition_for

_SPOOL_BYTES = 64 << 20  # Held in memory. More goes to a temporary file.
# The most that `reclaim` does in one commit, for which other writers wait.
_RECLAIM_SEQUENCES = 1000
_RECLAIM_PAGES = 4096


class SequenceStore:
    """Stores variable-length sequences with metadata, in one file that processes can share.

        store = SequenceStore("episodes.db")
        id = store.append(rows, reward=3.5)
        model.fit(store.select(reward__gt=0).batches(64, fields=("values", "reward")).dataset())

    Like a dict, it maps ids to arrays. A write that has returned is on the disk, and survives a
    power cut.

    Args:
        path: A file on a local disk. It is created if it does not exist.
        dtype: The dtype that a new store converts sequences to. By default, the first sequence's.
        compress: Whether a new store compresses its sequences.
        read_only: Refuse writes, and do not create a missing store.
        sync: Wait for the disk in every write. Without that, single appends are faster, and a power
            cut can lose the last ones, whose ids are used again. They still survive `kill -9`.
    """

    def __init__(
        self,
        path: PathLike,
        *,
        dtype: DTypeLike | None = None,
        compress: bool | None = None,
        read_only: bool = False,
        sync: bool = True,
    ) -> None:
        self._path = name = os.path.abspath(local_path(path, "path"))
        dtype = None if dtype is None else checked_dtype(dtype).name
        compress = None if compress is None else check_bool("compress", compress)
        sync = check_bool("sync", sync)
        if os.path.isdir(name):
            raise InputError(f"{name!r} is a folder, and a store is one file")
        if read_only and not os.path.exists(name):
            raise InputError(f"there is no store {name!r}")

        if not read_only:
            make_folders(os.path.dirname(name))
            prepare(name, dtype, compress)
        self._database = Database(name, read_only, sync)
        self._is_index_checked = False

        with closing(self._database):  # A file that is refused must not stay locked.
            rows = self._database.read(partial(check_format, name)).rows
        for option, given in {"dtype": dtype, "compress": compress}.items():
            if given is not None and given != (stored := getattr(rows, option)):
                raise InputError(f"{name!r} was made with {option}={stored}, got {given!s:.60}")

    @property
    def version(self) -> int:
        """The store's version, which every write increases. `select(version)` reads an old one."""
        return self._database.read(read_header, transaction=None).version

    def __len__(self) -> int:
        return self._database.read(read_header, transaction=None).size

    def __iter__(self) -> Iterator[int]:
        """Yields the ids, as a dict yields its keys."""
        return iter(self.select().ids)

    def __contains__(self, id: object) -> bool:
        with suppress(KeyError):
            return self._look_up(id, lambda tables, entry: True)
        return False

    def __getitem__(self, id: int) -> NDArray:
        return self._look_up(id, _read_values)

    def metadata(self, id: int) -> dict[str, Any]:
        """Returns the metadata of a sequence, as a dict."""
        return json.loads(self._look_up(id, lambda tables, entry: entry.metadata))

    def select(self, /, version: int | None = None, **query: Any) -> Selection:
        """Selects the sequences whose metadata, `id` and `length` match all of a query.

            store.select(split="train", reward__gt=0, speaker__in=[1, 2], length__ge=100)

        Missing metadata equals None, so `__ne` matches it. Numbers never match text. For ranks to
        take in new sequences, select again and call `set_epoch`, not `load_state_dict`.

        Args:
            version: An earlier `version` of the store. By default, the current one.
            query: `name=value`, or a name with `__ne`, `__lt`, `__le`, `__gt`, `__ge` or `__in`.
        """
        if version is not None:
            version = check_integer("version", version, minimum=0, maximum=self.version)
        selection = Selection(self._database, condition_for(query), version)
        if not selection._is_complete:
            raise InputError(f"reclaim() has removed version {version} from {self._path!r}")
        return selection

    def append(self, array: ArrayLike, /, **metadata: Any) -> int:
        """Adds a sequence, and returns its id. Ids count from 0, and are never reused."""
        sequence = checked_sequence(array)
        text = encode_metadata(metadata)
        return self._write(lambda change: change.add(sequence, text))

    def extend(
        self, arrays: Iterable[ArrayLike], metadata: Iterable[Mapping[str, Any]] | None = None
    ) -> list[int]:
        """Adds many sequences in one transaction (all or none), and returns their ids."""
        self._database.check_writable()
        # The user's iterables may be slow, fork, or use the store. None of that may happen under
        # its lock, so all input is spooled before the transaction begins.
        with SpooledTemporaryFile(_SPOOL_BYTES, dir=os.path.dirname(self._path)) as spool:
            count = _fill_spool(spool, arrays, metadata)
            return self._write(lambda change: change.add_spooled(spool, count))

    def replace(self, id: int, array: ArrayLike | None = None, /, **metadata: Any) -> None:
        """Replaces a sequence's values, its metadata or both. What is not given is kept."""
        number = _checked_id(id)
        named = json.loads(encode_metadata(metadata))
        sequence = None if array is None else checked_sequence(array)
        self._write(lambda change: change.replace(number, sequence, named))

    def delete(self, ids: int | Iterable[int] | Selection) -> None:
        """Deletes sequences in one transaction (all or none). `reclaim` frees their space."""
        given: Any = ids.ids if isinstance(ids, Selection) else ids
        numbers = set(map(_checked_id, given if np.iterable(given) else [given]))
        self._write(lambda change: list(map(change.delete, sorted(numbers))))

    def reclaim(self, keep_version: int | None = None) -> None:
        """Frees the disk space of deleted and replaced sequences.

        Args:
            keep_version: The oldest version still in use, by a selection or a saved state. By
                default only the present one is kept.
        """
        self._database.check_writable()
        keep_version = self.version if keep_version is None else keep_version
        _reclaim(self._database, check_integer("keep_version", keep_version, 0, MAX_VERSION))

    def close(self) -> None:
        """Closes the store until its next use. The last to close it merges its log into it."""
        self._database.close()

    def __enter__(self) -> "SequenceStore":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"SequenceStore({self._path!r})"

    def _as_corpus(self) -> Selection:
        """Selects everything. `stage` and `train` call this, since iterating a store gives ids."""
        return self.select()

    def _write(self, work: Callable[["_Change"], Result]) -> Result:
        """Runs `work` in one transaction, which takes the store to its next version."""

        def commit(connection: sqlite3.Connection) -> tuple[Result, int]:
            change = _Change(connection)
            change.header.version += 1
            result = work(change)
            change.write_header()
            return result, change.written

        result, written = self._database.write(commit)
        self._database.after_commit(written)
        return result

    def _look_up(self, id: object, use: Callable[[Tables, Entry], Result]) -> Result:
        """Finds a sequence, and calls `use` in the same transaction."""
        number = _checked_id(id)

        def read(connection: sqlite3.Connection) -> Result:
            tables = Tables(connection)
            try:
                return use(tables, tables.entry(number))
            except UnknownKeyError:
                # It was deleted, or the index is damaged. Checking takes a scan, so do it once.
                if 0 <= number < tables.header.next_id and not self._is_index_checked:
                    tables.check_index()
                    self._is_index_checked = True
                raise

        return self._database.read(read)


def _read_values(tables: Tables, entry: Entry) -> NDArray:
    selected = entry.id, entry.key, entry.content, entry.content_checksum, entry.length
    values = tables.header.rows.empty(entry.length)
    RowRanges.whole(np.array([selected], SELECTED)).copy(values, tables.header, tables.connection)
    return values


def _checked_id(id: Any) -> int:
    """Returns an id as an int. Refuses booleans, or a mask would pass for a list of 0s and 1s."""
    if isinstance(id, bool) or "bool" in str(getattr(id, "dtype", "")):
        raise InputError("an id must be an integer, got a boolean")
    with suppress(TypeError):
        if abs(number := operator.index(id)) < 1 << 63:
            return number
    raise UnknownKeyError(f"there is no sequence {id!r:.60}: an id is an integer")


def _fill_spool(spool: IO[bytes], arrays: Iterable[Any], metadata: Iterable[Any] | None) -> int:
    """Checks and pickles the sequences, and returns how many."""
    if isinstance(metadata, Mapping):
        raise InputError("metadata must be a list, with a dict for each sequence")

    records = iter(repeat({}) if metadata is None else metadata)
    missing = object()
    count = 0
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


class _Change(Tables):
    """The writes of one transaction. They update `header`, which the caller then writes."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        super().__init__(connection)
        self.migrate()
        self.written = 0  # Bytes of values.

    def add(self, array: NDArray, metadata: str, id: int | None = None) -> int:
        header = self.header
        rows = self.header.rows
        if id is None:
            id = header.next_id
            header.next_id += 1
        if rows.shape is None:  # The first sequence sets the format.
            rows = rows._replace(dtype=rows.dtype or array.dtype.name, shape=array.shape[1:])
            header.dtype = rows.dtype
            header.row_shape = json.dumps(rows.shape)

        data = rows.encode(array)
        self.execute("INSERT INTO contents VALUES (?, ?)", (header.next_key, data.data))
        self.written += len(data)
        self._add_entry(id, len(array), header.next_key, metadata, crc32c(data))
        return id

    def add_spooled(self, spool: IO[bytes], count: int) -> list[int]:
        spool.seek(0)
        ids = []
        for index in range(count):
            with _at_index(index):
                ids.append(self.add(*pickle.load(spool)))
        return ids

    def replace(self, id: int, array: NDArray | None, named: dict[str, Any]) -> None:
        earlier = self.entry(id)
        self._retire(earlier)
        text = encode_metadata(json.loads(earlier.metadata) | named)
        if array is None:
            self._add_entry(id, earlier.length, earlier.content, text, earlier.content_checksum)
        else:
            self.add(array, text, id)

    def delete(self, id: int) -> None:
        """Retires a sequence. A damaged entry would fail every query, so that is removed."""
        key, entry = self.find(id)
        if entry:
            self._retire(entry)
        elif self.execute("DELETE FROM sequences WHERE key = ? AND +id = ?", [key, id]).rowcount:
            self.header.size -= 1
            self.header.key_sum -= key + 1
            self.header.oldest_version = self.header.version  # Earlier ones now lack a sequence.
        else:
            raise unreadable(id, "its entry does not match the index of ids")

    def _add_entry(self, id: int, length: int, content: int, metadata: str, checksum: int) -> None:
        header = self.header
        key = header.next_key
        entry = Entry(key, header.version, None, id, length, content, metadata, checksum)
        row = *entry, checksum_of(entry)
        self.execute("INSERT INTO sequences VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", row)
        header.next_key += 1
        header.size += 1
        header.key_sum += key + 1

    def _retire(self, entry: Entry) -> None:
        retired = entry._replace(retired=self.header.version)
        update = "UPDATE sequences SET retired = ?, checksum = ? WHERE key = ?"
        self.execute(update, (retired.retired, checksum_of(retired), entry.key))
        self.header.size -= 1


def _reclaim(database: Database, keep_version: int) -> None:
    """Deletes old versions in short commits, so it needs no spare disk and is safe to kill."""
    query = """
        SELECT key, retired, content,
            content IN (SELECT content FROM sequences WHERE retired IS NULL OR retired > :kept)
        FROM sequences WHERE retired <= :kept
    """

    def find(connection: sqlite3.Connection) -> list[Any]:
        Tables(connection).check_entries()  # Damage could make live values look unused.
        return connection.execute(query, {"kept": keep_version}).fetchall()

    def remove(part: list[Any], connection: sqlite3.Connection) -> None:
        change = _Change(connection)
        for key, _, content, is_needed in part:
            # Another process may have been quicker.
            if change.execute("DELETE FROM sequences WHERE key = ?", [key]).rowcount:
                change.header.key_sum -= key + 1
            if not is_needed:
                change.execute("DELETE FROM contents WHERE content = ?", [content])
        change.header.oldest_version = max(change.header.oldest_version, oldest_version)
        change.write_header()

    found = database.read(find)
    oldest_version = max((retired for _, retired, _, _ in found), default=0)
    for start in range(0, len(found), _RECLAIM_SEQUENCES):
        database.write(partial(remove, found[start : start + _RECLAIM_SEQUENCES]))
        database.after_commit()

    count = "PRAGMA freelist_count"
    [free] = database.read(lambda connection: connection.execute(count).fetchone())
    vacuum = f"PRAGMA incremental_vacuum({_RECLAIM_PAGES})"
    for _ in range(0, free, _RECLAIM_PAGES):
        # `execute` would stop after the first page.
        database.write(lambda connection: connection.executescript(vacuum), transaction=None)
        database.after_commit()
    database.checkpoint("TRUNCATE")
