"""Fits character n-grams to finished vectors, by ridge regression. docs/method.md has the model."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray

from .._kernel.simd import LANES
from .._util.arrays import row_slices
from .._util.errors import InputError
from .._util.limits import check_memory, memory_held
from .contents import Contents
from .cosines import checked_finite, lengths
from .ngrams import hash_ngrams
from .ridge import Ridge
from .subwords import USUAL_LENGTHS, Subwords, as_bytes, bucket_count_for

# Unknown words are served best by a close fit. Known ones gain from what many words share.
_PENALTY_FOR_UNKNOWN, _PENALTY_FOR_KNOWN = 0.1, 0.4
_HALF_TRUSTED = 30  # The count at which a word's vector weighs half as much as a frequent one's.
_HALF_FREQUENT = 1000  # The count at which a word weighs half in the frequent words' mean.
_LEAST_COUNT = 5
_KEPT = 0.35  # Of what its n-grams do not explain, a frequent word keeps this share.
_MAX_LENGTH = 1e30  # Sums of n-grams must stay within float32.
_MAX_THREADS = 4  # Each has its own working memory.


def add_subwords(contents: Contents, keep_known: bool, threads: int) -> Contents:
    """Fits the n-grams. Unless `keep_known`, it turns the vectors toward them, in place."""
    words, vectors, counts = contents.words, contents.vectors, contents.likely_counts()
    if not any(words):
        raise InputError("subwords need at least one word to be fitted to")
    bucket_count, width = bucket_count_for(len(words)), vectors.shape[1]
    threads = min(threads, _MAX_THREADS)
    _check_room(words, bucket_count, width, threads)
    buckets, edges = hash_ngrams([as_bytes(word) for word in words], USUAL_LENGTHS, bucket_count)
    sizes = np.maximum(np.diff(edges), 1).astype(np.float32)
    trust, frequent = (_saturating(counts, half) for half in (_HALF_TRUSTED, _HALF_FREQUENT))
    ridge = Ridge(buckets, edges, trust / sizes, bucket_count)
    norms = np.concatenate(
        [lengths(checked_finite(words[rows], vectors[rows])) for rows in row_slices(vectors)]
    )
    if norms.max() > _MAX_LENGTH:
        raise InputError(
            f"the vector of {words[norms.argmax()]!r:.60} is too long for subwords, at "
            f"{norms.max():.3g}; scale the vectors to under {_MAX_LENGTH:.0e}"
        )
    # A word's n-grams add up to this times its vector, so that each has the same prior variance.
    roots = np.sqrt(sizes)[:, np.newaxis]
    gains = roots / norms[:, np.newaxis]
    # Rare words lean one way. An unknown word that did too would find only those as neighbours.
    contrast = (trust / trust.sum() - frequent / frequent.sum()) / norms
    scale = float(np.median(norms) * np.sqrt(sizes.mean()))  # For their mean to be like a vector.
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


def _saturating(counts: NDArray[np.int64], half: int) -> NDArray[np.float32]:
    return (1 / (1 + half / np.maximum(counts, _LEAST_COUNT))).astype(np.float32)


def _check_room(words: Sequence[str], bucket_count: int, width: int, threads: int) -> None:
    lines = threads * (5 * bucket_count + 5 * len(words))
    needed = 20 * sum(map(len, words)) + 2 * bucket_count * width + 4 * LANES * lines
    advice = "use fewer threads or fewer words"
    check_memory(
        f"this process and the subwords of {len(words):,} words", memory_held() + needed, advice
    )
