"""Finds the rows with the highest cosines, for many queries at once."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._util.arrays import release
from .cosines import lengths, unit

NO_ROW = -1
_QUERIES_AT_ONCE, _SCORES_AT_ONCE = 1024, 1 << 21
_MAX_ROWS_AT_ONCE = 1 << 14


def nearest_rows(table: Any, queries: NDArray, count: int, limit: int) -> tuple[NDArray, NDArray]:
    """Returns each query's `count` best among the first `limit` rows, with their cosines.

    Ties go to the first row. A place that no row with a finite cosine fills has `NO_ROW`.
    """
    count, queries = min(count, limit), unit(queries)
    rows = np.full((len(queries), count), NO_ROW, np.intp)
    cosines = np.full(rows.shape, -np.inf, np.float32)
    at_once = max(1, min(len(queries), _QUERIES_AT_ONCE))
    step = max(count, min(_MAX_ROWS_AT_ONCE, _SCORES_AT_ONCE // at_once), 1)
    has_few_queries = len(queries) < table.shape[1]  # Then the scores are less to divide.
    for start in range(0, limit, step):
        block = table[start : min(start + step, limit)]
        block = block if has_few_queries else unit(block)
        for first in range(0, len(queries), at_once):
            own = slice(first, first + at_once)
            scores = queries[own] @ block.T
            if has_few_queries:
                scores /= lengths(block)
            keep_best(rows[own], cosines[own], scores, start)
        release(table)
    return rows, cosines


def keep_best(rows: NDArray, cosines: NDArray, scores: NDArray, start: int) -> None:
    """Merges a block's scores into the best so far. Few beat those, so few are sorted."""
    count, floors = rows.shape[1], cosines[:, -1:]
    if start == 0:
        floors = np.nextafter(-np.partition(-scores, count - 1)[:, count - 1 : count], -np.inf)
        floors = np.fmax(floors, -np.inf)  # It is NaN where too few scores are not.
    found = np.flatnonzero(scores > floors)
    queries, columns = np.divmod(found, scores.shape[1])
    changed, new = np.unique(queries, return_counts=True)
    # A row for each query that has found some: its best so far, and then those.
    merged = np.full((len(changed), count + new.max(initial=0)), -np.inf, np.float32)
    merged_rows = np.full(merged.shape, NO_ROW, np.intp)
    merged[:, :count], merged_rows[:, :count] = cosines[changed], rows[changed]
    is_new = np.arange(merged.shape[1] - count) < new[:, np.newaxis]
    merged[:, count:][is_new], merged_rows[:, count:][is_new] = scores.flat[found], start + columns
    best = np.argsort(-merged, kind="stable")[:, :count]
    cosines[changed], rows[changed] = (
        np.take_along_axis(m, best, 1) for m in (merged, merged_rows)
    )
