"""`BufferPool`: reuses the memory that data is read into."""

import math
import mmap
import weakref
from collections.abc import Callable
from contextlib import suppress

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .._util.pointers import LINE_BYTES
from .columns import empty_column

Empty = Callable[[tuple[int, ...], DTypeLike], NDArray]  # Allocates like `np.empty`.

_PAGE = 1 << 12


class BufferPool:
    """Buffers of one size. Each is reused once the last array in it has been freed.

    From `malloc`, they fragment its arenas, take up to double, and are faulted in again and again.
    """

    def __init__(self, size: int, count: int) -> None:
        self._size, self._stride = size, (size // _PAGE + 2) * _PAGE  # With room for alignment.
        # Private, also after a fork. The system provides a page when it is first written.
        self._memory = mmap.mmap(-1, count * self._stride, access=mmap.ACCESS_COPY)
        with suppress(AttributeError, OSError):
            self._memory.madvise(mmap.MADV_HUGEPAGE)
        self._free = list(reversed(range(count)))

    def __reduce__(self) -> tuple:
        return BufferPool, (self._size, 1)

    def new_allocator(self) -> Empty:
        """Returns an `np.empty` that allocates from a free buffer, if there is one."""
        try:
            index = self._free.pop()
        except IndexError:
            return empty_column
        buffer, used = np.frombuffer(self._memory, np.uint8, self._stride, index * self._stride), 0
        weakref.finalize(buffer, self._free.append, index)

        def empty(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray:
            nonlocal used
            start, size = used, math.prod(shape) * np.dtype(dtype).itemsize
            if np.dtype(dtype).hasobject or start + size > len(buffer):
                return empty_column(shape, dtype)
            used += -(-size // LINE_BYTES) * LINE_BYTES
            return buffer[start : start + size].view(dtype).reshape(shape)

        return empty
