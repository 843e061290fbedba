"""Turns a trained table into vectors that are good for cosines."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

_RARE = 10


def centred(table: NDArray[np.float32], counts: ArrayLike | None = None) -> NDArray[np.float32]:
    """Subtracts the mean vector, but leaves a share of it in the words that were seen rarely.

    Negative sampling pushes all words in one direction, which only blurs their cosines. A rare
    word's own direction is uncertain, though, by about 1 / sqrt(count). Leaving it that much of
    the common one keeps it from turning up by chance among the neighbours of frequent words.
    """
    mean = table.mean(axis=0, dtype=np.float64).astype(np.float32)
    if counts is None:
        return table - mean
    share_left = np.sqrt(_RARE / np.maximum(counts, _RARE), dtype=np.float32)
    return table - np.outer(1 - share_left, mean)
