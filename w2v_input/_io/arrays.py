"""Handles matrices that may be far larger than memory."""

import math
import mmap
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

_SLICE_CELLS = 1 << 20


def narrowest_dtype(id_count: int) -> np.dtype:
    """Returns the smallest dtype for these ids that `tf.io.decode_raw` reads (so never uint32)."""
    return np.dtype("<u1" if id_count <= 1 << 8 else "<u2" if id_count <= 1 << 16 else "<i4")


def edges_of(widths: NDArray[np.int64]) -> NDArray[np.int64]:
    """Returns the offsets of consecutive ranges of these widths: 0, then the cumulative sum."""
    return np.concatenate([[0], np.cumsum(widths)])


def mapped_file(array: object) -> np.memmap | None:
    """Returns the `np.memmap` that an array is a view of, or None."""
    while isinstance(array, np.ndarray):
        if isinstance(array, np.memmap) and isinstance(array.base, mmap.mmap):
            return array
        array = array.base
    return None


def release(array: object) -> None:
    """Drops a memory-mapped array's pages from this process. They are reloaded when touched."""
    file = mapped_file(array)
    # A copy-on-write mapping would lose its changes.
    if file is not None and file.mode != "c" and hasattr(mmap, "MADV_DONTNEED"):
        file.base.madvise(mmap.MADV_DONTNEED)  # type: ignore[union-attr]


def row_slices(matrix: Any) -> Iterator[slice]:
    """Yields slices that cover all rows, and releases a memory-mapped matrix after each."""
    step = max(1, _SLICE_CELLS // max(1, math.prod(matrix.shape[1:])))
    for start in range(0, len(matrix), step):
        yield slice(start, min(start + step, len(matrix)))
        release(matrix)


def copy_rows(source: Any, target: Any) -> None:
    """Copies slice by slice, between any two objects that can be sliced like arrays."""
    for rows in row_slices(target):
        target[rows] = source[rows]
        release(source)


def is_finite(array: NDArray) -> bool:
    return all(np.isfinite(cells).all() for cells in scan(array))


def scan(array: NDArray) -> Iterator[NDArray]:
    """Yields all cells of an array, in small slices and in memory order."""
    lines = array if abs(array.strides[0]) >= abs(array.strides[-1]) else array.T
    return (lines[rows] for rows in row_slices(lines))
