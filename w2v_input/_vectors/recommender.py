"""`Recommender`: ranks items for users' histories, without TensorFlow."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy
from itertools import chain, islice, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._corpus.tables import as_cell, as_ids
from .._io.arrays import edges_of
from .._io.defaults import RECIPES
from .._io.errors import InputError, check_bool, check_integer, check_number, warn
from .._io.files import PathLike
from .._io.paths import local_path
from .model_file import SavedWords, read_model
from .queries import NO_ROW, keep_best
from .subwords import weighted_means

Histories = Iterable[Iterable[str | int]]
Ranking = list[tuple[str, float]]

USUAL_RECENCY, MAX_RECENCY = 1.4, 10
_LATEST = 50  # The items of an ordered history that make its query.
_POPULARITY = 0.3  # Of the log count: negative sampling has taken popularity out of the scores.
_ITEMS_TO_JUDGE = 20
_HISTORIES_AT_ONCE, _SCORES_AT_ONCE = 1024, 1 << 21


class _Batch(NamedTuple):
    """History i has the known items `rows[edges[i] : edges[i + 1]]`."""

    rows: NDArray[np.intp]
    edges: NDArray[np.int64]

    @property
    def owners(self) -> NDArray[np.intp]:
        return np.repeat(np.arange(len(self.edges) - 1), np.diff(self.edges))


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
        self.items, self._words = saved.words, np.array(words, np.float32)
        popularity = _POPULARITY * np.log(np.maximum(saved.vocabulary().counts, 1))
        self.item_vectors = np.column_stack([contexts, popularity.astype(np.float32)])
        self._is_ordered = RECIPES[saved.kind].is_ordered
        self._rows = _Rows(zip(self.items, range(len(self.items)), strict=True))

    @classmethod
    def load(cls, path: PathLike) -> "Recommender":
        """Opens the folder that `train` wrote, or a `.keras` file."""
        saved = read_model(local_path(path, "loading a Recommender"))
        check_recommends(saved.config["context_size"])
        with saved.weights() as (words, contexts, *_):
            return cls(saved.words, words[:], contexts[:])

    def __contains__(self, item: str | int) -> bool:
        return self._rows.of([item])[0] != NO_ROW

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
            histories: A list of items for each user, oldest first, or a sparse matrix of users
                x items. Unknown items are skipped, and an empty history gets the popular items.
            topn: How many items each gets, if there are that many.
            include_seen: Also recommend items that are in the history.
            among: Recommend only these items, such as those in stock.
            recency: The n-th latest item weighs `n ** -recency`, up to the 50th. By default 1.4.
                With 0, the default for a model without times, all items count alike.
        """
        check_bool("include_seen", include_seen)
        topn, recency = check_integer("topn", topn), self._checked_recency(recency)
        allowed, table = np.arange(len(self.items)), self.item_vectors
        if among is not None:
            allowed = np.setdiff1d(self._rows.of(_as_items("among", among)), [NO_ROW])
            table = table[allowed]
        place = np.full(len(self.items), NO_ROW)
        place[allowed] = np.arange(len(allowed))
        rankings, names = [], self.items
        for batch in self._batches(histories):
            seen = np.full_like(batch.rows, NO_ROW) if include_seen else place[batch.rows]
            best, scores = _rank(self._queries(batch, recency), table, topn, batch.owners, seen)
            counts = (best != NO_ROW).sum(axis=1).tolist()
            for rows, own, n in zip(allowed[best].tolist(), scores.tolist(), counts, strict=True):
                rankings.append([(names[rows[i]], own[i]) for i in range(n)])
        return rankings

    def query_vectors(
        self, histories: Histories, *, recency: float | None = None
    ) -> NDArray[np.float32]:
        """Returns a row for each history, for an index of `item_vectors` by inner product."""
        recency = self._checked_recency(recency)
        queries = (self._queries(batch, recency) for batch in self._batches(histories))
        return np.concatenate([self.item_vectors[:0], *queries])

    def _without_vectors(self) -> "Recommender":
        """Returns the baseline that ranks by popularity alone."""
        baseline = copy(self)
        baseline._words, baseline.item_vectors = self._words[:, :0], self.item_vectors[:, -1:]
        return baseline

    def _checked_recency(self, recency: float | None) -> float:
        if recency is None:
            return USUAL_RECENCY if self._is_ordered else 0
        return check_number("recency", recency, 0, MAX_RECENCY)

    def _batches(self, histories: Any) -> Iterator[_Batch]:
        lists = _as_lists(histories)
        while some := list(islice(lists, _HISTORIES_AT_ONCE)):
            rows = self._rows.of(list(chain.from_iterable(some)))
            if len(rows) >= _ITEMS_TO_JUDGE and np.mean(rows == NO_ROW) > 0.9:
                warn("nearly all items of these histories are unknown; are they the model's ids?")
            edges = edges_of(np.array(list(map(len, some)), np.int64))
            yield _Batch(rows[rows != NO_ROW], edges_of((rows != NO_ROW).astype(np.int64))[edges])

    def _queries(self, batch: _Batch, recency: float) -> NDArray[np.float32]:
        nth_latest = batch.edges[1:][batch.owners] - np.arange(len(batch.rows))
        weights = nth_latest ** -float(recency) * ((nth_latest <= _LATEST) | (recency == 0))
        means = weighted_means(self._words, weights, *batch)
        return np.column_stack([means, np.ones(len(means), np.float32)])


