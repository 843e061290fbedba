"""Fits character n-grams to finished vectors, by ridge regression. docs/method.md has the model.

N-grams are hashed into buckets by fastText's rules, so that its files can hold them. Ragged lists,
such as each word's buckets, are two arrays: list i is `values[edges[i] : edges[i + 1]]`.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from .._io.arrays import row_slices
from .._io.compiling import compiled, helper
from .._io.errors import InputError
from .._io.limits import check_memory, memory_held
from .._kernel.simd import (
    LANES,
    ONE_LINE,
    empty_table,
    load_lines,
    prefetch_lines,
    store_lines,
    total,
)
from .contents import USUAL_LENGTHS, Contents, Subwords, as_bytes, bucket_count_for, lengths

WITHOUT_NGRAMS = b"</s>"  # fastText's word for the end of a line.
FNV_START, FNV_PRIME = 2166136261, 16777619
_ROUNDS = 6  # Of conjugate gradients. With the diagonal as preconditioner, more gain nothing.
_AHEAD = 48  # How many n-grams ahead a row is prefetched.
# Unknown words are served best by a close fit. Known ones gain from what many words share.
_PENALTY_FOR_UNKNOWN, _PENALTY_FOR_KNOWN = 0.1, 0.4
_HALF_TRUSTED = 30  # The count at which a word's vector weighs half as much as a frequent one's.
_HALF_FREQUENT = 1000  # The count at which a word weighs half in the frequent words' mean.
_LEAST_COUNT = 5
_KEPT = 0.35  # Of what its n-grams do not explain, a frequent word keeps this share.
_MAX_LENGTH = 1e30  # Sums of n-grams must stay within float32.
_MAX_THREADS = 4  # Each has its own working memory.


def hash_ngrams(
    words: Sequence[bytes], lengths: tuple[int, int], bucket_count: int
) -> tuple[NDArray, NDArray]:
    """Hashes each run of so many characters in "<word>". Returns the buckets and their edges."""
    marked = [b"" if word == WITHOUT_NGRAMS else b"<%s>" % word for word in words]
    letters = np.frombuffer(bytearray().join(marked), np.int8)
    cuts = np.cumsum([0, *map(len, marked)], dtype=np.int64)
    buckets = np.empty(len(letters) * max(0, lengths[1] - lengths[0] + 1), np.uint32)
    edges = np.zeros(len(words) + 1, np.int64)
    _hash(letters, cuts, *lengths, bucket_count, buckets, edges)
    return buckets[: edges[-1]], edges


@compiled
def _hash(
    letters: NDArray,  # Taken for UTF-8. Signed, as fastText's FNV-1a extends each byte's sign.
    cuts: NDArray,
    shortest: int,
    longest: int,
    bucket_count: int,
    buckets: NDArray,
    edges: NDArray,
) -> None:
    count = 0
    for word in range(len(cuts) - 1):
        first, last = cuts[word], cuts[word + 1] - 1
        for start in range(first, last + 1):
            if letters[start] & 0xC0 == 0x80:  # Inside a character.
                continue
            bits, length = FNV_START, 0
            for at in range(start, last + 1):
                bits = (bits ^ letters[at]) * FNV_PRIME & 0xFFFFFFFF
                if at < last and letters[at + 1] & 0xC0 == 0x80:
                    continue
                length += 1
                if length > longest:
                    break
                if length >= shortest and (length > 1 or first < start < last):
                    buckets[count] = bits % bucket_count
                    count += 1
        edges[word + 1] = count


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
        own = range(edges[group], edges[group + 1])
        total = 0.0
        for i in own:
            total += weights[i]
        for i in own:
            if weights[i]:
                row, share = rows[i], np.float32(weights[i] / total)
                for d in range(table.shape[1]):
                    means[group, d] += share * table[row, d]


class Ridge(NamedTuple):
    """Minimizes sum(weights * |targets - A Z|²) + penalty * |Z|² over Z, by conjugate gradients.

    Row i of A has ones at `columns[edges[i] : edges[i + 1]]`, and zeros elsewhere. Every other
    matrix is one cache line wide, so a random access to a row costs one miss.
    """

    columns: NDArray[np.uint32]
    edges: NDArray[np.int64]
    weights: NDArray[np.float32]
    column_count: int

    def solve(
        self, targets: NDArray, penalty: float
    ) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Returns Z and A Z, for up to `LANES` columns of targets."""
        width = targets.shape[1]
        lines = empty_table(len(targets), LANES)
        lines[:, :width], lines[:, width:] = targets, 0
        work = tuple(empty_table(self.column_count, LANES) for _ in range(4))
        diagonal = np.full(self.column_count, penalty, float32)
        _descend(self, float32(penalty), lines, work, diagonal)
        return work[0][:, :width], lines[:, :width]


