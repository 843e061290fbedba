"""Divides the memory between a stretch of the corpus and the bands that are being filled."""

from collections.abc import Sequence
from typing import NamedTuple

from .._limits import check_memory, memory_held, memory_size
from .positive import Band, PositiveSampler
from .windows import MAX_STRETCH, STRETCH_BYTES

_USABLE = 0.8  # The allocator holds on to some of what is freed.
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
    contexts = [sampler.contexts_read(band) for band in bands]
    of_a_word = max((int(each.max()) for each in contexts), default=0)
    of_bands = [int(each.sum()) for each in contexts]
    task = _CELL_BYTES * band_cells + (2 * _CELL_BYTES + _WEIGHT_BYTES) * of_a_word
    held = memory_held() + _WORD_BYTES * vocab_size
    spare = int(_USABLE * (memory_size() - held))

    if tokens <= MAX_STRETCH and (at_once := (spare - STRETCH_BYTES * tokens) // task) > 0:
        return Budget(min(threads, at_once), tokens, scratch_bytes=0)

    task += _CELL_BYTES * max(of_bands, default=0)
    # Each stretch costs a pass over the vocabulary, so a shorter one would not be linear.
    least = STRETCH_BYTES * min(tokens, max(_MIN_STRETCH, vocab_size))
    check_memory(
        f"this process and the sampling for {vocab_size:,} words",
        held + int((least + task) / _USABLE),
        "raise --memory (memory), or lower --max-final-vocab, --rows or --window",
    )
    threads = max(1, min(threads, spare // 2 // task, (spare - least) // task))
    stretch = min(tokens, MAX_STRETCH, (spare - threads * task) // STRETCH_BYTES)
    return Budget(threads, stretch, int(_CELL_BYTES * sum(of_bands) * (1 - stretch / tokens)))
