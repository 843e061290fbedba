"""Reads the values of many sequences in one query, with no Python loop over them."""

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
from .connections import ReaderPool, damaged
from .rows import RowFormat, interleave

# CROSS JOIN keeps the list as the outer loop, so rows come in its order with no sort.
_FROM_LIST = "FROM json_each(?) CROSS JOIN contents ON content ="
_WHOLE = f"SELECT data {_FROM_LIST} value"
_RANGES = f"""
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


class RowRanges(NamedTuple):
    """What to read from each of several sequences: `sizes` rows from `starts`, of `lengths`."""

    keys: NDArray[np.int64]  # Keys of the SQL table `contents`.
    lengths: NDArray[np.int64]
    starts: NDArray[np.int64]
    sizes: NDArray[np.int64]

    @classmethod
    def whole(cls, keys: NDArray[np.int64], lengths: NDArray[np.int64]) -> "RowRanges":
        return cls(keys, lengths, np.zeros_like(lengths), lengths)


@dataclass(frozen=True)
class Contents:
    readers: ReaderPool
    rows: RowFormat

    def read(self, ranges: RowRanges) -> NDArray:
        """Returns the rows of all the ranges, concatenated."""
        edges = edges_of(ranges.sizes)
        values = empty_column((int(edges[-1]), *(self.rows.shape or ())), self.rows.stored_dtype)
        self.read_into(values, edges[:-1], ranges)
        return values

    def read_into(self, values: NDArray, places: NDArray[np.int64], ranges: RowRanges) -> None:
        """Reads each range into `values`, starting at the row that `places` gives for it."""
        keys, out = ranges.keys, values.reshape(-1).view(np.uint8)
        lengths, starts, sizes, places = np.array([*ranges[1:], places]) * self.rows.row_bytes
        is_whole = self.rows.compress or (sizes == lengths).all()
        query, wanted = (_WHOLE, keys) if is_whole else (_RANGES, np.c_[keys, starts, sizes])
        listed = [json.dumps(wanted.tolist())]

        def copy_blobs(database: sqlite3.Connection) -> None:
            with closing(database.execute(query, listed)) as cursor:
                _copy_into(out, places, sizes, map(itemgetter(0), cursor))

        try:
            if not self.rows.compress:
                return self.readers.run(copy_blobs)
            packed = map(itemgetter(0), self.readers.query(query, listed))
            planes, edges = np.empty(lengths.sum(), np.uint8), edges_of(lengths)
            _copy_into(planes, edges[:-1], lengths, map(zlib.decompress, packed))
        except (zlib.error, TypeError, ValueError) as error:
            found = self.readers.query(f"SELECT 1 {_FROM_LIST} value", [json.dumps(keys.tolist())])
            if len(found) < len(keys):
                raise ReclaimedError.of(self.readers.path) from None
            raise damaged(self.readers.path, "a sequence cannot be read") from error
        return interleave(planes, edges, starts, sizes, out, places, values.itemsize)


def _copy_into(out: NDArray, starts: NDArray, sizes: NDArray, blobs: Iterable[bytes]) -> None:
    """Copies blobs into `out`. Raises ValueError if one is missing or has the wrong size.

    Each blob is freed before the next is made, so that it never leaves the CPU's cache.
    """
    spans = map(slice, starts.tolist(), (starts + sizes).tolist())
    deque(starmap(out.data.__setitem__, zip(spans, blobs, strict=True)), maxlen=0)
