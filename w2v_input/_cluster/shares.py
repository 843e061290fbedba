"""Divides the words, and so the columns, among workers, and exchanges each share's updates."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._kernel.grouping import Pairs
from .._kernel.step import SingleWorker, Totals
from .._util.arrays import edges_of
from .._util.errors import InputError
from .exchange import exchange
from .place import Place, Shared


class Shares(NamedTuple):
    """The edges of the workers' shares. Worker w has the words `words[w] : words[w + 1]`."""

    words: tuple[int, ...]
    columns: tuple[int, ...]

    def columns_of(self, rank: int) -> slice:
        return slice(*self.columns[rank : rank + 2])


def divide_words(targets: NDArray[np.int32], workers: int) -> Shares:
    columns = np.bincount(targets)
    words = even_edges(columns, workers)
    return Shares(words, tuple(edges_of(columns)[list(words)].tolist()))


def even_edges(costs: NDArray[np.int64], workers: int) -> tuple[int, ...]:
    """Returns the edges that cut ids into ranges of nearly equal cost, none of them empty."""
    if len(costs) < workers:
        raise InputError(f"{workers} workers cannot share {len(costs)} ids; use fewer workers")
    spent = edges_of(costs)
    edges = np.searchsorted(spent, np.linspace(0, spent[-1], workers + 1))
    ranks = np.arange(workers + 1)
    spare = np.maximum.accumulate(np.clip(edges - ranks, 0, len(costs) - workers))
    return (*(spare + ranks)[:-1].tolist(), len(costs))


class WorkerGroup(SingleWorker):
    def __init__(self, place: Place, shares: Shares) -> None:
        self._place, self._shares = place, shares
        self._context_edges: tuple[int, ...] = ()
        self.total_columns = shares.columns[-1]

    def exchange_words(self, table: NDArray, totals: Totals = (0, 0)) -> Totals:
        everyones = Shared.row_each(self._place, np.array(totals, np.float64))
        exchange(self._place, Shared(table, self._shares.words), everyones)
        loss, weight = everyones.array.sum(axis=0).tolist()
        return loss, weight

    def all_pairs(self, pairs: Pairs) -> Pairs:
        # A context's pairs lie in any column, and sending them is cheaper than its gradient.
        edges, own = self._shares.columns, self._shares.columns_of(self._place.rank)
        columns = np.empty((edges[-1], 1 + len(pairs.frozen)), np.int32)
        columns[own, 0], columns[own, 1:] = pairs.moving, pairs.frozen.T
        exchange(self._place, Shared(columns, edges))
        return Pairs(columns[:, 0], columns[:, 1:].T, pairs.labels[:, :1])

    def own_contexts(self, by_context: Pairs, context_size: int) -> Pairs:
        if not self._context_edges:  # By the first step. They do not change the result.
            costs = np.bincount(by_context.moving, minlength=context_size)
            self._context_edges = even_edges(costs + 1, self._place.size)
        ids = self._context_edges[self._place.rank : self._place.rank + 2]
        own = slice(*np.searchsorted(by_context.moving, ids))
        return Pairs(by_context.moving[own], by_context.frozen[:, own], by_context.labels[:, own])

    def exchange_contexts(self, table: NDArray) -> None:
        exchange(self._place, Shared(table, self._context_edges))
