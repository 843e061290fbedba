"""The arrays of a batch."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .._errors import InputError

NUMBERS = "biufc"  # The kinds of their dtypes.
_ALIGNMENT = 64


def empty_column(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray:
    """TensorFlow takes an array that starts on a cache line as it is, and copies any other."""
    if (dtype := np.dtype(dtype)).hasobject:
        return np.empty(shape, dtype)
    memory = np.empty(math.prod(shape) * dtype.itemsize + _ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % _ALIGNMENT)


def as_column(values: Any, origin: str) -> NDArray:
    """An array that all frameworks take: of numbers in this machine's byte order, or of strings."""
    is_text = isinstance(values, list) and {str, bytes} & {*map(type, values)}
    try:
        column = np.asarray(values, np.object_ if is_text else None)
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
