"""The weights as the CPU kernel holds them, and the room that they need.

The settings that both steps share. docs/method.md explains the two kinds of update.

What a step needs from other workers. `_cluster` provides it where there are any.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from .._io.limits import BYTES_PER_WORD, check_disk, check_memory, memory_held
from .simd import padded_width

# The variables, the kernel's arrays, what TensorFlow keeps for reuse, and one on its way to a file
# or, during `fit`, the snapshot.
_COPIES = 4


class Pairs(NamedTuple):
    moving: NDArray[np.int32]  # (C,) Sorted.
    frozen: NDArray[np.int32]  # (R, C)
    labels: NDArray[np.float32]  # (R, C)


class Arrays(NamedTuple):
    words: NDArray[np.float32]  # (V, D)
    contexts: NDArray[np.float32]  # (context_size, D)
    noise_ratio: NDArray[np.float32]  # (V,) See `_matrices.plan.noise_ratio`.
    # (context_size,) An id's rate is in proportion to 1 / (1 + inertia). For a staged corpus it is
    # set at the start, by `inertia_of`. Otherwise it counts the context's positive pairs so far.
    inertia: NDArray[np.float64]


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


# Without `symmetric`, a context's rate is multiplied by the smaller of this and
# (the positive pairs so far for each word + 1) / (this context's positive pairs so far + 1).
MAX_CONTEXT_SCALE = 4.0
_SHRINK = 0.004


@dataclass(frozen=True)
class Update:
    negative_weight: float
    # In a step's second half: if so, the tables swap roles; if not, pairs are sorted by context.
    symmetric: bool
    # With `symmetric`: 1 for a word that learns, and 0 for one whose context vector alone does.
    word_rates: NDArray[np.float32] | float = 1.0

    @property
    def shrink(self) -> float:
        """The L2 penalty for each pair, without which both tables would overfit the same pairs."""
        return 0.0 if self.symmetric else _SHRINK


def inertia_of(columns: NDArray[np.int64]) -> NDArray[np.float64]:
    """Divides a word's rate by columns ** 0.25. Smaller moves leave a frequent word less noisy."""
    return columns**0.25 - 1


Totals = tuple[float, float]  # The summed loss and the summed weight of some pairs.


class Exchange(Protocol):
    """An exchange of rows that goes on in the background. `wait` adds up what all have sent."""

    def send(self, totals: Totals, /) -> None: ...

    def wait(self) -> Totals: ...


class _NoExchange:
    def send(self, totals: Totals) -> None:
        self._totals = totals

    def wait(self) -> Totals:
        return self._totals


class SingleWorker:
    """The only worker, with nothing to exchange. `WorkerGroup` overrides each method."""

    total_columns: int | None = None  # Of all workers, where there are several.
    words = slice(None)  # Those that this worker moves.
    stale_tables: Sequence[NDArray] = ()  # In which the other workers' rows are out of date.

    def begin_exchange(self, table: NDArray, rows: NDArray[np.intp]) -> Exchange:
        """Begins to fill in those of the `rows` that are other workers' words."""
        return _NoExchange()

    def mark_stale(self, tables: Sequence[NDArray]) -> None:
        """Notes that a step moves rows of these tables, and does not exchange them."""

    def refresh_stale_rows(self) -> None:
        """Brings the `stale_tables` up to date. One worker may call it alone, between steps."""

    def exchange_words(self, table: NDArray, totals: Totals = (0, 0)) -> Totals:
        """Fills in the rows of the other workers' words. Returns the totals over all workers."""
        return totals

    def all_pairs(self, pairs: Pairs) -> Pairs:
        """Returns the step's pairs from all workers' columns."""
        return pairs

    def own_contexts(self, by_context: Pairs, context_size: int) -> Pairs:
        """Returns the pairs of those contexts that this worker updates."""
        return by_context

    def exchange_contexts(self, table: NDArray) -> None:
        """Fills in the rows of the contexts that the other workers have updated."""
