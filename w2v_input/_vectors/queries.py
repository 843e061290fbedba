"""Reads a query's terms, ranks rows, and aligns two spaces."""

import difflib
import math
from collections.abc import Iterable, Sequence
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._corpus.objects import is_list
from .._io.arrays import release, row_slices
from .._io.errors import InputError, UnknownKeyError, check_integer, check_number, printable, warn
from .contents import Contents, checked_finite, lengths, rows_of_words, unit

Key = str | int
Query = Key | NDArray | Iterable[Key | NDArray | tuple[Key | NDArray, float]]
Ranking = list[tuple[str, float]]

NO_ROW = -1
_QUERIES_AT_ONCE, _SCORES_AT_ONCE = 1024, 1 << 21
_MAX_ROWS_AT_ONCE = 1 << 14
_ANCHORS = 10_000  # The words that decide a rotation. Rarer ones would add their noise.


def as_word(key: Any) -> Any:
    """Spells an integer id as a word."""
    is_id = isinstance(key, Integral) and not isinstance(key, bool)
    return str(key) if is_id else key


def checked_word(key: Any) -> str:
    word = as_word(key)
    if not isinstance(word, str):
        raise UnknownKeyError(f"a word must be a string or an integer id, got {key!r:.60}")
    return word


def as_terms(query: Any, vector_size: int | None) -> list[Any]:
    """Returns a list of terms. An array of integers holds ids, unless it has `vector_size`."""
    if isinstance(query, np.ndarray) and query.ndim == 1 and query.dtype.kind in "iuf":
        are_ids = query.dtype.kind != "f" and len(query) != vector_size
        return query.tolist() if are_ids else [query]
    if not is_list(query):
        return [] if query is None else [query]
    return list(query)


def as_weighted(query: Query | None, weight: float, vector_size: int) -> list[tuple[Any, float]]:
    """Returns each term with its own weight, or else with this one."""
    return [
        (term[0], check_number("a term's weight", term[1], -math.inf, math.inf))
        if isinstance(term, tuple | list) and len(term) == 2
        else (term, weight)
        for term in as_terms(query, vector_size)
    ]


def checked_limit(restrict_vocab: int | None, size: int) -> int:
    """Returns how many of `size` words take part."""
    if restrict_vocab is None:
        return size
    return min(size, check_integer("restrict_vocab", restrict_vocab))


def unknown_word(word: str, known: list[str]) -> UnknownKeyError:
    """The error looks for close spellings only if it is printed."""
    hint = partial(close_spellings, word, known)
    return UnknownKeyError(f"{word!r:.60} is not in the vocabulary", hint)


def close_spellings(word: str, words: list[str]) -> str:
    """Of words that differ only in case, it lists the most frequent."""
    spellings = {each.lower(): each for each in reversed(words)}
    close = difflib.get_close_matches(word.lower(), spellings, cutoff=0.75)
    listed = ", ".join(printable(spellings[each]) for each in close)
    return f"; close spellings: {listed}" if close else ""


