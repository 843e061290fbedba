"""Pools rows of a table: a word's n-grams, a document's words, or a history's items."""

import numpy as np
from numpy.typing import NDArray

from .._util.compiling import compiled


def weighted_means(table: NDArray, weights: NDArray, rows: NDArray, edges: NDArray) -> NDArray:
    """Returns the mean of `table[rows[edges[i] : edges[i + 1]]]` for each i, or zeros for no rows.

    `weights` has one for each of `rows`.
    """
    means = np.zeros((len(edges) - 1, table.shape[1]), np.float32)
    table, weights = (np.ascontiguousarray(each, np.float32) for each in (table, weights))
    _pool(table, weights, rows.astype(np.intp), edges.astype(np.intp), means)
    return means


@compiled
def _pool(table: NDArray, weights: NDArray, rows: NDArray, edges: NDArray, means: NDArray) -> None:
    for group in range(len(means)):
        own, total = range(edges[group], edges[group + 1]), 0.0
        for i in own:
            total += weights[i]
        for i in own:
            if weights[i]:
                row, share = rows[i], np.float32(weights[i] / total)
                for d in range(table.shape[1]):
                    means[group, d] += share * table[row, d]
