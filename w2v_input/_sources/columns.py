"""Columns, which are the arrays of a batch, and the memory that holds them.

A column has one row per sample, of native numbers or Python strings.
*Samples* are a column, or tuples and dicts of columns of one length.
"""

import codecs
import math
import mmap
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numba
import numpy as np
import optree
from numpy.typing import DTypeLike, NDArray

from .._io.compiling import (
    LINE_BYTES,
    ROWS_AHEAD,
    address_of,
    aligned_empty,
    compiled,
    copy_bytes,
    memchr,
    prefetch_row,
)
from .._io.errors import InputError

Batch = Any  # A column, a `Ragged`, or tuples and dicts of those.
Samples = Any
Empty = Callable[[tuple[int, ...], DTypeLike], NDArray]  # Allocates like `np.empty`.

NUMBERS = "biufc"  # The values of `dtype.kind` that are numeric.
_PAGE = 1 << 12
_LF, _CR, _SPACE = b"\n\r "
_BOM = tuple(codecs.BOM_UTF8)
_STRING_BYTES = 80  # Python's header, and what its allocator rounds up.


class Ragged(NamedTuple):
    """Variable-length sequences. Sequence i is `values[offsets[i] : offsets[i + 1]]`."""

    values: Any
    offsets: Any


class Spec(NamedTuple):
    """The shape and dtype of a column."""

    shape: tuple[int | None, ...]
    dtype: str  # "object" for text.

    def __repr__(self) -> str:
        kind = "text" if self.dtype == "object" else self.dtype
        return f"{kind}{list(self.shape[1:]) or ''}"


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

    def __len__(self) -> int:
        return len(self.spans)

    @property
    def nbytes(self) -> int:
        return self.data.nbytes + self.spans.nbytes


