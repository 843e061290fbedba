"""Handles matrices that may be far larger than memory."""

import mmap
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

_BLOCK_CELLS = 1 << 20


def narrowest_dtype(id_count: int) -> np.dtype:
    """Among the types that `tf.io.decode_raw` reads, which do not include uint32."""
    return np.dtype("<u1" if id_count <= 1 << 8 else "<u2" if id_count <= 1 << 16 else "<i4")


def mapped_file(array: object) -> np.memmap | None:
    """The whole of the mapped file that an array is a view of."""
    while isinstance(array, np.ndarray):
        if isinstance(array, np.memmap) and isinstance(array.base, mmap.mmap):
            return array
        array = array.base
    return None


def scan(matrix: NDArray) -> Iterator[NDArray]:
    """All cells, in small blocks and in memory order. A mapped file does not stay resident."""
    file = mapped_file(matrix)
    # A copy-on-write mapping would lose its changes.
    can_release = file is not None and file.mode != "c" and hasattr(mmap, "MADV_DONTNEED")
    lines = matrix if abs(matrix.strides[0]) >= abs(matrix.strides[1]) else matrix.T
    step = max(1, _BLOCK_CELLS // lines.shape[1])
    for start in range(0, len(lines), step):
        yield lines[start : start + step]
        if can_release:
            file.base.madvise(mmap.MADV_DONTNEED)  # type: ignore[union-attr]
