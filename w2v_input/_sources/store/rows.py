"""Checks a sequence's rows, and encodes them as bytes."""

import math
import zlib
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._util.errors import InputError

MAX_BYTES = 900_000_000  # SQLite refuses a row of 1 GB.
_LEVEL = 1  # Higher ones take several times as long, for a few percent.


class RowFormat(NamedTuple):
    """The dtype, shape and encoding of a store's rows. The first sequence sets what is None."""

    dtype: str | None
    shape: tuple[int, ...] | None
    compress: bool
    rounds: bool  # Whether floats may lose digits, as they may if the user chose the dtype.

    @property
    def stored_dtype(self) -> np.dtype:
        return np.dtype(self.dtype).newbyteorder("<")

    @property
    def row_bytes(self) -> int:
        return self.stored_dtype.itemsize * math.prod(self.shape or ())

    def encode(self, array: NDArray) -> NDArray[np.uint8]:
        if array.shape[1:] != self.shape:
            raise InputError(
                f"rows must have the store's shape {self.shape}, got {array.shape[1:]}"
            )
        if len(array) * self.row_bytes > MAX_BYTES:
            raise InputError(f"a sequence may have {MAX_BYTES:,} bytes; cut it into several")
        data = np.ascontiguousarray(self.cast(array)).reshape(-1).view(np.uint8)
        if not self.compress:
            return data
        # Byte shuffle: grouped by position, signs and exponents compress, though last digits don't.
        planes = data.reshape(-1, self.stored_dtype.itemsize).T.tobytes()
        return np.frombuffer(zlib.compress(planes, _LEVEL), np.uint8)

    def cast(self, array: NDArray) -> NDArray:
        if array.dtype == self.stored_dtype:
            return array
        with np.errstate(all="ignore"):
            cast = array.astype(self.stored_dtype)
            if self.rounds and cast.dtype.kind == "f":
                is_kept = np.isfinite(cast) == np.isfinite(array)
            else:
                # The first test misses a change of sign, the second a digit lost in comparing.
                is_kept = (cast.astype(array.dtype) == array) & (cast == array)
                is_kept |= np.isnan(cast) & np.isnan(array)
        if not is_kept.all():
            raise InputError(
                f"the store holds {self.dtype}, which has no {array[~is_kept][0].item()!r}; "
                "convert the sequence first, if it may be changed"
            )
        return cast


@lru_cache
def _name_of(dtype: np.dtype) -> str:
    return dtype.name  # NumPy takes microseconds to build the name.


def checked_dtype(dtype: Any) -> str:
    with suppress(TypeError):
        if np.dtype(dtype).kind in "biuf" and np.dtype(dtype).itemsize <= 8:
            return _name_of(np.dtype(dtype))
    raise InputError(
        f"a store holds booleans, integers or floats of up to 64 bits, got {dtype!s:.60}"
    )


def checked_sequence(sequence: Any) -> NDArray:
    try:
        array = np.asarray(sequence)
    except ValueError as error:
        raise InputError("a sequence's rows must all have one shape") from error
    if not array.ndim or not array.size:
        raise InputError(f"a sequence must be an array with some rows, got {sequence!r:.60}")
    checked_dtype(array.dtype)
    return array
