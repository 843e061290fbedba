"""Holds `Samples` in memory: a column, or tuples and dicts of columns of one length."""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numba
import numpy as np
import optree
from numpy.typing import NDArray

from ..._util.compiling import compiled
from ..._util.pointers import ROWS_AHEAD, address_of, copy_bytes, memchr, prefetch_row
from ..buffers import Empty
from ..source import Batch, Spec

Samples = Any

_LF, _CR, _SPACE = b"\n\r "
_MARK = tuple(codecs.BOM_UTF8)
_STRING_BYTES = 80  # Python's header, and what its allocator rounds up.


@dataclass(frozen=True)
class Lines:
    """A column of text as UTF-8 bytes, which are compact and can be copied without the GIL."""

    data: NDArray[np.uint8]
    spans: NDArray[np.int64]  # (lines, 2) Start and length, without the line end.

    @classmethod
    def of(cls, data: NDArray[np.uint8], empty: Empty) -> "Lines":
        """Finds the lines in `data`. Skips blank ones, and a byte-order mark at a line's start."""
        found = _find_lines(data)
        spans = empty(found.shape, found.dtype)
        spans[:] = found
        return cls(data, spans)

    @classmethod
    def joined(cls, parts: Sequence["Lines"], empty: Empty) -> "Lines":
        sizes, counts = [len(part.data) for part in parts], list(map(len, parts))
        data, spans = empty((sum(sizes),), np.uint8), empty((sum(counts), 2), np.int64)
        np.concatenate([part.data for part in parts], out=data)
        np.concatenate([part.spans for part in parts], out=spans)
        spans[:, 0] += (np.cumsum(sizes) - sizes).repeat(counts)
        return cls(data, spans)

    def __len__(self) -> int:
        return len(self.spans)

    @property
    def nbytes(self) -> int:
        return self.data.nbytes + self.spans.nbytes


Column = NDArray | Lines


def count_of(samples: Samples) -> int:
    return len(optree.tree_leaves(samples)[0])


def bytes_of(samples: Samples) -> int:
    return sum(map(_column_bytes, optree.tree_leaves(samples)))


def spec_of(samples: Samples) -> Batch:
    def spec(column: Column) -> Spec:
        return Spec((None,), "object") if isinstance(column, Lines) else Spec.of(column)

    return optree.tree_map(spec, samples)


def joined(parts: Sequence[Samples], empty: Empty) -> Samples:
    def join(*columns: Any) -> Column:
        if isinstance(columns[0], Lines):
            return Lines.joined(columns, empty)
        out = empty((sum(map(len, columns)), *columns[0].shape[1:]), columns[0].dtype)
        return np.concatenate(columns, out=out)

    return optree.tree_map(join, *parts)


def _column_bytes(column: Column) -> int:
    if isinstance(column, Lines) or column.dtype != np.object_:
        return column.nbytes
    sizes = (len(text) * (1 if text.isascii() else 4) for text in column.flat)
    return column.nbytes + column.size * _STRING_BYTES + sum(sizes)


def strings_at(addresses: NDArray[np.intp], lengths: NDArray[np.int64]) -> NDArray[np.object_]:
    text = str(_pack(addresses, lengths).data, "utf-8")
    return np.fromiter(text.split("\n"), np.object_, len(lengths))


@compiled
def _find_lines(data: NDArray) -> NDArray:
    spans, count = np.empty((1024, 2), np.int64), 0
    start, feed, carriage_return = 0, -1, -1
    while start < len(data):
        if feed < start:
            feed = _find_next(data, start, _LF)
        if carriage_return < start:
            carriage_return = _find_next(data, start, _CR)
        end = min(feed, carriage_return)
        while start + 2 < end and (data[start], data[start + 1], data[start + 2]) == _MARK:
            start += 3
        visible = start
        while visible < end and data[visible] <= _SPACE:
            visible += 1
        if visible < end:
            if count == len(spans):
                spans = np.concatenate((spans, np.empty_like(spans)))
            spans[count, 0], spans[count, 1] = start, end - start
            count += 1
        start = end + 1
    return spans[:count]


@numba.njit(inline="always")
def _find_next(data: NDArray, start: int, byte: int) -> int:
    found = memchr(address_of(data) + start, byte, len(data) - start)
    return found - address_of(data) if found else len(data)


@compiled
def _pack(addresses: NDArray, lengths: NDArray) -> NDArray:
    """Copies lines end to end, with a line feed after each."""
    packed, at = np.empty(lengths.sum() + len(lengths), np.uint8), 0
    for i, length in enumerate(lengths):
        later = min(i + ROWS_AHEAD, len(lengths) - 1)
        prefetch_row(addresses[later], lengths[later])
        copy_bytes(address_of(packed) + at, addresses[i], length)
        packed[at + length] = _LF
        at += length + 1
    return packed
