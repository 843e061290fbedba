"""Reads the terms of a query: words, integer ids and vectors, with or without weights.

Finds the rows with the highest cosines, for many queries at once.

Rotates one space of vectors onto another, by orthogonal Procrustes.
"""

import difflib
import math
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._corpus.files import normalize
from .._io.arrays import release, row_slices
from .._io.errors import InputError, UnknownKeyError, check_number, printable, warn
from .contents import Contents, checked_finite, lengths, unit

Key = str | int
Query = Key | NDArray | Iterable[Key | NDArray | tuple[Key | NDArray, float]]


def as_word(key: Any) -> Any:
    return str(key) if isinstance(key, Integral) and not isinstance(key, bool) else key


def checked_word(key: Any) -> str:
    if not isinstance(word := as_word(key), str):
        raise UnknownKeyError(f"a word must be a string or an integer id, got {key!r:.60}")
    return word


def as_terms(query: Any, vector_size: int | None) -> list[Any]:
    """An array of integers is ids, unless it has `vector_size` of them."""
    if isinstance(query, np.ndarray) and query.ndim == 1 and query.dtype.kind in "iuf":
        are_ids = query.dtype.kind != "f" and len(query) != vector_size
        return query.tolist() if are_ids else [query]
    if isinstance(query, str) or not isinstance(query, Iterable):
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


def unknown_word(word: str, known: list[str]) -> UnknownKeyError:
    hint = partial(close_spellings, word, known)
    return UnknownKeyError(f"{word!r:.60} is not in the vocabulary", hint)


def close_spellings(word: str, words: list[str]) -> str:
    # In lower case, and backwards so that the most frequent spelling stands for the others.
    spellings = {each.lower(): each for each in reversed(words)}
    close = difflib.get_close_matches(word.lower(), spellings, cutoff=0.75)
    listed = ", ".join(printable(spellings[each]) for each in close)
    return f"; close spellings: {listed}" if close else ""


def with_lower_case(ids: dict[str, int]) -> dict[str, int]:
    """Lets a tokenizer that lower-cases find "Paris" too, or "PARIS" if that comes first."""
    cased = (word for word in reversed(ids) if not word.islower())
    lowered = {lower: ids[word] for word in cased if (lower := normalize(word)) not in ids}
    return ids | lowered if lowered else ids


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


_ANCHORS = 10_000  # Rarer words would add their noise.


def shared_words(own: Contents, other: Contents, other_ids: Mapping[str, int]) -> NDArray[np.intp]:
    """Returns each shared word's row in both. Those that are frequent in both come first."""
    if (sizes := (own.vectors.shape[1], other.vectors.shape[1]))[0] != sizes[1]:
        raise InputError("vectors of {} and of {} dimensions cannot be aligned".format(*sizes))
    pairs = [(row, other_ids[word]) for row, word in enumerate(own.words) if word in other_ids]
    if not pairs:
        raise InputError("the two vocabularies have no word in common, so they cannot be aligned")
    if len(pairs) < sizes[0]:
        warn(f"{len(pairs):,} shared words are too few to align {sizes[0]} dimensions")
    rows = np.array(pairs, np.intp)
    shares = [c / c.sum() for c in (own.likely_counts(), other.likely_counts())]
    return rows[
        np.argsort(-np.minimum(shares[0][rows[:, 0]], shares[1][rows[:, 1]]), kind="stable")
    ]


def rotation(own: Contents, other: Contents, shared: NDArray) -> NDArray[np.float32]:
    """Returns the orthogonal matrix that gives the most frequent shared words the best cosines."""
    sources, targets = _unit_vectors(own, other, shared[:_ANCHORS])
    left, _, right = np.linalg.svd(sources.T.astype(np.float64) @ targets)
    return (left @ right).astype(np.float32)


def rotated(table: Any, matrix: NDArray) -> NDArray:
    result = np.empty(table.shape, table.dtype)
    for rows in row_slices(table):
        result[rows] = table[rows] @ matrix
    return result


def aligned_cosines(own: Contents, other: Contents, shared: NDArray, limit: int | None) -> NDArray:
    """Returns the cosine of each of the first shared words with itself, after the rotation."""
    sources, targets = _unit_vectors(own, other, shared[:limit])
    return np.einsum("ij,ij->i", sources @ rotation(own, other, shared), targets)


def _unit_vectors(own: Contents, other: Contents, shared: NDArray) -> Iterator[NDArray]:
    for side, rows in zip((own, other), shared.T, strict=True):
        yield unit(checked_finite([side.words[row] for row in rows], side.vectors[rows]))
