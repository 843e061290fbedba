"""The sequences that matched a query at one version of a store."""

import hashlib
import json
import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._util.errors import InputError
from ..columns import as_column
from .connections import READ, ReaderPool, unreadable
from .contents import Contents, ReclaimedError, RowRanges
from .entries import check_entries, content_checksum, is_intact
from .header import read_header
from .metadata import json_path

Condition = tuple[str, list[Any]]


@dataclass(frozen=True, eq=False)
class Snapshot:
    contents: Contents
    condition: Condition
    store_name: str
    version: int
    is_complete: bool  # Reclaiming may have taken sequences from an old version.
    # Columns of the SQL table `sequences`, sorted by id.
    ids: NDArray[np.int64]
    keys: NDArray[np.int64]
    content_keys: NDArray[np.int64]
    content_checksums: NDArray[np.int64]
    lengths: NDArray[np.int64]

    @classmethod
    def take(cls, readers: ReaderPool, condition: Condition, version: int | None) -> "Snapshot":
        def read(database: sqlite3.Connection) -> Snapshot:
            header = read_header(database)
            check_entries(database, header)
            wanted = header.version if version is None else version
            found = database.execute(
                f"SELECT id, key, content, {content_checksum(header)}, length FROM sequences "
                f"WHERE born <= ? AND (retired IS NULL OR retired > ?) AND {condition[0]}",
                [wanted, wanted, *condition[1]],
            )
            matches = np.fromiter(found, np.dtype((np.int64, 5)))
            is_complete = header.oldest_version <= wanted <= header.version
            columns = matches[matches[:, 0].argsort()].T.copy()
            contents = Contents(readers, header.rows, wanted)
            return cls(contents, condition, header.name, wanted, is_complete, *columns)

        return readers.run(read, READ)

    @property
    def path(self) -> str:
        return self.contents.readers.path

    def whole(self, chosen: NDArray) -> RowRanges:
        """Returns the ranges that read these sequences in full."""
        columns = self.ids, self.content_keys, self.content_checksums, self.lengths
        return RowRanges.whole(*(column[chosen] for column in columns))

    def describe(self) -> str:
        checksum = hashlib.sha256(self.store_name.encode() + self.keys.astype("<i8").tobytes())
        return f"{len(self.keys):,} sequences, sha256 {checksum.hexdigest()[:16]}"

    def columns(self, names: Sequence[str]) -> dict[str, NDArray]:
        """Returns an array for each field name, with one value per sequence."""
        own = {"id": self.ids, "length": self.lengths}
        wanted = [name for name in names if name not in own]
        columns = own | (self._metadata(wanted) if wanted else {})
        return {name: columns[name] for name in names}

    def _metadata(self, names: list[str]) -> dict[str, NDArray]:
        for name in names:
            json_path(name)

        def read(database: sqlite3.Connection) -> list[tuple]:
            header = read_header(database)
            texts = database.execute(
                "SELECT (SELECT metadata FROM sequences "
                f"WHERE key = listed.value AND {is_intact(header)}) FROM json_each(?) AS listed",
                [json.dumps(self.keys.tolist())],
            ).fetchall()
            if (None,) in texts:
                check_entries(database, header)
                if header.oldest_version > self.version:
                    raise ReclaimedError.of(self.path)
                raise unreadable(int(self.ids[texts.index((None,))]), "its entry is missing")
            return [tuple(map(json.loads(text).get, names)) for (text,) in texts]

        rows = self.contents.readers.run(read, READ)
        return {name: self._column(name, [row[i] for row in rows]) for i, name in enumerate(names)}

    def _column(self, name: str, values: list[Any]) -> NDArray:
        if None in values:
            raise InputError(
                f"sequence {self.ids[values.index(None)]} has no {name!r:.60}; "
                f"select({name:.60}__ne=None) leaves such sequences out"
            )
        return as_column(values, f"the metadata {name!r:.60} has")
