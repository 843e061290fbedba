"""What a step needs from the other workers of a cluster."""

from numpy.typing import NDArray

from .grouping import Pairs

Totals = tuple[float, float]  # The summed loss and the summed weight of some pairs.


class SingleWorker:
    """Has every column, and so nothing to exchange. `WorkerGroup` overrides each method."""

    total_columns: int | None = None  # Of all workers, where there are several.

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
