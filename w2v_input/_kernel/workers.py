"""What a step needs from other workers. `_cluster` provides it where there are any."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from .grouping import Pairs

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
