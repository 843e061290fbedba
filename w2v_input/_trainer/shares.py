"""Divides the words, and so the columns, among workers, and exchanges each share's updates."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._io.arrays import edges_of
from .._io.errors import InputError
from .._kernel.step import Pairs, SingleWorker, Totals
from .exchange import Broadcasts, exchange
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
    """One worker's part in the steps of a `fit`.

    With a snapshot, the other workers' rows of the tables themselves fall behind. Any worker may
    come to need them, in a callback that the others do not have. It then asks at a *meeting*: a
    small exchange that all the others reach before they move a row again.
    """

    def __init__(self, place: Place, shares: Shares) -> None:
        self._place, self._shares = place, shares
        self._context_edges: tuple[int, ...] = ()
        self.total_columns = shares.columns[-1]
        self.words = slice(*shares.words[place.rank : place.rank + 2])

    def begin_exchange(self, table: NDArray, rows: NDArray[np.intp]) -> Broadcasts:
        return Broadcasts(self._place, Shared(table, self._shares.words), rows)

    def barrier(self, flag: bool) -> bool:
        """Returns whether any worker has set its flag, once none needs to catch up."""
        while (flags := self._vote(False, flag)) is None:
            pass
        return flags > 0

    def mark_stale(self, tables: Sequence[NDArray]) -> None:
        self.stale_tables = tables

    def refresh_stale_rows(self) -> None:
        if self.stale_tables:
            self._vote(True, False)

    def _vote(self, needs_tables: bool, flag: bool) -> float | None:
        """Returns the sum of the flags, or None if the meeting served to catch up."""
        nothing = Shared(np.empty((0, 1)), self._shares.words)
        needing, flags = exchange(self._place, nothing, (needs_tables, flag))
        if not needing:
            return flags
        for table in self.stale_tables:
            self.exchange_words(table)
        self.stale_tables = ()
        return None

    def exchange_words(self, table: NDArray, totals: Totals = (0, 0)) -> Totals:
        return exchange(self._place, Shared(table, self._shares.words), totals)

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
