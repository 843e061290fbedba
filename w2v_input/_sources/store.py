"""Changes to a store. Nothing is overwritten, so that snapshots stay whole until `reclaim`.

`Selection`: what `SequenceStore.select` returns.

`SequenceStore`: the source for variable-length sequences that can be queried and changed.
"""

import json
import operator
import os
import pickle
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from itertools import repeat
from numbers import Real
from tempfile import SpooledTemporaryFile
from typing import IO, Any

import numpy as np
from google_crc32c import value as crc32c
from numpy.typing import ArrayLike, DTypeLike, NDArray

from .._io.defaults import DEFAULT_SEED
from .._io.errors import InputError, UnknownKeyError, check_bool, check_choice, check_integer
from .._io.files import PathLike
from .._io.paths import local_path, make_folders
from . import store_format as schema
from .batches import Batches
from .source import Serving
from .store_connections import READ, WRITE, ReaderPool, Result, Writer, unreadable
from .store_format import (
    Entry,
    Header,
    check_entries,
    check_index,
    checked_dtype,
    checked_sequence,
    checksum_of,
    current_entry,
    current_key,
    header_for_writing,
    intact_entry,
    read_header,
    write_header,
)
from .store_reads import (
    LAYOUTS,
    VALUES,
    BatchOptions,
    Contents,
    ReclaimedError,
    RowRanges,
    SequenceSource,
    Snapshot,
    condition,
    encode_metadata,
)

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


_READ_BYTES = 1 << 22
_PARALLEL_BYTES = 1 << 16  # For shorter sequences, passing the GIL costs more than threads gain.


class StoreBatches(Batches):
    """The `Batches` of a `Selection`."""

    _source: SequenceSource

    @property
    def version(self) -> int:
        """The version of the store that was last served, which `reclaim` must keep."""
        return self._source.snapshot["store_version"]


class Selection:
    """A snapshot of the sequences that matched a query. Later writes do not change it."""

    def __init__(self, snapshot: Snapshot, is_pinned: bool) -> None:
        self._snapshot, self._is_pinned = snapshot, is_pinned

    @property
    def version(self) -> int:
        """The version of the store that the sequences were selected from."""
        return self._snapshot.version

    @property
    def ids(self) -> list[int]:
        """The ids of the selected sequences, in ascending order."""
        return self._snapshot.ids.tolist()

    def __len__(self) -> int:
        return len(self._snapshot.ids)

    def __iter__(self) -> Iterator[NDArray]:
        """Yields the sequences as arrays, in the order of `ids`."""
        snapshot, contents = self._snapshot, self._snapshot.contents
        if len(self):
            reads = np.cumsum(snapshot.lengths) * contents.rows.row_bytes // _READ_BYTES
            for chosen in np.split(np.arange(len(self)), np.flatnonzero(np.diff(reads)) + 1):
                ranges = snapshot.whole(chosen)
                yield from np.split(contents.read(ranges), np.cumsum(ranges.sizes)[:-1])

    def batches(
        self,
        batch_size: int,
        layout: str = "padded",
        *,
        window: int | None = None,
        fields: Any = VALUES,
        pad_value: float = 0,
        follow: bool = False,
        shuffle: bool = True,
        seed: int = DEFAULT_SEED,
        rank: int | None = None,
        world_size: int | None = None,
        threads: int | None = None,
    ) -> StoreBatches:
        """Returns shuffled batches that serve each sequence once per epoch.

            model.fit(store.select().batches(64, fields=("values", "speaker")).dataset())

        Args:
            batch_size: The number of sequences in one rank's batch.
            layout: "padded" batches sequences of similar length. "ragged" has no padding.
                "windows" takes `window` rows of each sequence, from a fresh random start.
            window: The rows in a window. A shorter sequence is padded.
            fields: What a batch holds: "values", "length", "id" or the name of some metadata, or
                tuples and dicts of those.
            pad_value: The value to pad with.
            follow: Repeat the query for each epoch, to include what has been written since.
            shuffle: If false, sequences come in the order of `ids`.
            seed: The random seed. With the data, the epoch and the step, it determines a batch.
            rank: Which of the `world_size` shares to serve. Both default to those of
                `torch.distributed`, if that is set up.
            world_size: The number of processes that train together.
            threads: Reading threads. By default one per core, or just one for short sequences.
        """
        serving = Serving.checked(batch_size, shuffle, seed, rank, world_size)
        if check_choice("layout", layout, LAYOUTS) == "windows":
            window = check_integer("window", window)
        elif window is not None:
            raise InputError(f"window applies to layout='windows', and the layout is {layout!r}")
        if not isinstance(pad_value, Real):
            raise InputError(f"pad_value must be a number, got {pad_value!r:.60}")
        if follow and self._is_pinned:
            raise InputError("follow takes the newest version, so give select() none")
        if serving.world_size > 1 and not self._is_pinned:
            raise InputError(
                "ranks must agree on the sequences, and a write may fall between their queries; "
                "give every rank's select() the same version"
            )
        form = BatchOptions(layout, window, _checked_fields(fields), pad_value, bool(follow))
        source = SequenceSource(self._snapshot, form, serving, earlier={})
        rows = self._snapshot.contents.rows
        is_short = self._snapshot.lengths.mean() * rows.row_bytes < _PARALLEL_BYTES
        if threads is None and is_short and not rows.compress:
            threads = 1
        return StoreBatches(source, threads)


