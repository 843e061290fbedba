"""What all steps have in common: the pairs, the weights, the update's settings, and the workers.

docs/method.md explains the two kinds of update.
"""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._io.arrays import release, row_slices
from .._io.defaults import LENGTH_POWER, derive_seed
from .._io.limits import BYTES_PER_WORD, check_disk, check_memory, memory_held
from .._io.process import map_ahead, thread_count
from .simd import padded_width

# Without `symmetric`, a context's rate is multiplied by the smaller of this and
# (the positive pairs so far for each word + 1) / (this context's positive pairs so far + 1).
MAX_CONTEXT_SCALE = 4.0
_SHRINK = 0.004
_START_DEVIATION = np.float32(0.03)
# The tables, their copy on its way to a variable or a file, what TensorFlow keeps for reuse, and
# the snapshot.
_COPIES = 4

Totals = tuple[float, float]  # The summed loss and the summed weight of some pairs.
Work = Callable[[], object]


class Block(NamedTuple):
    """The pairs of one step, as arrays or tensors."""

    targets: Any  # (C,)
    contexts: Any  # (R, C)
    labels: Any  # 2-D, and broadcasts against the contexts.
    reverse: Any = None  # For histories: the `contexts` of the step's second half.

    def for_context_half(self) -> "Block":
        return self if self.reverse is None else self._replace(contexts=self.reverse)

    def columns(self, own: slice) -> "Block":
        """Returns these columns alone."""
        labels = self.labels if self.labels.shape[1] == 1 else self.labels[:, own]
        reverse = None if self.reverse is None else self.reverse[:, own]
        return Block(self.targets[own], self.contexts[:, own], labels, reverse)


class Arrays(NamedTuple):
    """The weights, as the CPU kernels take them."""

    words: NDArray[np.float32]  # (V, D)
    contexts: NDArray[np.float32]  # (context_size, D)
    noise_ratio: NDArray[np.float32]  # (V,) See `_staging.plan.noise_ratio`.
    # (context_size,) An id's rate is divided by 1 + its damping. For a staged corpus that is set at
    # the start, by `rate_damping_for`. Otherwise it counts the context's positive pairs so far.
    rate_damping: NDArray[np.float64]


def check_table_room(
    sizes: tuple[int, int], vector_size: int, folder: str | None, step_bytes: int = 0
) -> None:
    """Refuses two tables with these numbers of rows unless they fit in memory, or in `folder`."""
    what = f"the tables of {sizes[0]:,} words by {vector_size:,} dimensions"
    advice = "lower --vector-size (vector_size), or stage with a lower --max-final-vocab"
    rest = memory_held() + BYTES_PER_WORD * sizes[0] + step_bytes
    if folder is None:
        needed = rest + _COPIES * 4 * sum(sizes) * vector_size
        check_memory(
            f"this process and {what}", needed, f"use --tables-on-disk (table_dir), {advice}"
        )
    else:
        fewer = "lower --rows-per-step, or stage with a lower --max-final-vocab"
        check_memory(f"this process and the steps for {sizes[0]:,} words", rest, fewer)
        with_snapshot = 4 + 2  # Bytes.
        check_disk(what, with_snapshot * sum(sizes) * padded_width(vector_size), folder, advice)


def fill_with_noise(tables: Sequence[NDArray], seed: int) -> None:
    """Writes the starting vectors. Each slice of rows has its own stream, and any thread."""

    def fill(numbered: tuple[int, slice]) -> None:
        number, rows = numbered
        rng = np.random.Generator(np.random.PCG64(derive_seed(seed, "tables")).jumped(number))
        for table in tables:
            table[rows] = _START_DEVIATION * rng.standard_normal(table[rows].shape, "f4")
            release(table)

    threads = thread_count(None)
    list(map_ahead(fill, enumerate(row_slices(max(tables, key=len))), threads, threads))


def rate_damping_for(
    columns: NDArray[np.int64], full_columns: NDArray[np.int64], vector_size: int
) -> NDArray[np.float64]:
    """Divides a word's rate by a power of its full columns: 0.25, and more past 100 dimensions.

    Smaller moves leave a frequent word less noisy, and each further dimension adds to that noise.
    A narrowed matrix has more rows, and so a lower rate. A word that lost columns gets that back.
    """
    power = 0.25 + 0.15 * max(0, math.log(vector_size / 100, 3))
    return full_columns**power * (columns / full_columns) ** LENGTH_POWER - 1


class Update(NamedTuple):
    """The settings of the update, which are the same in every step."""

    negative_weight: float
    # In a step's second half: if so, the tables swap roles; if not, pairs are sorted by context.
    symmetric: bool
    # With `symmetric`: 1 for a word that learns, and 0 for one whose context vector alone does.
    word_rates: NDArray[np.float32] | float = 1.0

    @property
    def shrink(self) -> float:
        """The L2 penalty for each pair, without which both tables would overfit the same pairs."""
        return 0.0 if self.symmetric else _SHRINK


class Threads:
    """The pool on which the kernels run."""

    def __init__(self, count: int) -> None:
        self.count, self.pool = count, ThreadPoolExecutor(count, "w2v_input")

    def __str__(self) -> str:
        return "1 thread" if self.count == 1 else f"{self.count} threads"

    def run(self, calls: Sequence[Work]) -> list[Any]:
        if len(calls) == 1:  # Waking a thread takes as long as a small step.
            return [calls[0]()]
        running = [self.pool.submit(call) for call in calls]
        try:
            return [each.result() for each in running]
        finally:
            wait(running)  # Even after Ctrl-C, nothing may still be writing to the tables.


class Workers:
    """What a step needs from the other workers. Here there are none; see `ClusterWorkers`."""

    is_alone = True
    words = columns = slice(None)  # Those that this worker trains.
    stale_tables: Sequence[NDArray] = ()  # In which the other workers' rows are out of date.

    def barrier(self, flag: bool) -> bool:
        """Waits for all workers, and returns whether any has set its flag."""
        return flag

    def refresh_stale_rows(self) -> None:
        """Brings the `stale_tables` up to date. One worker may call it alone, between steps."""

    def exchange_words(self, table: NDArray, totals: Totals = (0, 0)) -> Totals:
        """Fills in the rows of the other workers' words. Returns the totals over all workers."""
        return totals

    def exchange_while_training(
        self, table: NDArray, rows: NDArray, totals: Totals, first: Work, rest: Work
    ) -> Totals:
        """As `exchange_words`, for some `rows`. `first` writes them; they travel during `rest`."""
        first()
        rest()
        return totals

    def all_pairs(self, own: Block) -> Block:
        """Returns the step's pairs from all workers' columns."""
        return own

    def update_contexts(
        self, table: NDArray, by_context: Block, update: Callable[[Block], object]
    ) -> None:
        """Calls `update` on the pairs of this worker's contexts, and fills in the others' rows."""
        update(by_context)
