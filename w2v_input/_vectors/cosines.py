"""Computes the norms and unit vectors behind cosine similarity."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from .._util.errors import InputError


def lengths(vectors: NDArray[np.float32]) -> NDArray[np.float32]:
    """Returns L2 norms, raised above 0 so that a zero vector has a cosine of 0 with everything."""
    norms = np.sqrt(np.einsum("...i,...i", vectors, vectors))
    if np.any(is_extreme := (norms > 1e18) | (norms < 1e-18)):  # Its square left float32's range.
        norms = np.asarray(norms)
        norms[is_extreme] = np.linalg.norm(vectors[is_extreme].astype(np.float64), axis=-1)
    return np.maximum(norms, np.float32(1e-30))


def unit(vectors: NDArray[np.float32]) -> NDArray[np.float32]:
    return vectors / lengths(vectors)[..., np.newaxis]


def checked_finite(words: Sequence[str], vectors: NDArray) -> NDArray:
    if not (is_finite := np.isfinite(vectors).all(axis=1)).all():
        raise InputError(f"the vector of {words[int(is_finite.argmin())]!r:.60} is not finite")
    return vectors
