"""`Recommender`: ranks items for users' histories, without TensorFlow."""

import re
from collections.abc import Iterable, Iterator
from copy import copy
from itertools import chain, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._corpus.frames import has_any, is_frame, read_frame
from .._corpus.objects import is_matrix, is_mostly_zeros, matrix_rows, values_of
from .._corpus.options import ReadingOptions
from .._corpus.tables import are_numbered, as_cell, as_ids, is_missing
from .._io.defaults import RECIPES
from .._io.errors import InputError, check_bool, check_integer, check_number, warn
from .._io.files import PathLike
from .._io.paths import local_path
from .model_file import SavedWords, read_model
from .queries import NO_ROW, Ranking, as_rankings, best_rows
from .subwords import weighted_means

Histories = Iterable[Iterable[str | int]]

USUAL_RECENCY, MAX_RECENCY = 1.4, 10
_LATEST = 50  # Older items of an ordered history do not count.
_POPULARITY = 0.3  # Of the log count: negative sampling has taken popularity out of the scores.
_ITEMS_TO_JUDGE = 20
_HISTORIES_AT_ONCE = 1024
_AS_HISTORIES = ReadingOptions(format="histories")


class Recommender:
    """Recommends items for histories, from a trained model's two tables.

    Get one from `model.recommender`, or without TensorFlow from `Recommender.load`:

        Recommender.load("out").recommend([["tea", "milk"]], topn=3)

    An item's score is `mean(history's word vectors) @ context vector + 0.3 * log(count)`, which is
    its row of `item_vectors` times the history's row of `query_vectors`. Only its rank has meaning.

    Attributes:
        items: The items' names.
        item_vectors: A float32 row for each item: its context vector, and then its popularity.
    """

    def __init__(self, saved: SavedWords, words: NDArray, contexts: NDArray) -> None:
        self.items = saved.words
        self._words = np.array(words, np.float32)
        popularity = _POPULARITY * np.log(np.maximum(saved.vocabulary().counts, 1))
        self.item_vectors = np.column_stack([contexts, popularity.astype(np.float32)])
        self._is_ordered = RECIPES[saved.kind].is_ordered
        self._rows = {item: row for row, item in enumerate(self.items)}

    @classmethod
    def load(cls, path: PathLike) -> "Recommender":
        """Opens the folder that `train` wrote, or a `.keras` file."""
        saved = read_model(local_path(path, "loading a Recommender"))
        check_recommends(saved.config["context_size"])
        with saved.weights() as (words, contexts, *_):
            return cls(saved.words, words[:], contexts[:])

    def __contains__(self, item: str | int) -> bool:
        return self._rows_of([item])[0] != NO_ROW

    def recommend(
        self,
        histories: Histories,
        topn: int = 10,
        *,
        include_seen: bool = False,
        among: Iterable[str | int] | None = None,
        recency: float | None = None,
    ) -> list[Ranking]:
        """Returns for each history its best items, as `(item, score)`, best first.

        Args:
            histories: A list of items for each user, oldest first, a column of such lists, or a
                matrix of users x items: sparse, or dense with 0 and 1 alone. Unknown items are
                skipped, and an empty history gets the popular items.
            topn: How many items each gets, if there are that many.
            include_seen: Also recommend items that are in the history.
            among: Recommend only these items, such as those in stock.
            recency: The n-th latest item weighs `n ** -recency`, up to the 50th. By default 1.4.
                With 0, the default for a model without times, all items count alike.
        """
        check_bool("include_seen", include_seen)
        topn = check_integer("topn", topn)
        allowed = np.arange(len(self.items))
        table = self.item_vectors
        if among is not None:
            allowed = np.setdiff1d(self._rows_of(_as_items("among", among)), [NO_ROW])
            table = table[allowed]
        to_skip = np.full(len(self.items), NO_ROW)  # A seen item's row in `table`.
        if not include_seen:
            to_skip[allowed] = np.arange(len(allowed))

        rankings = []
        for queries, owners, rows in self._batches(histories, recency):
            skipped = np.array([owners, to_skip[rows]])
            best, scores = best_rows(queries, table, topn, skipped, len(table))
            rankings += as_rankings(self.items, allowed[best], scores)
        return rankings

    def query_vectors(
        self, histories: Histories, *, recency: float | None = None
    ) -> NDArray[np.float32]:
        """Returns a row for each history, for an index of `item_vectors` by inner product."""
        queries = (batch for batch, _, _ in self._batches(histories, recency))
        return np.concatenate([self.item_vectors[:0], *queries])

    def _without_vectors(self) -> "Recommender":
        """Returns the baseline that ranks by popularity alone."""
        baseline = copy(self)
        baseline._words = self._words[:, :0]
        baseline.item_vectors = self.item_vectors[:, -1:]
        return baseline

    def _batches(self, histories: Any, recency: float | None) -> Iterator[tuple[NDArray, ...]]:
        """Yields some histories' query vectors, and each known item's history and row."""
        if recency is None:
            recency = USUAL_RECENCY if self._is_ordered else 0
        recency = check_number("recency", recency, 0, MAX_RECENCY)

        lists = self._as_lists(histories)
        while batch := list(islice(lists, _HISTORIES_AT_ONCE)):
            rows = self._rows_of(list(chain.from_iterable(batch)))
            if len(rows) >= _ITEMS_TO_JUDGE and np.mean(rows == NO_ROW) > 0.9:
                warn("nearly all items of these histories are unknown; are they the model's ids?")
            owners = np.repeat(np.arange(len(batch)), list(map(len, batch)))
            owners, rows = owners[rows != NO_ROW], rows[rows != NO_ROW]
            edges = np.searchsorted(owners, np.arange(len(batch) + 1))

            nth_latest = edges[1:][owners] - np.arange(len(rows))
            weights = nth_latest**-recency * ((nth_latest <= _LATEST) | (recency == 0))
            means = weighted_means(self._words, weights, rows, edges)
            yield np.column_stack([means, np.ones(len(means), np.float32)]), owners, rows

    def _as_lists(self, histories: Any) -> Iterator[list[Any]]:
        if is_frame(histories):
            table = read_frame("histories", histories, _AS_HISTORIES)
            if table.width > 1 and not are_numbered(table.header):
                raise InputError(
                    f"histories has the columns {table.header!r:.120}, which may not all be items; "
                    "give a column that has a list of items for each user"
                )
            return (self._checked_history(cells) for _, cells in table.rows)
        # A dense one that is narrower than the catalogue holds the ids 0 and 1.
        if is_matrix(histories) and (
            has_any(histories, "tocsr") or len(histories[0]) >= len(self.items)
        ):
            return (items[weights > 0].tolist() for items, weights in matrix_rows(histories))
        if is_mostly_zeros(histories) and histories.shape[1] >= len(self.items):
            raise InputError("for a matrix of users x items, give scipy.sparse.csr_array of it")
        return map(self._checked_history, _as_items("histories", histories))

    def _checked_history(self, history: Any) -> list[Any]:
        items = [] if is_missing(history) else _as_items("a history", history)
        if len(items) == 1 and isinstance(items[0], str) and items[0] not in self:
            parts = re.findall(r"[^,;|\[\]'\"]+" if "," in items[0] else r"\d+|\D\S+", items[0])
            if len(parts) > 1 and all(map(self.__contains__, parts)):
                raise InputError(f"the history {items!r:.60} has its items in one string; split it")
        return items

    def _rows_of(self, items: list[Any]) -> NDArray[np.intp]:
        """Returns each item's row, or `NO_ROW`. An id may be spelled as in the log: 17850.0."""
        try:
            rows = {item: self._rows.get(item, NO_ROW) for item in {*items}}
        except TypeError as error:
            raise InputError(f"an item must be a string or a number: {error}") from error
        for item in [item for item, row in rows.items() if row == NO_ROW]:
            if isinstance(item, tuple):
                raise InputError(f"an item must be a string or a number, got {item!r:.60}")
            rows[item] = self._rows.get("".join(as_ids([as_cell(item)])), NO_ROW)
        return np.fromiter(map(rows.__getitem__, items), np.intp, len(items))


def check_recommends(context_size: int | None) -> None:
    if context_size is not None:
        raise InputError("a model with a context_size cannot recommend; rank by its predict")


def _as_items(name: str, given: Any) -> list[Any]:
    if type(given) is list:
        return given
    advice = ' (for one user, give [["tea", "milk"]])' * (name != "among")
    values = values_of(given, f"{name} must be a list{advice}", _AS_HISTORIES)
    return values.tolist() if isinstance(values, np.ndarray) else list(values)
