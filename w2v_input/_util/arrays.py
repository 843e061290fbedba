"""Handles matrices that may be far larger than memory."""

import math
import mmap
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

_SLICE_CELLS = 1 << 20


def narrowest_dtype(id_count: int) -> np.dtype:
    """Among the types that `tf.io.decode_raw` reads, which do not include uint32."""
    return np.dtype("<u1" if id_count <= 1 << 8 else "<u2" if id_count <= 1 << 16 else "<i4")


def edges_of(widths: NDArray[np.int64]) -> NDArray[np.int64]:
    return np.concatenate([[0], np.cumsum(widths)])


def mapped_file(array: object) -> np.memmap | None:
    """The whole of the mapped file that an array is a view of."""
    while isinstance(array, np.ndarray):
        if isinstance(array, np.memmap) and isinstance(array.base, mmap.mmap):
            return array
        array = array.base
    return None


def release(array: object) -> None:
    """Takes a mapped file's pages out of this process. They come back when they are touched."""
    file = mapped_file(array)
    # A copy-on-write mapping would lose its changes.
    if file is not None and file.mode != "c" and hasattr(mmap, "MADV_DONTNEED"):
        file.base.madvise(mmap.MADV_DONTNEED)  # type: ignore[union-attr]


def row_slices(matrix: Any) -> Iterator[slice]:
    """All rows, a few at a time. A mapped file does not stay resident."""
    step = max(1, _SLICE_CELLS // max(1, math.prod(matrix.shape[1:])))
    for start in range(0, len(matrix), step):
        yield slice(start, min(start + step, len(matrix)))
        release(matrix)


def copy_rows(source: Any, target: Any) -> None:
    """Between any two things that can be sliced like arrays."""
    for rows in row_slices(target):
        target[rows] = source[rows]
        release(source)


def is_finite(array: NDArray) -> bool:
    return all(np.isfinite(block).all() for block in scan(array))


def scan(array: NDArray) -> Iterator[NDArray]:
    """All cells, in small blocks and in memory order."""
    lines = array if abs(array.strides[0]) >= abs(array.strides[-1]) else array.T
    return (lines[rows] for rows in row_slices(lines))
