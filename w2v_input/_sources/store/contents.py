"""Reads the values of many sequences in one query, with no Python step for each."""

import json
import sqlite3
import zlib
from collections import deque
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass
from itertools import starmap
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._util.arrays import edges_of
from ..._util.errors import InputError
from ..columns import empty_column
from .connections import Readers, damaged
from .rows import Rows, interleave

# CROSS JOIN keeps the list as the outer loop, so rows come in its order with no sort.
_FROM_LIST = "FROM json_each(?) CROSS JOIN contents ON content ="
_WHOLE = f"SELECT data {_FROM_LIST} value"
_PARTS = f"""
    SELECT substr(data, json_extract(value, '$[1]') + 1, json_extract(value, '$[2]'))
    {_FROM_LIST} json_extract(value, '$[0]')
"""


class ReclaimedError(InputError):
    @classmethod
    def of(cls, path: str) -> "ReclaimedError":
        return cls(
            f"reclaim() has removed sequences of this selection from {path!r}; select again, and "
            "next time give reclaim the version to keep"
        )


class Parts(NamedTuple):
    """`sizes` rows from `starts`, of sequences that have `lengths`."""

    keys: NDArray[np.int64]  # In the table `contents`.
    lengths: NDArray[np.int64]
    starts: NDArray[np.int64]
    sizes: NDArray[np.int64]

    @classmethod
    def whole(cls, keys: NDArray[np.int64], lengths: NDArray[np.int64]) -> "Parts":
        return cls(keys, lengths, np.zeros_like(lengths), lengths)


@dataclass(frozen=True)
class Contents:
    readers: Readers
    rows: Rows

    def end_to_end(self, parts: Parts) -> NDArray:
        edges = edges_of(parts.sizes)
        values = empty_column((int(edges[-1]), *(self.rows.shape or ())), self.rows.stored_dtype)
        self.read_into(values, edges[:-1], parts)
        return values

    def read_into(self, values: NDArray, places: NDArray[np.int64], parts: Parts) -> None:
        """Puts each part at its place, which counts rows."""
        keys, out = parts.keys, values.reshape(-1).view(np.uint8)
        lengths, starts, sizes, places = np.array([*parts[1:], places]) * self.rows.row_bytes
        is_whole = self.rows.compress or (sizes == lengths).all()
        query, wanted = (_WHOLE, keys) if is_whole else (_PARTS, np.c_[keys, starts, sizes])
        listed = [json.dumps(wanted.tolist())]

        def copy_blobs(database: sqlite3.Connection) -> None:
            with closing(database.execute(query, listed)) as cursor:
                _place(out, places, sizes, map(itemgetter(0), cursor))

        try:
            if not self.rows.compress:
                return self.readers.run(copy_blobs)
            packed = map(itemgetter(0), self.readers.query(query, listed))
            planes, edges = np.empty(lengths.sum(), np.uint8), edges_of(lengths)
            _place(planes, edges[:-1], lengths, map(zlib.decompress, packed))
        except (zlib.error, TypeError, ValueError) as error:
            found = self.readers.query(f"SELECT 1 {_FROM_LIST} value", [json.dumps(keys.tolist())])
            if len(found) < len(keys):
                raise ReclaimedError.of(self.readers.path) from None
            raise damaged(self.readers.path, "a sequence cannot be read") from error
        return interleave(planes, edges, starts, sizes, out, places, values.itemsize)


def _place(out: NDArray, starts: NDArray, sizes: NDArray, blobs: Iterable[bytes]) -> None:
    """Each blob is freed before the next is made, so that it never leaves the cache.

    Raises ValueError if one is missing, or has another size.
    """
    spans = map(slice, starts.tolist(), (starts + sizes).tolist())
    deque(starmap(out.data.__setitem__, zip(spans, blobs, strict=True)), maxlen=0)