def _checked_fields(fields: Any) -> Any:
    if isinstance(fields, str):
        return fields
    if isinstance(fields, dict) and fields:
        return {name: _checked_fields(each) for name, each in fields.items()}
    if isinstance(fields, tuple | list) and fields:
        return tuple(map(_checked_fields, fields))
    raise InputError(f"fields must be names, or tuples and dicts of names, got {fields!r:.60}")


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
            cut can lose the last ones. They still survive `kill -9`.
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
        if not isinstance(path, str | os.PathLike) or not os.fspath(path):
            raise InputError(f"path must name a file, got {path!r:.60}")
        self._path = name = os.path.abspath(str(local_path(path, "path")))
        dtype, sync = None if dtype is None else checked_dtype(dtype), check_bool("sync", sync)
        if os.path.isdir(name):
            raise InputError(f"{name!r} is a folder, and a store is one file")
        if read_only and not os.path.exists(name):
            raise InputError(f"there is no store {name!r}")
        if not read_only:
            make_folders(os.path.dirname(name))
            schema.prepare(name, dtype, compress)
        self._readers = ReaderPool(name, "ro" if read_only else "rw")
        self._writer = None if read_only else Writer(name, sync)
        self._is_index_checked = False
        try:
            self._readers.run(partial(schema.check_format, name))
            rows = self._readers.run(read_header).rows
        finally:
            self._readers.close()  # A file that is refused must not stay locked.
        for option, given in {"dtype": dtype, "compress": compress}.items():
            if given is not None and given != (stored := getattr(rows, option)):
                raise InputError(f"{name!r} was made with {option}={stored}, got {given!s:.60}")

    @property
    def version(self) -> int:
        """The store's version, which every write increases. `select(version)` reads an old one."""
        return self._readers.run(read_header).version

    def __len__(self) -> int:
        return self._readers.run(read_header).size

    def __iter__(self) -> Iterator[int]:
        """Yields the ids, as a dict yields its keys."""
        return iter(self.select().ids)

    def __contains__(self, id: object) -> bool:
        with suppress(KeyError):
            return bool(self._look_up(id))
        return False

    def __getitem__(self, id: int) -> NDArray:
        header, entry = self._look_up(id)
        columns = np.array([[entry.id], [entry.content], [entry.content_checksum], [entry.length]])
        contents = Contents(self._readers, header.rows, header.version)
        try:
            return contents.read(RowRanges.whole(*columns))
        except ReclaimedError:
            if self._look_up(id)[0] == header:
                raise
            return self[id]  # Replaced and reclaimed just now.

    def metadata(self, id: int) -> dict[str, Any]:
        """Returns the metadata of a sequence, as a dict."""
        return json.loads(self._look_up(id)[1].metadata)

    def select(self, /, version: int | None = None, **query: Any) -> Selection:
        """Selects the sequences whose metadata, `id` and `length` match all of a query.

            store.select(split="train", reward__gt=0, speaker__in=[1, 2], length__ge=100)

        Args:
            version: An earlier `version` of the store. By default, the current one.
            query: `name=value`, or a name with `__ne`, `__lt`, `__le`, `__gt`, `__ge` or `__in`.
        """
        if version is not None:
            version = check_integer("version", version, minimum=0, maximum=self.version)
        snapshot = Snapshot.take(self._readers, condition(query), version)
        if not snapshot.is_complete:
            raise InputError(f"reclaim() has removed version {version} from {self._path!r}")
        return Selection(snapshot, is_pinned=version is not None)

    def append(self, array: ArrayLike, /, **metadata: Any) -> int:
        """Adds a sequence, and returns its id. Ids count from 0, and are never reused."""
        sequence, text = checked_sequence(array), encode_metadata(metadata)
        return self._write(lambda change: change.add(sequence, text))

    def extend(
        self, arrays: Iterable[ArrayLike], metadata: Iterable[Mapping[str, Any]] | None = None
    ) -> list[int]:
        """Adds many sequences in one transaction (all or none), and returns their ids."""
        self._writable()
        with SpooledTemporaryFile(SPOOL_BYTES, dir=os.path.dirname(self._path)) as spool:
            count = fill_spool(spool, arrays, metadata)
            return self._write(lambda change: change.add_spooled(spool, count))

    def replace(self, id: int, array: ArrayLike | None = None, /, **metadata: Any) -> None:
        """Replaces a sequence's values, its metadata or both. What is not given is kept."""
        number, named = checked_id(id), json.loads(encode_metadata(metadata))
        sequence = None if array is None else checked_sequence(array)
        self._write(lambda change: change.replace(number, sequence, named))

    def delete(self, ids: int | Iterable[int] | Selection) -> None:
        """Deletes sequences in one transaction (all or none). `reclaim` frees their space."""
        given: Any = ids.ids if isinstance(ids, Selection) else ids
        numbers = set(map(checked_id, given if np.iterable(given) else [given]))
        self._write(lambda change: list(map(change.delete, sorted(numbers))))

    def reclaim(self, keep_version: int | None = None) -> None:
        """Frees the disk space of deleted and replaced sequences.

        Args:
            keep_version: The oldest version still in use, by a selection or a saved state. By
                default only the present one is kept.
        """
        if keep_version is None:
            keep_version = self.version
        reclaim(
            self._readers, self._writable(), check_integer("keep_version", keep_version, minimum=0)
        )

    def close(self) -> None:
        """Closes the store until its next use. The last to close it merges its log into it."""
        self._readers.close()
        if self._writer:
            self._writer.close()

    def __enter__(self) -> "SequenceStore":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"SequenceStore({self._path!r})"

    def _as_corpus(self) -> Selection:
        """Selects everything. `stage` and `train` call this, since iterating a store gives ids."""
        return self.select()

    def _write(self, work: Callable[[Change], Result]) -> Result:
        def in_one_change(database: sqlite3.Connection) -> tuple[Result, int]:
            result = work(change := Change(database))
            change.finish()
            return result, change.written

        result, written = self._writable().run(in_one_change, WRITE)
        self._writable().after_commit(written)
        return result

    def _writable(self) -> Writer:
        if self._writer is None:
            raise InputError(f"{self._path!r} was opened with read_only=True")
        return self._writer

    def _look_up(self, id: object) -> tuple[Header, Entry]:
        number = checked_id(id)

        def read(database: sqlite3.Connection) -> tuple[Header, Entry]:
            header = read_header(database)
            try:
                return header, current_entry(database, header, number)
            except UnknownKeyError:
                # It was deleted, or the index has lost it. Telling which takes a scan, so only one.
                if 0 <= number < header.next_id and not self._is_index_checked:
                    check_index(database)
                    self._is_index_checked = True
                raise

        return self._readers.run(read, READ)
