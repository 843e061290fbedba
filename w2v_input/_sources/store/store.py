"""`SequenceStore`: the source for variable-length sequences that can be queried and changed."""

import json
import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from tempfile import SpooledTemporaryFile
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from ..._util.errors import InputError, UnknownKeyError, check_bool, check_integer
from ..._util.storage.files import PathLike
from ..._util.storage.paths import local_path, make_folders
from . import schema
from .connections import READ, WRITE, ReaderPool, Result
from .contents import Contents, ReclaimedError, RowRanges
from .entries import Entry, check_index, current_entry
from .header import Header, read_header
from .metadata import condition, encode_metadata
from .rows import checked_dtype, checked_sequence
from .selection import Selection
from .snapshot import Snapshot
from .writer import Writer
from .writes import SPOOL_BYTES, Change, checked_id, fill_spool, reclaim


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
