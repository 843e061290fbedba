"""Divides the memory for sampling between a stretch of the corpus and the bands being filled."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._util.limits import check_memory, memory_held, memory_size
from .positive import Band, PositiveSampler
from .windows import MAX_STRETCH, STRETCH_BYTES

_USABLE = 0.8  # The allocator holds on to some of what is freed.
_THREADS_SHARE = 0.75  # A shorter stretch only spills a little more, and a thread gains much.
_WORD_BYTES = 24  # Per word, while a stretch's index is being built.
_MIN_STRETCH = 1 << 20
_CELL_BYTES = 4


class Budget(NamedTuple):
    threads: int
    stretch: int  # In tokens.
    scratch_bytes: int


def make_budget(
    sampler: PositiveSampler, bands: Sequence[Band], band_cells: int, threads: int
) -> Budget:
    """Chooses the threads and stretch that fit. `band_cells` is the size of the largest band."""
    tokens, vocab_size = len(sampler.windows.ids), len(sampler.windows.occurrences)
    contexts = [sampler.contexts_read(band) for band in bands] or [np.zeros(1, np.int64)]
    most_per_word, per_band = (np.array(list(map(total, contexts))) for total in (np.max, np.sum))
    task_bytes = _CELL_BYTES * (band_cells + 2 * most_per_word)
    held = memory_held() + _WORD_BYTES * vocab_size
    spare = int(_USABLE * (memory_size() - held))

    if tokens <= MAX_STRETCH and (room := spare - STRETCH_BYTES * tokens) >= task_bytes.max():
        return Budget(_tasks_that_fit(task_bytes, room, threads)[0], tokens, scratch_bytes=0)

    task_bytes += _CELL_BYTES * per_band
    # Each stretch costs a pass over the vocabulary, so shorter ones would not take linear time.
    least = STRETCH_BYTES * min(tokens, max(_MIN_STRETCH, vocab_size))
    check_memory(
        f"this process and the sampling for {vocab_size:,} words",
        held + int((least + task_bytes.max()) / _USABLE),
        "lower --max-final-vocab, --rows or --window",
    )
    room = min(int(_THREADS_SHARE * spare), spare - least)
    threads, taken = _tasks_that_fit(task_bytes, room, threads)
    stretch = min(tokens, MAX_STRETCH, (spare - taken) // STRETCH_BYTES)
    return Budget(threads, stretch, int(_CELL_BYTES * per_band.sum() * (1 - stretch / tokens)))


def _tasks_that_fit(task_bytes: NDArray[np.int64], room: int, threads: int) -> tuple[int, int]:
    """Returns how many of the largest tasks fit in `room` (at least one), and their bytes."""
    largest = np.sort(task_bytes)[::-1]
    # Padded, since the negative matrix may have more bands than the positive one.
    taken = np.cumsum(np.pad(largest, (0, threads), "edge")[:threads])
    count = max(1, int(np.searchsorted(taken, room, "right")))
    return count, int(taken[count - 1])
