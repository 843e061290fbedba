"""The arrays of a batch."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .._errors import InputError
from .._machine import LINE_BYTES

NUMBERS = "biufc"  # The kinds of their dtypes.


def empty_column(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray:
    """TensorFlow takes an array that starts on a cache line as it is, and copies any other."""
    if (dtype := np.dtype(dtype)).hasobject:
        return np.empty(shape, dtype)
    memory = np.empty(math.prod(shape) * dtype.itemsize + LINE_BYTES, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % LINE_BYTES)


def as_column(values: Any, origin: str) -> NDArray:
    """An array that all frameworks take: of numbers in this machine's byte order, or of strings."""
    try:
        column = np.asarray(values, np.object_ if _starts_with_text(values) else None)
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


def _starts_with_text(values: Any) -> bool:
    """NumPy would first pad all strings to the longest."""
    return isinstance(values, list) and bool(values) and isinstance(values[0], str | bytes)