def check_recommends(context_size: int | None) -> None:
    if context_size is not None:
        raise InputError("a model with a context_size cannot recommend; rank by its predict")


class _Rows(dict[Any, int]):
    """Each item's row. An id may also be spelled as it was in the log, such as 17850.0."""

    def of(self, items: Sequence[Any]) -> NDArray[np.intp]:
        try:
            distinct = {item: self[item] for item in {*items}}
        except TypeError as error:
            raise InputError(f"an item must be a string or a number: {error}") from error
        return np.fromiter(map(distinct.__getitem__, items), np.intp, len(items))

    def __missing__(self, item: Any) -> int:
        if isinstance(item, tuple | bytes):
            raise TypeError(f"got {item!r:.60}")
        return self.get("".join(as_ids([as_cell(item)])), NO_ROW)


def _as_lists(histories: Any) -> Iterator[list[Any]]:
    if hasattr(histories, "tocsr"):
        liked = (histories.tocsr() > 0).reshape(-1, histories.shape[-1]).tocsr()
        return (liked.indices[start:stop].tolist() for start, stop in pairwise(liked.indptr))
    return (_as_items("a history", each) for each in _as_items("histories", histories))


def _as_items(name: str, given: Any) -> list[Any]:
    if isinstance(given, str | bytes | Mapping) or not isinstance(given, Iterable):
        advice = '; for one user, give [["tea", "milk"]]' * (name != "among")
        raise InputError(f"{name} must be a list, got {given!r:.60}{advice}")
    return given.tolist() if isinstance(given, np.ndarray) else list(given)


def _rank(
    queries: NDArray, table: NDArray, topn: int, owners: NDArray, seen: NDArray
) -> tuple[NDArray, NDArray]:
    """Returns each query's best rows and their scores. Query `owners[i]` skips row `seen[i]`."""
    best = np.full((len(queries), min(topn, len(table))), NO_ROW, np.intp)
    best_scores = np.full(best.shape, -np.inf, np.float32)
    step = max(topn, _SCORES_AT_ONCE // len(queries))
    for start in range(0, len(table), step):
        scores = queries @ table[start : start + step].T
        is_here = (start <= seen) & (seen < start + step)
        scores[owners[is_here], seen[is_here] - start] = -np.inf
        keep_best(best, best_scores, scores, start)
    return best, best_scores
