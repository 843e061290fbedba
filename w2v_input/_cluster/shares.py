"""Divides the words, and so the columns, among workers."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._util.arrays import edges_of
from .._util.errors import InputError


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