@compiled
def _descend(ridge: Ridge, penalty: float32, lines: NDArray, work: Any, diagonal: NDArray) -> None:
    """Leaves Z in `work[0]`, and replaces the targets in `lines` by A Z."""
    solution, residual, direction, product = work
    buckets, words = range(len(solution)), range(len(lines))
    zeros = _line(lines, 0) * 0
    for row in buckets:
        for matrix in (solution, residual, direction):
            _put(matrix, row, zeros)
    for word in words:
        _spread(ridge, word, _line(lines, word), residual)
        for at in range(ridge.edges[word], ridge.edges[word + 1]):
            diagonal[ridge.columns[at]] += ridge.weights[word]

    error = 1.0
    for _ in range(_ROUNDS):
        before, error = error, 1e-30
        for row in buckets:
            error += total(_line(residual, row) * _line(residual, row)) / diagonal[row]
        curvature, kept = 1e-30, float32(error / before)
        for row in buckets:
            line = _line(residual, row) * (float32(1) / diagonal[row])
            line += _line(direction, row) * kept
            _put(direction, row, line)
            _put(product, row, line * penalty)
            curvature += total(line * line) * penalty
        for word in words:
            line = _gather(ridge, word, direction, zeros)
            _spread(ridge, word, line, product)
            curvature += total(line * line) * ridge.weights[word]
        step = float32(error / curvature)
        for row in buckets:
            _put(solution, row, _line(solution, row) + _line(direction, row) * step)
            _put(residual, row, _line(residual, row) + _line(product, row) * -step)

    for word in words:
        _put(lines, word, _gather(ridge, word, solution, zeros))


@helper
def _gather(ridge: Ridge, word: int, matrix: NDArray, line: Any) -> Any:
    """Returns `line` plus one row of `A @ matrix`."""
    for at in range(ridge.edges[word], ridge.edges[word + 1]):
        _prefetch(ridge, at, matrix)
        line += _line(matrix, ridge.columns[at])
    return line


@helper
def _spread(ridge: Ridge, word: int, line: Any, matrix: NDArray) -> None:
    """Adds one row's share of `Aᵀ @ (weights * lines)` to the matrix."""
    line *= ridge.weights[word]
    for at in range(ridge.edges[word], ridge.edges[word + 1]):
        _prefetch(ridge, at, matrix)
        _put(matrix, ridge.columns[at], _line(matrix, ridge.columns[at]) + line)


@helper
def _prefetch(ridge: Ridge, at: int, matrix: NDArray) -> None:
    row = ridge.columns[min(at + _AHEAD, len(ridge.columns) - 1)]
    prefetch_lines(matrix, ONE_LINE, row * LANES)


@helper
def _line(matrix: NDArray, row: int) -> Any:
    return load_lines(matrix, ONE_LINE, row * LANES)


@helper
def _put(matrix: NDArray, row: int, line: Any) -> None:
    store_lines(matrix, ONE_LINE, row * LANES, line)


def add_subwords(contents: Contents, keep_known: bool, threads: int) -> Contents:
    """Fits the n-grams. Unless `keep_known`, it turns the vectors toward them, in place."""
    words, vectors = contents.words, contents.vectors
    counts = np.maximum(contents.likely_counts(), _LEAST_COUNT)
    if not any(words):
        raise InputError("subwords need at least one word to be fitted to")
    width = vectors.shape[1]
    bucket_count = bucket_count_for(len(words))
    threads = min(threads, _MAX_THREADS)
    _check_room(words, bucket_count, width, threads)

    buckets, edges = hash_ngrams([as_bytes(word) for word in words], USUAL_LENGTHS, bucket_count)
    sizes = np.maximum(np.diff(edges), 1).astype(np.float32)
    trust = (1 / (1 + _HALF_TRUSTED / counts)).astype(np.float32)
    frequent = (1 / (1 + _HALF_FREQUENT / counts)).astype(np.float32)
    ridge = Ridge(buckets, edges, trust / sizes, bucket_count)

    norms = np.concatenate([lengths(some) for _, some in contents.pieces()])
    if norms.max() > _MAX_LENGTH:
        raise InputError(
            f"the vector of {words[norms.argmax()]!r:.60} is too long for subwords, at "
            f"{norms.max():.3g}; scale the vectors to under {_MAX_LENGTH:.0e}"
        )

    # A word's n-grams add up to this times its vector, so that each has the same prior variance.
    roots = np.sqrt(sizes)[:, np.newaxis]
    gains = roots / norms[:, np.newaxis]
    # Rare words share a direction. With it, an unknown word would find only rare neighbours.
    contrast = (trust / trust.sum() - frequent / frequent.sum()) / norms
    # This gives the mean of a word's n-grams the length of a vector.
    scale = float(np.median(norms) * np.sqrt(sizes.mean()))
    table = np.empty((bucket_count, width), np.float16 if 0.1 < scale < 1000 else np.float32)

    def solve(start: int) -> None:
        own = np.s_[:, start : start + LANES]
        targets = vectors[own] * gains
        lean = roots * np.einsum("w,wd", contrast, vectors[own])
        table[own] = ridge.solve(targets - lean, _PENALTY_FOR_UNKNOWN)[0] * np.float32(scale)
        if not keep_known:
            sums = ridge.solve(targets, _PENALTY_FOR_KNOWN)[1] / gains
            vectors[own] = sums + _KEPT * trust[:, np.newaxis] * (vectors[own] - sums)

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(solve, range(0, width, LANES)))
    if not keep_known:
        for rows in row_slices(vectors):
            vectors[rows] *= (norms[rows] / lengths(vectors[rows]))[:, np.newaxis]
    return contents._replace(subwords=Subwords(table))


def _check_room(words: Sequence[str], bucket_count: int, width: int, threads: int) -> None:
    lines = threads * (5 * bucket_count + 5 * len(words))
    needed = 20 * sum(map(len, words)) + 2 * bucket_count * width + 4 * LANES * lines
    what = f"this process and the subwords of {len(words):,} words"
    check_memory(what, memory_held() + needed, "use fewer threads or fewer words")
