"""Gathers and averages scattered rows, prefetching them to hide the latency of memory."""

import numpy as np
from numpy.typing import NDArray

from .._util.compiling import compiled
from .._util.pointers import ROWS_AHEAD, address_of, copy_bytes, prefetch_row
from .columns import empty_column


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
    """Fills `out` with a row from each address."""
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
