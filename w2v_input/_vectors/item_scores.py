"""What an item's score is made of. docs/method.md has the formula.

A score is a weighted sum of signals. A model's *scoring* stores these lists, in this order:

    new      A weight for the history's mean at each of `RECENCIES`. Then those of the log of the
             item's count, of a fifth of its square, and of its tally at each of `HALF_LIVES`.
    repeat   The weights for an item that the user has had, of the signals in `Scorer.repeats`.
    tallies  Each item's events at each of `HALF_LIVES`, and then how many were repeats.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .model_file import SavedWords

RECENCIES = 0.0, 0.7, 1.4, 3.0
HALF_LIVES = np.array([1 / 4, 1 / 16, 1 / 64])  # As shares of the log's events.
# Without a fit: the mean at the recency 1.4 plus 0.3 times the log of the count, for repeats too.
_PLAIN = {"new": [0, 0, 1, 0, 0.3, 0, 0, 0, 0], "repeat": [1, 0, 0, 0, 0, 0]}
_LATEST = 50  # Older orders count only with the recency 0.


class Pasts(NamedTuple):
    """The events of some users whose items the model knows, user by user and oldest first."""

    shape: tuple[int, int]  # Users by items.
    owners: NDArray[np.intp]
    rows: NDArray[np.intp]
    times: NDArray[np.float64]
    nth_latest: NDArray[np.intp]  # 1 in a user's latest order, 2 in the one before, and so on.

    def summed(self, weights: Any = 1) -> Any:
        """Returns a sparse array of users by items, with the sum of those events' weights."""
        from scipy import sparse  # Only now, so that a model of text does not wait for it.

        cells = np.broadcast_to(np.float32(weights), len(self.rows))
        return sparse.csr_array((cells, (self.owners, self.rows)), self.shape)

    def shares(self, recency: float) -> NDArray[np.float64]:
        """Returns each event's share in its user's mean."""
        weights = self.nth_latest**-recency * ((self.nth_latest <= _LATEST) | (recency == 0))
        return weights / np.bincount(self.owners, weights)[self.owners]


def scoring_of(saved: SavedWords) -> dict[str, Any]:
    """A model that has seen no times gets plain weights, and tallies as if all had sold evenly."""
    if saved.scoring:
        return saved.scoring
    even = np.outer([*HALF_LIVES / np.log(2), 0], saved.vocabulary().counts)
    return _PLAIN | {"tallies": even, "columns": {}}


class Scorer:
    """Scores items by their rows. A new item's score is a query times its row of `item_vectors`."""

    def __init__(self, saved: SavedWords, words: NDArray, contexts: NDArray) -> None:
        scoring, counts = scoring_of(saved), np.maximum(saved.vocabulary().counts, 1)
        *recent, repeats = np.array(scoring["tallies"])
        self.words = np.array(words, np.float32)
        self.selling = recent[1]  # What is selling now, by the middle half-life.
        logs = np.log(counts)
        self.popularities = np.column_stack([logs, logs**2 / 5, *np.log1p(recent)])
        self._repeat_rates = np.log((repeats + 1) / (counts + 5))
        self._repeat_weights = np.array(scoring["repeat"])
        # Fitted weights may favour rare items, so a user without a history needs another column.
        last = [np.log1p(self.selling)] if saved.scoring else []
        self.item_vectors = np.column_stack([contexts, counts, *last]).astype(np.float32)
        self.weigh(scoring["new"])

    def weigh(self, new: Any) -> None:
        """Sets the weights for new items. Their popularities add up to one column."""
        self._recency_weights, of_popularities = np.split(np.array(new), [len(RECENCIES)])
        self.item_vectors[:, self.words.shape[1]] = self.popularities @ of_popularities

    def queries(self, pasts: Pasts, recency: float | None = None) -> NDArray[np.float32]:
        """Returns each user's weighted mean, and then a 1 that picks a column of popularity."""
        mix = zip(RECENCIES, self._recency_weights, strict=True)
        shares = (weight * pasts.shares(own if recency is None else recency) for own, weight in mix)
        width = self.words.shape[1]
        queries = np.zeros((pasts.shape[0], self.item_vectors.shape[1]), np.float32)
        queries[:, :width] = pasts.summed(sum(shares)) @ self.words
        has_history = np.isin(np.arange(len(queries)), pasts.owners)
        queries[np.arange(len(queries)), np.where(has_history, width, -1)] = 1
        return queries

    def repeats(self, pasts: Pasts, queries: NDArray) -> tuple[NDArray, ...]:
        """Returns the user, the row, the score and its signals, for each item of each past."""
        had, lately = pasts.summed(), pasts.summed(1 / pasts.nth_latest)
        owners, rows = had.nonzero()
        as_if_new = self.products(np.split(rows, had.indptr[1:-1]), queries)
        log_count, repeat_rate = self.popularities[rows, 0], self._repeat_rates[rows]
        constant, times_had, had_lately = np.ones(len(rows)), *np.log1p([had.data, lately.data])
        signals = np.c_[as_if_new, log_count, repeat_rate, constant, times_had, had_lately]
        return owners, rows, signals @ self._repeat_weights, signals

    def products(self, rows: Any, queries: NDArray) -> NDArray[np.float32]:
        """Multiplies each query by its own rows' vectors, cut to the length of a query."""
        table = self.item_vectors[:, : queries.shape[1]]
        return np.concatenate([table[own] @ each for own, each in zip(rows, queries, strict=True)])
