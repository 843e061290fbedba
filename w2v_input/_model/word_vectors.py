"""Turns a model's tables into `Vectors`."""

import numpy as np
from numpy.typing import NDArray

from .._util.arrays import release, row_slices
from .._vectors.centring import centred
from .._vectors.vectors import Vectors
from .._vocabulary.vocabulary import Vocabulary
from .tables import Tables


def word_vectors(tables: Tables, vocabulary: Vocabulary, average_tables: bool) -> Vectors:
    counts = vocabulary.counts if vocabulary.counts.any() else None
    vectors = _by_count(tables.read().words, vocabulary, counts, tables.folder)
    if average_tables:
        words, contexts = vectors.vectors, context_vectors(tables, vocabulary).vectors
        for rows in row_slices(words):
            words[rows] = (words[rows] + contexts[rows]) / 2
            release(contexts)
    return vectors


def context_vectors(tables: Tables, vocabulary: Vocabulary | None) -> Vectors:
    """Without a `vocabulary`, the contexts are named by their ids."""
    table = tables.read().contexts
    if vocabulary is None:
        return Vectors(map(str, range(len(table))), centred(table, None, tables.folder))
    return _by_count(table, vocabulary, None, tables.folder)


def _by_count(
    table: NDArray, vocabulary: Vocabulary, counts: NDArray | None, folder: str | None
) -> Vectors:
    """Puts the most frequent word first. The ids are in that order, except after `start_from`."""
    order = np.argsort(-vocabulary.counts, kind="stable")
    words = (vocabulary.words[row] for row in order.tolist())
    return Vectors(words, centred(table, counts, folder, order))
