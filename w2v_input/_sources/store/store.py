"""`SequenceStore`."""

import json
import operator
import os
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from ..._errors import InputError, UnknownKeyError, check_integer
from ..._text.corpus import PathLike
from . import schema, writes
from .connections import Connection, Readers
from .contents import Contents, Parts
from .log import LogKeeper
from .metadata import condition, encode_metadata
from .rows import checked_dtype, checked_sequence
from .selection import Selection
from .snapshot import Snapshot


class SequenceStore:
    """Variable-length sequences with metadata, in one file that many processes can use at once.

        store = SequenceStore("episodes.db")
        id = store.append(rows, reward=3.5)
        model.fit(store.select(reward__gt=0).batches(64, fields=("values", "reward")).dataset())

    Like a dict, it maps ids to arrays. A write that has returned survives `kill -9`.

    Args:
        path: A file on a local disk. It is made if it is not there.
        dtype: What a new store converts sequences to. By default it takes the first one's.
        compress: Whether a new store compresses its sequences.
        read_only: Refuse writes, and a store that is not there.
    """

    def __init__(
        self,
        path: PathLike,
        *,
        dtype: DTypeLike | None = None,
        compress: bool | None = None,
        read_only: bool = False,
    ) -> None:
        if not isinstance(path, str | os.PathLike) or not os.fspath(path):
            raise InputError(f"path must name a file, got {path!r:.60}")
        self._path = name = os.path.abspath(os.path.expanduser(path))
        dtype = None if dtype is None else checked_dtype(dtype)
        if os.path.isdir(name):
            raise InputError(f"{name!r} is a folder, and a store is one file")
        if read_only and not os.path.exists(name):
            raise InputError(f"there is no store {name!r}")
        if not read_only:
            os.makedirs(os.path.dirname(name), exist_ok=True)
            schema.create_if_empty(name, dtype, bool(compress))
        self._readers = Readers(name, "ro" if read_only else "rw")
        self._writer = None if read_only else Connection(name, "rw")
        self._log = LogKeeper(name)
        with self._readers.transaction() as database:
            schema.check_format(name, database)
            rows = schema.read_header(database).rows
        for option, given in {"dtype": dtype, "compress": compress}.items():
            if given is not None and given != (stored := getattr(rows, option)):
                raise InputError(f"{name!r} was made with {option}={stored}, got {given}")

    @property
    def version(self) -> int:
        """Grows with every write. `select(version)` gives the store as it was then."""
        with self._readers.held() as database:
            return schema.read_header(database).version

    def __len__(self) -> int:
        with self._readers.held() as database:
            return schema.read_header(database).size

    def __iter__(self) -> Iterator[int]:
        return iter(self.select().ids)

    def __contains__(self, id: object) -> bool:
        with suppress(KeyError), self._readers.held() as database:
            return bool(self._current(database, id))
        return False

    def __getitem__(self, id: int) -> NDArray:
        with self._readers.transaction() as database:
            key, length, _ = self._current(database, id)
            contents = Contents(self._path, self._readers, schema.read_header(database).rows)
            return contents.end_to_end(Parts.whole(np.array([key]), np.array([length])))

    def metadata(self, id: int) -> dict[str, Any]:
        with self._readers.held() as database:
            return json.loads(self._current(database, id)[2])

    def select(self, version: int | None = None, /, **query: Any) -> Selection:
        """The sequences whose metadata, `id` and `length` match all of a query.

            store.select(split="train", reward__gt=0, speaker__in=[1, 2], length__ge=100)

        Args:
            version: An earlier `version` of the store. By default it is taken as it is now.
            query: `name=value`, or a name with `__ne`, `__lt`, `__le`, `__gt`, `__ge` or `__in`.
        """
        if version is not None:
            version = check_integer("version", version, minimum=0, maximum=self.version)
        snapshot = Snapshot.take(self._path, self._readers, condition(query), version)
        if not snapshot.is_complete:
            raise InputError(f"reclaim() has removed version {version} from {self._path!r}")
        return Selection(snapshot, is_pinned=version is not None)

    def append(self, array: ArrayLike, /, **metadata: Any) -> int:
        """Adds a sequence, and returns its id. Ids count from 0, and are never used again."""
        sequence, text = checked_sequence(array), encode_metadata(metadata)
        with self._changing() as change:
            return change.add(sequence, text)

    def extend(
        self, arrays: Iterable[ArrayLike], metadata: Iterable[Mapping[str, Any]] | None = None
    ) -> list[int]:
        """Adds all of the sequences or none, and returns their ids. Other writers wait."""
        missing: Any = object()
        records = iter(repeat({}) if metadata is None else metadata)
        if isinstance(metadata, Mapping):
            raise InputError("metadata must be a list, with a dict for each sequence")
        ids = []
        with self._changing() as change:
            for index, array in enumerate(arrays):
                if (record := next(records, missing)) is missing:
                    raise InputError(f"metadata has {index} dicts, and there are more sequences")
                try:
                    ids.append(change.add(checked_sequence(array), encode_metadata(record)))
                except InputError as error:
                    raise InputError(f"at index {index}: {error}") from error
            if metadata is not None and next(records, missing) is not missing:
                raise InputError(f"there are {len(ids)} sequences, and metadata has more dicts")
        return ids

    def replace(self, id: int, array: ArrayLike, /, **metadata: Any) -> None:
        """Gives an id new values. Metadata that is not named stays."""
        sequence = checked_sequence(array)
        with self._changing() as change:
            key, _, earlier = self._current(change.database, id)
            change.retire(key, is_replaced=True)
            change.add(sequence, encode_metadata(json.loads(earlier) | metadata), int(id))

    def delete(self, ids: int | Iterable[int]) -> None:
        """Removes all of these sequences or none. Their space comes back with `reclaim`."""
        wanted = dict.fromkeys(ids) if np.iterable(ids) else [ids]
        with self._changing() as change:
            for id in wanted:
                change.retire(self._current(change.database, id)[0], is_replaced=False)

    def reclaim(self, keep_version: int | None = None) -> None:
        """Gives the space of deleted and replaced sequences back to the disk.

        Args:
            keep_version: The oldest version still in use, by a selection or a saved state. By
                default only the present one is kept.
        """
        if keep_version is None:
            keep_version = self.version
        writes.reclaim(self._writable(), check_integer("keep_version", keep_version, minimum=0))
        self._log.checkpoint("TRUNCATE")

    def close(self) -> None:
        """Lets go of the file until the next use. The last to do so leaves it as one file."""
        self._log.close()
        self._readers.close()
        if self._writer:
            self._writer.close()

    def __enter__(self) -> "SequenceStore":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"SequenceStore({self._path!r})"

    @contextmanager
    def _changing(self) -> Iterator[writes.Change]:
        with self._writable().transaction(writes=True) as database:
            change = writes.Change(database)
            yield change
            change.finish()
        self._log.after_commit(change.written)

    def _writable(self) -> Connection:
        if self._writer is None:
            raise InputError(f"{self._path!r} was opened with read_only=True")
        return self._writer

    def _current(self, database: sqlite3.Connection, id: Any) -> tuple[int, int, str]:
        """A sequence's key, length and metadata."""
        query = "SELECT born, length, metadata FROM sequences WHERE id = ? AND retired IS NULL"
        with suppress(TypeError, OverflowError):
            if found := database.execute(query, [operator.index(id)]).fetchall():
                return found[0]
        raise UnknownKeyError(f"there is no sequence {id!r:.60} in {self._path!r}")
