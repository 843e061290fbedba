"""Reads the values of a store's sequences, and verifies their checksums."""

import sqlite3
import zlib
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from google_crc32c import value as crc32c
from numpy.typing import NDArray

from ..._util.arrays import edges_of
from ..._util.compiling import compiled
from ..._util.errors import InputError
from ..columns import empty_column
from .connections import READ, DamageError, ReaderPool, naming_sequence
from .header import NO_CHECKSUM, read_header
from .rows import RowFormat

# CROSS JOIN keeps the list as the outer loop, so rows come in its order with no sort.
_FROM_LIST = "FROM json_each(?) CROSS JOIN contents ON content = value"


class ReclaimedError(InputError):
    @classmethod
    def of(cls, path: str) -> "ReclaimedError":
        return cls(
            f"reclaim() has removed sequences of this selection from {path!r}; select again, and "
            "next time give reclaim the version to keep"
        )


class RowRanges(NamedTuple):
    """What to read from each of several sequences: `sizes` rows from `starts`, of `lengths`."""

    ids: NDArray[np.int64]
    keys: NDArray[np.int64]  # Keys of the SQL table `contents`.
    checksums: NDArray[np.int64]
    lengths: NDArray[np.int64]
    starts: NDArray[np.int64]
    sizes: NDArray[np.int64]

    @classmethod
    def whole(
        cls, ids: NDArray, keys: NDArray, checksums: NDArray, lengths: NDArray
    ) -> "RowRanges":
        return cls(ids, keys, checksums, lengths, np.zeros_like(lengths), lengths)


@dataclass(frozen=True)
class Contents:
    """Reads the values of many sequences in one query."""

    readers: ReaderPool
    rows: RowFormat
    version: int  # At which the sequences were looked up.

    def read(self, ranges: RowRanges) -> NDArray:
        """Returns the rows of all the ranges, concatenated."""
        edges = edges_of(ranges.sizes)
        values = empty_column((int(edges[-1]), *(self.rows.shape or ())), self.rows.stored_dtype)
        self.read_into(values, edges[:-1], ranges)
        return values

    def read_into(self, values: NDArray, places: NDArray[np.int64], ranges: RowRanges) -> None:
        """Reads each range into `values`, starting at the row that `places` gives for it."""
        out = values.reshape(-1).view(np.uint8)
        spans = np.array([ranges.lengths, ranges.starts, ranges.sizes, places])
        spans *= self.rows.row_bytes
        if not self.rows.compress:
            return self._copy_all(out, ranges, spans)
        lengths, starts, sizes, places = spans
        planes, edges = np.empty(lengths.sum(), np.uint8), edges_of(lengths)
        self._copy_all(planes, ranges, np.array([lengths, 0 * starts, lengths, edges[:-1]]))
        return _interleave(planes, edges, starts, sizes, out, places, values.itemsize)

    def _copy_all(self, out: NDArray, ranges: RowRanges, spans: NDArray) -> None:
        """Copies the bytes that `spans` gives: its rows are lengths, starts, sizes and places."""
        columns = [ranges.keys.tolist(), ranges.checksums.tolist(), *spans.tolist()]

        def copy_one_by_one(database: sqlite3.Connection) -> None:
            if read_header(database).oldest_version > self.version:
                found = database.execute(f"SELECT 1 {_FROM_LIST}", [str(columns[0])]).fetchall()
                if len(found) < len(ranges.keys):
                    raise ReclaimedError.of(self.readers.path)
            for i, id in enumerate(ranges.ids.tolist()):
                with naming_sequence(id):
                    self._copy(out.data, [column[i : i + 1] for column in columns], database)

        try:
            self.readers.run(partial(self._copy, out.data, columns))
        except DamageError:
            self.readers.run(copy_one_by_one, READ)  # To find the sequence at fault.

    def _copy(
        self, out: memoryview, columns: list[list[int]], database: sqlite3.Connection
    ) -> None:
        """Checks and copies each blob before fetching the next, while it is in the CPU's cache."""
        (keys, *numbers), is_compressed, count = columns, self.rows.compress, 0
        with closing(database.execute(f"SELECT data {_FROM_LIST}", [str(keys)])) as blobs:
            for (blob,), checksum, length, start, size, place in zip(blobs, *numbers, strict=False):
                if checksum != NO_CHECKSUM and crc32c(blob) != checksum:
                    raise ValueError("its values do not match their checksum")
                data = zlib.decompress(blob) if is_compressed else blob
                if len(data) != length:
                    raise ValueError("its values have the wrong size")
                out[place : place + size] = data[start : start + size]
                count += 1
        if count < len(keys):
            raise ValueError("its values are missing")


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
