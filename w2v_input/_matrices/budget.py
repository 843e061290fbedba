"""Divides the memory between a stretch of the corpus and the bands that are being filled."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._util.limits import check_memory, memory_held, memory_size
from .positive import Band, PositiveSampler
from .windows import MAX_STRETCH, STRETCH_BYTES

_USABLE = 0.8  # The allocator holds on to some of what is freed.
_THREADS_SHARE = 0.75  # A shorter stretch only spills a little more, and a thread gains much.
_WORD_BYTES = 24  # A stretch's index, as it is built.
_MIN_STRETCH = 1 << 20
_CELL_BYTES, _WEIGHT_BYTES = 4, 8


class Budget(NamedTuple):
    threads: int
    stretch: int  # In tokens.
    scratch_bytes: int


def make_budget(
    sampler: PositiveSampler,
    bands: Sequence[Band],
    *,
    band_cells: int,
    tokens: int,
    vocab_size: int,
    threads: int,
) -> Budget:
    """`band_cells` are those of the largest band of either matrix."""
    contexts = [sampler.contexts_read(band) for band in bands] or [np.zeros(1, np.int64)]
    of_a_word, of_bands = (np.array(list(map(total, contexts))) for total in (np.max, np.sum))
    tasks = _CELL_BYTES * band_cells + (2 * _CELL_BYTES + _WEIGHT_BYTES) * of_a_word
    held = memory_held() + _WORD_BYTES * vocab_size
    spare = int(_USABLE * (memory_size() - held))

    if tokens <= MAX_STRETCH and (room := spare - STRETCH_BYTES * tokens) >= tasks.max():
        return Budget(_at_once(tasks, room, threads)[0], tokens, scratch_bytes=0)

    tasks += _CELL_BYTES * of_bands
    # Each stretch costs a pass over the vocabulary, so a shorter one would not be linear.
    least = STRETCH_BYTES * min(tokens, max(_MIN_STRETCH, vocab_size))
    check_memory(
        f"this process and the sampling for {vocab_size:,} words",
        held + int((least + tasks.max()) / _USABLE),
        "lower --max-final-vocab, --rows or --window",
    )
    threads, taken = _at_once(tasks, min(int(_THREADS_SHARE * spare), spare - least), threads)
    stretch = min(tokens, MAX_STRETCH, (spare - taken) // STRETCH_BYTES)
    return Budget(threads, stretch, int(_CELL_BYTES * of_bands.sum() * (1 - stretch / tokens)))


def _at_once(tasks: NDArray[np.int64], room: int, threads: int) -> tuple[int, int]:
    """How many tasks fit side by side, be they the largest, and their bytes. One at least."""
    largest = np.sort(tasks)[::-1]
    # The negatives may have more bands than these.
    taken = np.cumsum(np.pad(largest, (0, threads), "edge")[:threads])
    count = max(1, int(np.searchsorted(taken, room, "right")))
    return count, int(taken[count - 1])
