"""Memory for loads. Left to `malloc`, they scatter over its arenas and take up to twice as much."""

import math
import mmap
import weakref
from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..machine import LINE_BYTES

Empty = Callable[[tuple[int, ...], DTypeLike], NDArray]  # As `np.empty`.

_SLACK = 1 << 12  # For alignment.


class Blocks:
    """Blocks of one size. Each is used again once the last array in it is gone."""

    def __init__(self, size: int) -> None:
        self._size = size + _SLACK
        self._free: list[mmap.mmap] = []

    def __reduce__(self) -> tuple:
        return Blocks, (self._size - _SLACK,)

    def new_block(self) -> Empty:
        try:
            memory = self._free.pop()
        except IndexError:
            memory = mmap.mmap(-1, self._size, access=mmap.ACCESS_COPY)  # Private after a fork.
        block, used = np.frombuffer(memory, np.uint8), 0
        weakref.finalize(block, self._free.append, memory)

        def empty(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray:
            nonlocal used
            start, size = used, math.prod(shape) * np.dtype(dtype).itemsize
            if np.dtype(dtype).hasobject or start + size > len(block):
                return np.empty(shape, dtype)
            used += -(-size // LINE_BYTES) * LINE_BYTES
            return block[start : start + size].view(dtype).reshape(shape)

        return empty
