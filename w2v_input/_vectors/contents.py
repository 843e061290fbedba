"""The data behind a `Vectors`, with its norms and its centring."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._corpus.files import normalize
from .._corpus.options import Tokenizer
from .._corpus.vocabulary import Phrase
from .._io.archives import StoredArray
from .._io.arrays import release, row_slices
from .._io.errors import InputError
from .._io.files import array_on_disk

USUAL_LENGTHS = 3, 6
FIT_ASSETS = "fitted_to.npy", "vectors.npy", "subwords.npy"  # The fields of `FittedSubwords`.
_WORDS_AT_ONCE = 2048
_LAST_COUNT = 5  # The usual `min_count`.
_RARE = 10  # Up to this count, a word is not centred at all.


def bucket_count_for(words: int) -> int:
    return math.ceil(1000 * math.sqrt(words))  # Distinct n-grams grow slower than words.


def as_bytes(word: str | bytes, encoding: str | None = None) -> bytes:
    """Returns the bytes whose n-grams are hashed."""
    if isinstance(word, bytes):
        return word
    return word.encode(encoding or "utf-8", "backslashreplace")


class Subwords(NamedTuple):
    """A table of character n-grams, which gives any word a vector."""

    table: NDArray  # A row for each bucket. It may be float16, and memory-mapped.
    lengths: tuple[int, int] = USUAL_LENGTHS  # Of the shortest n-gram and the longest.
    file_encoding: str | None = None  # Of the fastText file that they come from, if they do.

    def means(self, words: Sequence[str | bytes]) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
        """Returns the mean of each word's n-grams, and how many it has."""
        from .subwords import hash_ngrams, weighted_means  # Late: a known word needs no Numba.

        means = np.empty((len(words), self.table.shape[1]), np.float32)
        sizes = np.empty(len(words), np.int64)
        for start in range(0, len(words), _WORDS_AT_ONCE):
            some = slice(start, start + _WORDS_AT_ONCE)
            spellings = [as_bytes(word, self.file_encoding) for word in words[some]]
            buckets, edges = hash_ngrams(spellings, self.lengths, len(self.table))
            used, rows = np.unique(buckets, return_inverse=True)
            means[some] = weighted_means(self.table[used], np.ones(len(rows)), rows, edges)
            sizes[some] = np.diff(edges)
            release(self.table)
        return means, sizes


@dataclass(frozen=True)
class FittedSubwords:
    """A model's subwords and vectors. They are saved, as a later release may fit others."""

    fitted_to: int  # A checksum of the weights. With any others, it is out of date.
    vectors: NDArray[np.float32]  # Of the known words, which the fit changes too.
    table: NDArray

    @classmethod
    def read(cls, arrays: Iterable[StoredArray], words: int, width: int) -> "FittedSubwords":
        fitted_to, vectors, table = (each.whole() for each in arrays)
        has_shapes = vectors.shape == (words, width) and table.shape[1:] == (width,)
        if not (has_shapes and vectors.dtype == "f4" and table.dtype in ("f2", "f4")):
            raise ValueError("its subwords do not fit its tables")
        return cls(int(fitted_to), vectors, table)


class Contents(NamedTuple):
    """All that a `Vectors` holds, as readers return it and writers take it."""

    words: list[str]
    vectors: Any  # An array, or `RowsInFile`.
    counts: NDArray[np.int64] | None = None
    subwords: Subwords | None = None
    tokenizer: Tokenizer = "words"
    phrases: Sequence[Phrase] = ()

    def likely_counts(self) -> NDArray[np.int64]:
        """Returns the counts, or else those of Zipf's law: files list frequent words first."""
        if self.counts is not None:
            return self.counts
        return _LAST_COUNT * len(self.words) // np.arange(1, len(self.words) + 1)

    def pieces(self) -> Iterator[tuple[list[str], NDArray[np.float32]]]:
        """Yields some words at a time with their vectors, which must be finite."""
        for rows in row_slices(self.vectors):
            yield self.words[rows], checked_finite(self.words[rows], self.vectors[rows])


def rows_of_words(words: Iterable[str]) -> dict[str, int]:
    return {word: row for row, word in enumerate(words)}


def rows_for_text(rows: dict[str, int], tokenizer: Tokenizer) -> dict[str, int]:
    """Returns the row of each token, given that of each word.

    The tokenizer "words" lower-cases. So a missing "paris" gets the row of the first "Paris".
    """
    cased = (word for word in reversed(rows) if not word.islower()) if tokenizer == "words" else ()
    lowered = {lower: rows[word] for word in cased if (lower := normalize(word)) not in rows}
    return rows | lowered if lowered else rows


def lengths(vectors: NDArray[np.float32]) -> NDArray[np.float32]:
    """Returns L2 norms, but never 0, so that a zero vector's cosines are 0."""
    norms = np.sqrt(np.einsum("...i,...i", vectors, vectors))
    is_extreme = (norms > 1e18) | (norms < 1e-18)  # Its square left float32's range.
    if is_extreme.any():
        norms = np.asarray(norms)
        norms[is_extreme] = np.linalg.norm(vectors[is_extreme].astype(np.float64), axis=-1)
    return np.maximum(norms, np.float32(1e-30))


def unit(vectors: NDArray[np.float32]) -> NDArray[np.float32]:
    return vectors / lengths(vectors)[..., np.newaxis]


def checked_finite(words: Sequence[str], vectors: NDArray) -> NDArray:
    is_finite = np.isfinite(vectors).all(axis=1)
    if not is_finite.all():
        raise InputError(f"the vector of {words[int(is_finite.argmin())]!r:.60} is not finite")
    return vectors


def centred(
    table: NDArray[np.float32],
    counts: ArrayLike | None = None,
    folder: str | None = None,
    order: NDArray[np.intp] | None = None,
) -> NDArray[np.float32]:
    """Subtracts the mean vector, but leaves a share of it in the words that were seen rarely.

    Negative sampling pushes all words in one direction, which only blurs their cosines. A rare
    word's own direction is uncertain, though, by about 1 / sqrt(count). Leaving it that much of
    the common one keeps it from turning up by chance among the neighbours of frequent words.

    With a `folder`, the result is memory-mapped there. Its row i comes from row `order[i]`.
    """
    total = sum(table[rows].sum(axis=0, dtype=np.float64) for rows in row_slices(table))
    mean = np.divide(total, len(table)).astype(np.float32)
    share_taken = np.ones(len(table), np.float32)
    if counts is not None:
        share_taken -= np.sqrt(_RARE / np.maximum(counts, _RARE), dtype=np.float32)
    return shifted(table, mean, share_taken, folder, order)


def shifted(
    table: NDArray[np.float32],
    shift: NDArray,
    shares: NDArray[np.float32],
    folder: str | None,
    order: NDArray[np.intp] | None,
    factor: float = 1.0,
) -> NDArray[np.float32]:
    """Subtracts each row's share of the shift, and then multiplies by the factor."""
    result = array_on_disk(folder, table.shape, "f4") if folder else np.empty(table.shape, "f4")
    for rows in row_slices(table):
        taken = rows if order is None else order[rows]
        result[rows] = (table[taken] - np.outer(shares[taken], shift)) * factor
        release(result)
    return result
