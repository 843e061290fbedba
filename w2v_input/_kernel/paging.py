"""Lets the kernels train tables that are larger than memory.

Contexts are scattered over the frozen table, and fetching each on demand would cost a disk read for
every few pairs. So the tasks are run in batches. Each batch's contexts are first copied into
a buffer, in one sweep through the file. The table that is updated is visited in order anyway.
"""

import itertools
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._io.arrays import mapped_file, release
from .._io.compiling import aligned_empty
from .._io.limits import memory_held, memory_size

_USABLE, _BUFFER_SHARE = 0.8, 0.4  # Of the memory that is left.
_SWEEP_BYTES = 16 << 20  # Of the file, by one thread at a time.


class Reads(NamedTuple):
    """Contexts that the tasks read. Task t reads the columns `spans[t, 0] : spans[t, 1]`."""

    contexts: NDArray[np.int32]
    spans: NDArray[np.intp]

    def columns(self, first_task: int, last_task: int) -> tuple[slice, slice]:
        return slice(None), slice(self.spans[first_task, 0], self.spans[last_task, 1])


class PagedBatch(NamedTuple):
    """Some tasks, with the rows of the frozen table that they read."""

    tasks: slice
    frozen: NDArray
    contexts: Sequence[NDArray[np.int32]]  # For each `Reads`: rows of `frozen`, in these tasks.
    ids: NDArray[np.intp] | slice  # For each row of `frozen`, its id in the whole table.


class Pager:
    """Cuts the tasks of half a step into batches, if the tables need paging."""

    def __init__(self, pool: Executor) -> None:
        self._pool, self._is_decided = pool, False
        self._size: int | None = None

    def is_needed(self, *tables: NDArray) -> bool:
        """Decides in the first step, when the input has taken its memory."""
        if not self._is_decided:
            self._size, self._is_decided = buffer_bytes(*tables), True
        return self._size is not None

    def batches(self, frozen: NDArray, reads: Sequence[Reads]) -> Iterator[PagedBatch]:
        """Yields batches of at least one task. Each overwrites the buffer of the one before."""
        if self._size is None:
            yield PagedBatch(slice(None), frozen, [each.contexts for each in reads], slice(None))
            return
        renumbered, done = [np.empty_like(each.contexts) for each in reads], 0
        buffer, most_rows = frozen[:0], self._size // frozen.strides[0]
        while done < len(reads[0].spans):
            is_needed = np.zeros(len(frozen), np.bool_)
            stop = _mark(is_needed, reads, done, most_rows)
            ids = np.flatnonzero(is_needed)
            if len(buffer) < len(ids):
                rows = max(min(most_rows, len(frozen)), len(ids))
                buffer = aligned_empty((rows, frozen.shape[1]), frozen.dtype)
            _sweep(frozen, ids, buffer, self._pool)

            row_in_buffer = np.cumsum(is_needed, dtype=np.int32) - 1
            for each, contexts in zip(reads, renumbered, strict=True):
                columns = each.columns(done, stop - 1)
                contexts[columns] = row_in_buffer[each.contexts[columns]]
            yield PagedBatch(slice(done, stop), buffer, renumbered, ids)
            done = stop


def buffer_bytes(*tables: NDArray) -> int | None:
    """Returns how large the buffer may be, or None if the tables need no paging."""
    if mapped_file(tables[0]) is None:
        return None
    spare = memory_size() - memory_held()
    if sum(table.nbytes for table in tables) <= _USABLE * spare:
        return None
    return max(1, int(_BUFFER_SHARE * spare))


def _sweep(table: NDArray, ids: NDArray, out: NDArray, pool: Executor) -> None:
    """Copies these rows into `out`, in one pass through the file."""

    def copy(span: tuple[int, int]) -> None:
        # Any mode but "raise" writes straight into `out`.
        table.take(ids[slice(*span)], axis=0, out=out[slice(*span)], mode="clip")
        release(table)

    starts = np.arange(0, len(table), max(1, _SWEEP_BYTES // table.strides[0]))
    cuts = np.unique([*np.searchsorted(ids, starts), len(ids)])
    list(pool.map(copy, itertools.pairwise(cuts.tolist())))


def _mark(is_needed: NDArray, reads: Sequence[Reads], first_task: int, most: int) -> int:
    """Marks the contexts of as many tasks as are sure to fit, and returns the task after them."""
    marked, count = 0, len(reads[0].spans)
    for task in range(first_task, count):
        ids = np.concatenate([each.contexts[each.columns(task, task)] for each in reads], None)
        fresh = ids[~is_needed.take(ids)]
        if (marked := marked + len(fresh)) > most and task > first_task:
            return task
        is_needed[fresh] = True
    return count
