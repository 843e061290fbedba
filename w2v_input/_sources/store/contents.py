"""How a store's sequences are written as bytes, and read back."""

import json
import math
import sqlite3
import zlib
from collections import deque
from collections.abc import Iterable
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import starmap
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._util.arrays import edges_of
from ..._util.compiling import compiled
from ..._util.errors import InputError
from ..columns import empty_column
from .connections import ReaderPool, damaged

MAX_BYTES = 900_000_000  # SQLite refuses a row of 1 GB.
_LEVEL = 1  # Higher ones take several times as long, for a few percent.
# CROSS JOIN keeps the list as the outer loop, so rows come in its order with no sort.
_FROM_LIST = "FROM json_each(?) CROSS JOIN contents ON content ="
_WHOLE = f"SELECT data {_FROM_LIST} value"
_RANGES = f"""
    SELECT substr(data, json_extract(value, '$[1]') + 1, json_extract(value, '$[2]'))
    {_FROM_LIST} json_extract(value, '$[0]')
"""


class RowFormat(NamedTuple):
    """The dtype, shape and encoding of a store's rows. The first sequence sets what is None."""

    dtype: str | None
    shape: tuple[int, ...] | None
    compress: bool
    rounds: bool  # Whether floats may lose digits, as they may if the user chose the dtype.

    @property
    def stored_dtype(self) -> np.dtype:
        return np.dtype(self.dtype).newbyteorder("<")

    @property
    def row_bytes(self) -> int:
        return self.stored_dtype.itemsize * math.prod(self.shape or ())

    def encode(self, array: NDArray) -> bytes | memoryview:
        if array.shape[1:] != self.shape:
            raise InputError(
                f"rows must have the store's shape {self.shape}, got {array.shape[1:]}"
            )
        if len(array) * self.row_bytes > MAX_BYTES:
            raise InputError(f"a sequence may have {MAX_BYTES:,} bytes; cut it into several")
        data = np.ascontiguousarray(self.cast(array)).reshape(-1).view(np.uint8)
        if not self.compress:
            return data.data
        # Byte shuffle: grouped by position, signs and exponents compress, though last digits don't.
        return zlib.compress(data.reshape(-1, self.stored_dtype.itemsize).T.tobytes(), _LEVEL)

    def cast(self, array: NDArray) -> NDArray:
        if array.dtype == self.stored_dtype:
            return array
        with np.errstate(all="ignore"):
            cast = array.astype(self.stored_dtype)
            if self.rounds and cast.dtype.kind == "f":
                is_kept = np.isfinite(cast) == np.isfinite(array)
            else:
                # The first test misses a change of sign, the second a digit lost in comparing.
                is_kept = (cast.astype(array.dtype) == array) & (cast == array)
                is_kept |= np.isnan(cast) & np.isnan(array)
        if not is_kept.all():
            raise InputError(
                f"the store holds {self.dtype}, which has no {array[~is_kept][0].item()!r}; "
                "convert the sequence first, if it may be changed"
            )
        return cast


@lru_cache
def _name_of(dtype: np.dtype) -> str:
    return dtype.name  # NumPy takes microseconds to build the name.


def checked_dtype(dtype: Any) -> str:
    with suppress(TypeError):
        if np.dtype(dtype).kind in "biuf" and np.dtype(dtype).itemsize <= 8:
            return _name_of(np.dtype(dtype))
    raise InputError(
        f"a store holds booleans, integers or floats of up to 64 bits, got {dtype!s:.60}"
    )


def checked_sequence(sequence: Any) -> NDArray:
    try:
        array = np.asarray(sequence)
    except ValueError as error:
        raise InputError("a sequence's rows must all have one shape") from error
    if not array.ndim or not array.size:
        raise InputError(f"a sequence must be an array with some rows, got {sequence!r:.60}")
    checked_dtype(array.dtype)
    return array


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
    """Reads the values of many sequences in one query, with no Python loop over them."""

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
        return _interleave(planes, edges, starts, sizes, out, places, values.itemsize)


def _copy_into(out: NDArray, starts: NDArray, sizes: NDArray, blobs: Iterable[bytes]) -> None:
    """Copies blobs into `out`. Raises ValueError if one is missing or has the wrong size.

    Each blob is freed before the next is made, so that it never leaves the CPU's cache.
    """
    spans = map(slice, starts.tolist(), (starts + sizes).tolist())
    deque(starmap(out.data.__setitem__, zip(spans, blobs, strict=True)), maxlen=0)


@compiled
def _interleave(
    planes: NDArray,
    edges: NDArray,
    starts: NDArray,
    sizes: NDArray,
    out: NDArray,
    places: NDArray,
    width: int,
) -> None:
    """Undoes `encode`'s byte shuffle, for a range of each sequence. All numbers count bytes."""
    for i, place in enumerate(places):
        source = planes[edges[i] : edges[i + 1]].reshape(width, -1)
        target = out[place : place + sizes[i]].reshape(-1, width)
        for byte in range(width):
            plane = source[byte, starts[i] // width :]
            for j in range(len(target)):
                target[j, byte] = plane[j]
