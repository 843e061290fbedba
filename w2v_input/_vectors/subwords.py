"""A table of character n-grams, which gives any word a vector."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._util.arrays import release

USUAL_LENGTHS = 3, 6
_WORDS_AT_ONCE = 2048


class Subwords(NamedTuple):
    table: NDArray  # A row for each bucket. It may be float16, and memory-mapped.
    lengths: tuple[int, int] = USUAL_LENGTHS  # Of the shortest n-gram and the longest.

    def means(self, words: Sequence[str]) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
        """Returns the mean of each word's n-grams, and how many it has."""
        from .ngrams import hash_ngrams  # Only now: a known word needs no Numba.
        from .pooling import weighted_means

        means = np.empty((len(words), self.table.shape[1]), np.float32)
        sizes = np.empty(len(words), np.int64)
        for start in range(0, len(words), _WORDS_AT_ONCE):
            some = slice(start, start + _WORDS_AT_ONCE)
            buckets, edges = hash_ngrams(words[some], self.lengths, len(self.table))
            used, rows = np.unique(buckets, return_inverse=True)
            means[some] = weighted_means(self.table[used], np.ones(len(rows)), rows, edges)
            sizes[some] = np.diff(edges)
            release(self.table)
        return means, sizes
