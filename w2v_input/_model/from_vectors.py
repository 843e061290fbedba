"""Puts vectors from elsewhere into a word table, in a form that the step can learn contexts for."""

from typing import Any

import numpy as np

from .._io.arrays import release, row_slices
from .._vectors.contents import checked_finite, lengths
from .._vectors.vectors import Vectors
from .continuing import Merged
from .tables import Tables

_LENGTH, _COMMON_LENGTH = 3.2, 2.2  # About those of a word table that was trained here.
_SAMPLE = 20_000


def place_vectors(old: Vectors, tables: Tables, merged: Merged) -> dict[str, Any]:
    """Writes `scale * vector + shift` into the old words' rows. Returns the scale and shift.

    The learning rate suits one scale. And the step has no bias: the words need a common direction,
    by which a context can lower all its scores. It goes where the vectors vary least.
    """
    rows = merged.rows_of_old
    matched = np.flatnonzero(rows < merged.match.matched + merged.match.added)
    judged = (matched if len(matched) >= old.vector_size else np.arange(len(old)))[:_SAMPLE]
    sample = checked_finite([old.index_to_key[i] for i in judged], old.vectors[judged])
    mean = sample.mean(axis=0)
    centred = (sample - mean).astype(np.float64)
    scale = _LENGTH / float(lengths(centred if centred.any() else sample + 1).mean())
    shift = _COMMON_LENGTH * np.linalg.eigh(centred.T @ centred)[1][:, 0] - scale * mean
    with tables.editing() as arrays:
        for some in row_slices(arrays.words):
            arrays.words[some] += shift + scale * mean
        for some in row_slices(old.vectors):
            given = checked_finite(old.index_to_key[some], old.vectors[some])
            arrays.words[rows[some]] = scale * given + shift
            release(arrays.words)
    return {"scale": scale, "shift": shift.tolist()}
