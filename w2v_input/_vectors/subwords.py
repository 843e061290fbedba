"""A table of character n-grams, which gives any word a vector."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._util.arrays import release
from .._util.storage.archives import StoredArray

USUAL_LENGTHS = 3, 6
FIT_ASSETS = "fitted_to.npy", "vectors.npy", "subwords.npy"  # The fields of `FittedSubwords`.
_WORDS_AT_ONCE = 2048


def bucket_count_for(words: int) -> int:
    return math.ceil(1000 * math.sqrt(words))  # Distinct n-grams grow slower than words.


def as_bytes(word: str | bytes, encoding: str | None = None) -> bytes:
    """Returns what is hashed for a word."""
    return word if isinstance(word, bytes) else word.encode(encoding or "utf-8", "backslashreplace")


class Subwords(NamedTuple):
    table: NDArray  # A row for each bucket. It may be float16, and memory-mapped.
    lengths: tuple[int, int] = USUAL_LENGTHS  # Of the shortest n-gram and the longest.
    file_encoding: str | None = None  # Of the fastText file that they come from, if they do.

    def means(self, words: Sequence[str | bytes]) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
        """Returns the mean of each word's n-grams, and how many it has."""
        from .ngrams import hash_ngrams  # Only now: a known word needs no Numba.
        from .pooling import weighted_means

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
    """What a model with subwords serves. It is saved, since another release may fit otherwise."""

    fitted_to: int  # A checksum of the weights. With any others, it is out of date.
    vectors: NDArray[np.float32]  # Of the known words, which the fit turns toward their spelling.
    table: NDArray

    @classmethod
    def read(cls, arrays: Iterable[StoredArray], words: int, width: int) -> "FittedSubwords":
        fitted_to, vectors, table = (each.whole() for each in arrays)
        has_shapes = vectors.shape == (words, width) and table.shape[1:] == (width,)
        if not (has_shapes and vectors.dtype == "f4" and table.dtype in ("f2", "f4")):
            raise ValueError("its subwords do not fit its tables")
        return cls(int(fitted_to), vectors, table)
