"""Lets the kernel train tables that are larger than memory.

Contexts are scattered over the frozen table, and fetching each on demand would cost a disk read for
every few pairs. So the tasks are grouped into *turns*. Each turn's contexts are first copied into
a buffer, in one sweep through the file. The table that is updated is visited in order anyway.
"""

import itertools
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._util.arrays import mapped_file, release
from .._util.compiling import compiled
from .._util.limits import memory_held, memory_size
from .simd import empty_table

_USABLE, _BUFFER_SHARE = 0.8, 0.4  # Of the memory that is left.
_SWEEP_BYTES = 16 << 20  # Of the file, by one thread at a time.

Task = tuple[int, int]  # A range of columns.


class Turn(NamedTuple):
    tasks: Sequence[Task]
    frozen: NDArray[np.float32]
    contexts: NDArray[np.int32]  # (R, C) Rows of `frozen`, in the tasks' columns.
    ids: NDArray[np.intp] | slice  # For each row of `frozen`, its id in the whole table.


def buffer_rows(*tables: NDArray) -> int | None:
    """Returns how many rows the buffer may hold, or None if the tables need no paging."""
    if mapped_file(tables[0]) is None:
        return None
    spare = memory_size() - memory_held()
    if sum(table.nbytes for table in tables) <= _USABLE * spare:
        return None
    return max(1, int(_BUFFER_SHARE * spare) // tables[0].strides[0])


def turns(
    frozen: NDArray, contexts: NDArray, tasks: Sequence[Task], rows: int, pool: Executor
) -> Iterator[Turn]:
    """Yields turns of at least one task. Each overwrites the buffer of the one before."""
    renumbered, done = np.empty_like(contexts), 0
    buffer = empty_table(0, frozen.shape[1])
    while done < len(tasks):
        is_needed = np.zeros(len(frozen), np.bool_)
        taken = _mark(is_needed, contexts, np.array(tasks[done:]), rows)
        ids = np.flatnonzero(is_needed)
        if len(buffer) < len(ids):
            buffer = empty_table(max(min(rows, len(frozen)), len(ids)), frozen.shape[1])
        _sweep(frozen, ids, buffer, pool)

        columns = slice(tasks[done][0], tasks[done + taken - 1][1])
        renumbered[:, columns] = (np.cumsum(is_needed, dtype=np.int32) - 1)[contexts[:, columns]]
        yield Turn(tasks[done : done + taken], buffer, renumbered, ids)
        done += taken


def _sweep(table: NDArray, ids: NDArray, out: NDArray, pool: Executor) -> None:
    def copy(span: tuple[int, int]) -> None:
        # Any mode but "raise" writes straight into `out`.
        table.take(ids[slice(*span)], axis=0, out=out[slice(*span)], mode="clip")
        release(table)

    starts = np.arange(0, len(table), max(1, _SWEEP_BYTES // table.strides[0]))
    cuts = np.unique([*np.searchsorted(ids, starts), len(ids)])
    list(pool.map(copy, itertools.pairwise(cuts.tolist())))


@compiled
def _mark(is_needed: NDArray, contexts: NDArray, tasks: NDArray, most: int) -> int:
    """Marks the contexts of as many tasks as are sure to fit, and returns that number."""
    marked = 0
    for taken, (start, stop) in enumerate(tasks):
        if taken and marked + len(contexts) * (stop - start) > most:
            return taken
        for row in contexts:
            for context in row[start:stop]:
                marked += not is_needed[context]
                is_needed[context] = True
    return len(tasks)
