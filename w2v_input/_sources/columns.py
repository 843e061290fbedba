"""Makes columns: the arrays of a batch, with one row per sample."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .._util.compiling import compiled
from .._util.errors import InputError
from .._util.pointers import ROWS_AHEAD, address_of, aligned_empty, copy_bytes, prefetch_row

NUMBERS = "biufc"  # The values of `dtype.kind` that are numeric.


def empty_column(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray:
    """Like `np.empty`, but aligned to a cache line, so that TensorFlow need not copy it."""
    return (np.empty if np.dtype(dtype).hasobject else aligned_empty)(shape, dtype)


def as_column(values: Any, origin: str) -> NDArray:
    """Converts values to an array that every framework accepts: native numbers, or strings."""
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


def gather(table: NDArray, rows: NDArray[np.intp]) -> NDArray:
    """Returns `table[rows]`, in this machine's byte order."""
    found = empty_column((*rows.shape, table.shape[1]), table.dtype.newbyteorder("="))
    if table.flags.c_contiguous and table.dtype.isnative:
        _copy_rows_of(table.view(np.uint8), rows.reshape(-1), found.reshape(-1).view(np.uint8))
    else:
        found[:] = table[rows]
    return found


def average(table: NDArray, rows: NDArray[np.intp]) -> NDArray:
    """Returns `table[rows].mean(axis=1)`."""
    means = empty_column((len(rows), table.shape[1]), dtype_of_mean(table.dtype))
    if table.flags.c_contiguous and table.dtype == means.dtype:
        _average_rows(table, rows.reshape(-1), means)
        return means
    return gather(table, rows).mean(axis=1, dtype=means.dtype, out=means)  # Numba has no float16.


def dtype_of_mean(dtype: np.dtype) -> np.dtype:
    return np.dtype(np.float64 if dtype.name == "float64" else np.float32)


@compiled
def copy_rows(addresses: NDArray[np.intp], out: NDArray[np.uint8]) -> None:
    """Fills `out` with a row from each address, prefetching to hide the latency of memory."""
    size = len(out) // len(addresses)
    for i, address in enumerate(addresses):
        prefetch_row(addresses[min(i + ROWS_AHEAD, len(addresses) - 1)], size)
        copy_bytes(address_of(out) + i * size, address, size)


@compiled
def _copy_rows_of(table: NDArray[np.uint8], rows: NDArray, out: NDArray[np.uint8]) -> None:
    copy_rows(address_of(table) + rows * table.shape[1], out)


@compiled
def _average_rows(table: NDArray, rows: NDArray, means: NDArray) -> None:
    k, size = len(rows) // len(means), table.shape[1] * table.itemsize
    for example in range(len(means)):
        mean = means[example]
        mean[:] = 0
        for i in range(example * k, (example + 1) * k):
            prefetch_row(address_of(table) + rows[min(i + ROWS_AHEAD, len(rows) - 1)] * size, size)
            vector = table[rows[i]]
            for j in range(len(mean)):
                mean[j] += vector[j]
        for j in range(len(mean)):
            mean[j] /= k
