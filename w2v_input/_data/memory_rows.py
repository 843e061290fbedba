"""Serves the rows of a matrix that is in memory, or mapped into it."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from .._io.arrays import mapped_file
from .quick_start import Dataset
from .rows import Narrow, Rows, RowSupply, permutations, rows_at_once

_ALIGNMENT = 64  # TensorFlow aborts on a tensor that starts anywhere else.

Gather = Callable[[tf.Tensor], tf.Tensor]


def both_in_memory(positive: NDArray, negative: NDArray, dtype: np.dtype) -> RowSupply:
    """Mapped files are read in place. Anything else is copied once, as `dtype`."""
    if _stays_in_place(positive) or _stays_in_place(negative):
        return RowSupply(rows_in_memory(positive, dtype), rows_in_memory(negative, dtype))
    both = np.empty((len(positive) + len(negative), positive.shape[1]), dtype)
    np.concatenate([positive, negative], out=both, casting="unsafe")
    return RowSupply(
        _row_numbers(0, len(positive)),
        _row_numbers(len(positive), len(both)),
        look_up=_gather_from_copy(both, dtype),
    )


def narrowing(supply: RowSupply, positive: NDArray, negative: NDArray, dtype: np.dtype) -> Narrow:
    """Makes the `Narrow` for a supply. It holds on to the matrices only if they are mapped."""
    if (look_up := supply.look_up) is not None:
        return lambda columns: replace(supply, look_up=lambda rows: look_up(rows)[:, columns])
    return lambda columns: both_in_memory(positive[:, columns], negative[:, columns], dtype)


def rows_in_memory(matrix: NDArray, dtype: np.dtype) -> Rows:
    gather = (
        _gather_in_place(matrix) if _stays_in_place(matrix) else _gather_from_copy(matrix, dtype)
    )

    def passes(count: int, seed: int) -> Dataset:
        numbers = _row_numbers(0, len(matrix)).passes(count, seed)
        bundles = numbers.rebatch(rows_at_once(matrix.shape[1]))
        return bundles.map(lambda rows: tf.cast(gather(rows), dtype))

    return Rows(len(matrix), passes)


def _row_numbers(start: int, stop: int) -> Rows:
    return Rows(stop - start, partial(permutations, np.arange(start, stop, dtype=np.int64)))


def _gather_from_copy(matrix: NDArray, dtype: np.dtype) -> Gather:
    with tf.device("CPU"):
        tensor = tf.constant(np.ascontiguousarray(matrix, dtype))
    return lambda rows: tf.gather(tensor, rows)


def _gather_in_place(matrix: NDArray) -> Gather:
    if matrix.flags.c_contiguous and matrix.ctypes.data % _ALIGNMENT == 0:
        tensor = _lend(matrix, matrix.ctypes.data, matrix.shape)
        return lambda rows: tf.gather(tensor, rows)

    # A slice or a transpose is gathered cell by cell, from the stretch of memory that it spans.
    # Rounding the start down stays within its page.
    reach = np.multiply(matrix.strides, np.subtract(matrix.shape, 1), dtype=np.int64)
    first, last = (matrix.ctypes.data + int(reach[side].sum()) for side in (reach < 0, reach > 0))
    first -= first % _ALIGNMENT
    cells = _lend(matrix, first, ((last - first) // matrix.itemsize + 1,))
    down, across = (stride // matrix.itemsize for stride in matrix.strides)
    corner = (matrix.ctypes.data - first) // matrix.itemsize
    top_row = tf.constant(corner + across * np.arange(matrix.shape[1], dtype=np.int64))
    return lambda rows: tf.gather(cells, top_row + down * rows[:, tf.newaxis])


def _stays_in_place(matrix: NDArray) -> bool:
    is_readable = matrix.flags.aligned and matrix.dtype.isnative and matrix.itemsize <= 8
    return is_readable and mapped_file(matrix) is not None


def _lend(owner: NDArray, address: int, shape: tuple[int, ...]) -> tf.Tensor:
    """A tensor over an array's own memory."""
    return tf.experimental.dlpack.from_dlpack(np.asarray(_View(owner, address, shape)).__dlpack__())


class _View:
    """Keeps `owner` alive, and calls its memory writable, as DLPack demands. Nothing writes."""

    def __init__(self, owner: NDArray, address: int, shape: tuple[int, ...]) -> None:
        self._owner = owner
        self.__array_interface__ = {
            "version": 3,
            "data": (address, False),
            "shape": shape,
            "typestr": owner.dtype.str,
        }
