"""The sequences that matched a query at one version of a store."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._errors import InputError
from ..columns import as_column
from .connections import Readers
from .contents import Contents
from .metadata import json_path
from .schema import read_header

Condition = tuple[str, list[Any]]


@dataclass(frozen=True, eq=False)
class Snapshot:
    contents: Contents
    condition: Condition
    store_name: str
    version: int
    is_complete: bool  # Reclaiming may have taken sequences from an old version.
    keys: NDArray[np.int64]  # By id. A sequence's key is the version that it was born in.
    ids: NDArray[np.int64]
    lengths: NDArray[np.int64]

    @classmethod
    def take(
        cls, path: str, readers: Readers, condition: Condition, version: int | None
    ) -> "Snapshot":
        with readers.transaction() as database:
            header = read_header(database)
            version = header.version if version is None else version
            found = database.execute(
                "SELECT born, id, length FROM sequences "
                f"WHERE born <= ? AND (retired IS NULL OR retired > ?) AND {condition[0]}",
                [version, version, *condition[1]],
            )
            table = np.fromiter(found, np.dtype((np.int64, 3)))
        is_complete = header.oldest_version <= version <= header.version
        columns = table[table[:, 1].argsort()].T.copy()
        contents = Contents(path, readers, header.rows)
        return cls(contents, condition, header.name, version, is_complete, *columns)

    def at(self, version: int | None) -> "Snapshot":
        return self.take(self.contents.path, self.contents.readers, self.condition, version)

    def describe(self) -> str:
        checksum = hashlib.sha256(self.store_name.encode() + self.keys.astype("<i8").tobytes())
        return f"{len(self.keys):,} sequences, sha256 {checksum.hexdigest()[:16]}"

    def column(self, name: str) -> NDArray:
        """One value of each sequence."""
        if name in ("id", "length"):
            return self.ids if name == "id" else self.lengths
        json_path(name)
        with self.contents.readers.held() as database:
            found = database.execute(
                "SELECT metadata FROM json_each(?) CROSS JOIN sequences ON born = value",
                [json.dumps(self.keys.tolist())],
            )
            values = [json.loads(text).get(name) for (text,) in found]
        if len(values) < len(self.keys):
            self.contents.check_present(self.keys)
        if None in values:
            raise InputError(
                f"sequence {self.ids[values.index(None)]} has no {name!r}; "
                f"select({name}__ne=None) leaves such sequences out"
            )
        return as_column(values, f"the metadata {name!r} has")
