"""Allocates and validates columns: the arrays of a batch, with one row per sample."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .._util.errors import InputError
from .._util.pointers import aligned_empty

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