def empty_column(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray:
    """Like `np.empty`, but aligned to a cache line, so that TensorFlow need not copy it."""
    if np.dtype(dtype).hasobject:
        return np.empty(shape, dtype)
    return aligned_empty(shape, dtype)


def as_column(values: Any, origin: str) -> NDArray:
    """Converts values to a column. `origin` begins the error, as in "label gives"."""
    is_text = isinstance(values, list) and bool(values) and isinstance(values[0], str | bytes)
    try:
        # Left to choose the dtype, NumPy would first pad all strings to the longest.
        column = np.asarray(values, np.object_ if is_text else None)
        if column.dtype.kind in "SU" and isinstance(values, list):
            column = np.asarray(values, np.object_)  # NumPy has turned any numbers into text.
    except ValueError as error:
        raise InputError(
            f"{origin} values of unequal shapes, which make no array: {values!r:.60}"
        ) from error

    if column.dtype.kind in NUMBERS:
        return np.asarray(column, column.dtype.newbyteorder("="), order="C")
    if column.dtype.kind in "OSTU":
        column = column.astype(np.object_, order="C", copy=False)
        if all(issubclass(kind, str | bytes) for kind in set(map(type, column.flat))):
            return column
    raise InputError(f"{origin} values that are neither all numbers nor all text: {values!r:.60}")


def spec_of(samples: Samples) -> Batch:
    def spec(column: NDArray | Lines) -> Spec:
        if isinstance(column, Lines):
            return Spec((None,), "object")
        return Spec((None, *column.shape[1:]), column.dtype.name)

    return optree.tree_map(spec, samples)


def count_of(samples: Samples) -> int:
    return len(optree.tree_leaves(samples)[0])


def bytes_of(samples: Samples) -> int:
    """Estimates their memory, with that of Python's strings."""
    total = 0
    for column in optree.tree_leaves(samples):
        total += column.nbytes
        if isinstance(column, np.ndarray) and column.dtype == np.object_:
            total += column.size * _STRING_BYTES
            total += sum(len(text) * (1 if text.isascii() else 4) for text in column.flat)
    return total


def joined(parts: Sequence[Samples], empty: Empty) -> Samples:
    """Concatenates samples, column by column."""

    def join(*columns: Any) -> Any:
        first = columns[0]
        if isinstance(first, Lines):
            data, spans = joined([(lines.data, lines.spans) for lines in columns], empty)
            sizes = [len(lines.data) for lines in columns]
            spans[:, 0] += (np.cumsum(sizes) - sizes).repeat(list(map(len, columns)))
            return Lines(data, spans)
        out = empty((sum(map(len, columns)), *first.shape[1:]), first.dtype)
        return np.concatenate(columns, out=out)

    return optree.tree_map(join, *parts)


def rows_at(addresses: NDArray[np.intp], like: NDArray) -> NDArray:
    """Copies a row like those of `like` from each memory address. No bounds are checked."""
    rows = empty_column((*addresses.shape, *like.shape[1:]), like.dtype)
    if rows.size:
        _copy_rows(addresses.reshape(-1), rows.reshape(-1).view(np.uint8))
    return rows


@compiled
def _copy_rows(addresses: NDArray, out: NDArray) -> None:
    size = len(out) // len(addresses)
    for i, address in enumerate(addresses):
        prefetch_row(addresses[min(i + ROWS_AHEAD, len(addresses) - 1)], size)
        copy_bytes(address_of(out) + i * size, address, size)


def strings_at(addresses: NDArray[np.intp], lengths: NDArray[np.int64]) -> NDArray[np.object_]:
    """Decodes the UTF-8 line at each memory address."""
    text = str(_pack(addresses, lengths).data, "utf-8")
    return np.fromiter(text.split("\n"), np.object_, len(lengths))


@compiled
def _pack(addresses: NDArray, lengths: NDArray) -> NDArray:
    """Copies lines end to end, with a line feed after each."""
    packed = np.empty(lengths.sum() + len(lengths), np.uint8)
    at = 0
    for i, length in enumerate(lengths):
        later = min(i + ROWS_AHEAD, len(lengths) - 1)
        prefetch_row(addresses[later], lengths[later])
        copy_bytes(address_of(packed) + at, addresses[i], length)
        packed[at + length] = _LF
        at += length + 1
    return packed


@compiled
def _find_lines(data: NDArray) -> NDArray:
    """Returns the `spans` of `Lines`."""
    spans = np.empty((1024, 2), np.int64)
    count = 0
    start = 0
    feed = -1
    carriage_return = -1
    while start < len(data):
        if feed < start:
            feed = _find_next(data, start, _LF)
        if carriage_return < start:
            carriage_return = _find_next(data, start, _CR)
        end = min(feed, carriage_return)

        while start + 2 < end and (data[start], data[start + 1], data[start + 2]) == _BOM:
            start += 3
        visible = start
        while visible < end and data[visible] <= _SPACE:
            visible += 1

        if visible < end:
            if count == len(spans):
                spans = np.concatenate((spans, np.empty_like(spans)))
            spans[count, 0] = start
            spans[count, 1] = end - start
            count += 1
        start = end + 1
    return spans[:count]


@numba.njit(inline="always")
def _find_next(data: NDArray, start: int, byte: int) -> int:
    found = memchr(address_of(data) + start, byte, len(data) - start)
    return found - address_of(data) if found else len(data)


class BufferPool:
    """Buffers of one size. Each is reused once the last array in it has been freed.

    Buffers from `malloc` fragment its arenas, take up to twice the memory, and have to be faulted
    in again and again.
    """

    def __init__(self, size: int, count: int) -> None:
        self._size = size
        self._stride = (size // _PAGE + 2) * _PAGE  # With room for alignment.
        # Private, also after a fork. The system provides a page when it is first written.
        self._memory = mmap.mmap(-1, count * self._stride, access=mmap.ACCESS_COPY)
        with suppress(AttributeError, OSError):
            self._memory.madvise(mmap.MADV_HUGEPAGE)
        self._free = list(reversed(range(count)))

    def __reduce__(self) -> tuple:
        """A pickled pool is a new one with one buffer, since a worker reads one task at a time."""
        return BufferPool, (self._size, 1)

    def new_allocator(self) -> Empty:
        """Returns an `np.empty` that allocates from a free buffer, if there is one."""
        try:
            index = self._free.pop()
        except IndexError:
            return empty_column

        buffer = np.frombuffer(self._memory, np.uint8, self._stride, index * self._stride)
        weakref.finalize(buffer, self._free.append, index)
        used = 0

        def empty(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray:
            nonlocal used
            start = used
            size = math.prod(shape) * np.dtype(dtype).itemsize
            if np.dtype(dtype).hasobject or start + size > len(buffer):
                return empty_column(shape, dtype)
            used += -(-size // LINE_BYTES) * LINE_BYTES
            return buffer[start : start + size].view(dtype).reshape(shape)

        return empty