def best_rows(
    queries: NDArray,
    table: Any,
    count: int,
    skipped: NDArray,
    limit: int,
    by_cosine: bool = False,
) -> tuple[NDArray, NDArray]:
    """Returns each query's `count` best among the table's first `limit` rows, and their scores.

    A score is a dot product, which `by_cosine` divides by the row's length. Ties go to the first
    row. Query `skipped[0, i]` never gets row `skipped[1, i]`. Unfilled places score -inf.
    """
    rows = np.full((len(queries), min(count, limit)), NO_ROW, np.intp)
    best = np.full(rows.shape, -np.inf, np.float32)
    at_once = max(1, min(len(queries), _QUERIES_AT_ONCE))
    step = max(count, min(_MAX_ROWS_AT_ONCE, _SCORES_AT_ONCE // at_once))
    has_few_queries = len(queries) < table.shape[1]  # Then there are fewer scores to divide.

    for start in range(0, limit, step):
        block = table[start : min(start + step, limit)]
        if by_cosine and not has_few_queries:
            block = unit(block)
        owners, columns = skipped[:, (start <= skipped[1]) & (skipped[1] < start + len(block))]
        for first in range(0, len(queries), at_once):
            own = slice(first, first + at_once)
            scores = queries[own] @ block.T
            if by_cosine and has_few_queries:
                scores /= lengths(block)
            is_own = (first <= owners) & (owners < own.stop)
            scores[owners[is_own] - first, columns[is_own] - start] = -np.inf
            _keep_best(rows[own], best[own], scores, start)
        release(table)
    return rows, best


def _keep_best(rows: NDArray, best: NDArray, scores: NDArray, start: int) -> None:
    """Merges a block's scores into the best so far. Only the few that beat those are sorted."""
    count, floors = rows.shape[1], best[:, -1:]
    if start == 0:
        floors = np.nextafter(-np.partition(-scores, count - 1)[:, count - 1 : count], -np.inf)
        floors = np.fmax(floors, -np.inf)  # Replaces NaN.
    found = np.flatnonzero(scores > floors)
    queries, columns = np.divmod(found, scores.shape[1])
    changed, new = np.unique(queries, return_counts=True)

    # A row for each query that has found some: its best so far, and then those.
    merged = np.full((len(changed), count + new.max(initial=0)), -np.inf, np.float32)
    merged_rows = np.full(merged.shape, NO_ROW, np.intp)
    merged[:, :count], merged_rows[:, :count] = best[changed], rows[changed]
    is_new = np.arange(merged.shape[1] - count) < new[:, np.newaxis]
    merged[:, count:][is_new] = scores.flat[found]
    merged_rows[:, count:][is_new] = start + columns

    order = np.argsort(-merged, kind="stable")[:, :count]
    best[changed] = np.take_along_axis(merged, order, 1)
    rows[changed] = np.take_along_axis(merged_rows, order, 1)


def as_rankings(names: Sequence[str], rows: NDArray, scores: NDArray) -> list[Ranking]:
    """Names the rows from `best_rows`."""
    sizes = (scores > -np.inf).sum(axis=1).tolist()
    return [
        [(names[ids[i]], values[i]) for i in range(size)]
        for ids, values, size in zip(rows.tolist(), scores.tolist(), sizes, strict=True)
    ]


def aligned(own: Contents, other: Contents) -> Contents:
    """Returns `own` rotated onto `other`, with its subwords."""
    _, sources, targets = _shared_words(own, other, _ANCHORS)
    matrix = _rotation(sources, targets)
    subwords = own.subwords
    if subwords:
        subwords = subwords._replace(table=_rotated(subwords.table, matrix))
    return own._replace(vectors=_rotated(own.vectors, matrix), subwords=subwords)


def least_alike(own: Contents, other: Contents, topn: int, limit: int) -> Ranking:
    """Returns the shared words with the lowest cosines after aligning."""
    words, sources, targets = _shared_words(own, other, max(limit, _ANCHORS))
    rotated = sources[:limit] @ _rotation(sources, targets)
    cosines = np.einsum("ij,ij->i", rotated, targets[:limit])
    return [(words[i], float(cosines[i])) for i in cosines.argsort()[:topn]]


def _shared_words(own: Contents, other: Contents, limit: int) -> tuple[list[str], NDArray, NDArray]:
    """Returns the words most frequent in both, and their unit vectors in each."""
    width = own.vectors.shape[1]
    other_width = other.vectors.shape[1]
    if width != other_width:
        raise InputError(f"vectors of {width} and of {other_width} dimensions cannot be aligned")
    ids = rows_of_words(other.words)
    pairs = np.array([(row, ids[word]) for row, word in enumerate(own.words) if word in ids])
    if not len(pairs):
        raise InputError("the two vocabularies have no word in common, so they cannot be aligned")
    if len(pairs) < width:
        warn(f"{len(pairs):,} shared words are too few to align {width} dimensions")

    shares = [counts / counts.sum() for counts in (own.likely_counts(), other.likely_counts())]
    lower_share = np.minimum(shares[0][pairs[:, 0]], shares[1][pairs[:, 1]])
    rows, other_rows = pairs[np.argsort(-lower_share, kind="stable")[:limit]].T
    words = [own.words[row] for row in rows]
    sources = unit(checked_finite(words, own.vectors[rows]))
    return words, sources, unit(checked_finite(words, other.vectors[other_rows]))


def _rotation(sources: NDArray, targets: NDArray) -> NDArray[np.float32]:
    """Solves the orthogonal Procrustes problem for the anchors."""
    left, _, right = np.linalg.svd(sources[:_ANCHORS].T.astype(np.float64) @ targets[:_ANCHORS])
    return (left @ right).astype(np.float32)


def _rotated(table: Any, matrix: NDArray) -> NDArray:
    result = np.empty(table.shape, table.dtype)
    for rows in row_slices(table):
        result[rows] = table[rows] @ matrix
    return result
