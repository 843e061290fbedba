"""Random reads from mapped files that the system cannot keep in memory."""

import mmap
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from ..._util.compiling import compiled
from ..._util.limits import memory_size
from ..._util.pointers import address_of, advise
from ..cache import File

_MEMORY_SHARE = 0.8
_PAGE, _WILL_NEED = mmap.PAGESIZE, getattr(mmap, "MADV_WILLNEED", None)


def needs_paging(files: Iterable[File]) -> bool:
    size = sum(file.size for file in files)
    return _WILL_NEED is not None and size > _MEMORY_SHARE * memory_size()


def stop_reading_around(array: np.memmap) -> None:
    """By default the system reads far around each page, which pushes the wanted ones out."""
    array.base.madvise(mmap.MADV_RANDOM)  # type: ignore[union-attr]


@compiled
def request(array: NDArray, starts: NDArray, stops: NDArray) -> None:
    """Asks the disk for all these ranges of rows at once. Page faults would ask one at a time."""
    for i in range(len(starts)):
        first = (address_of(array) + starts[i] * array.strides[0]) // _PAGE * _PAGE
        advise(first, address_of(array) + stops[i] * array.strides[0] - first, _WILL_NEED)
