"""Turns a model's tables into `Vectors`."""

import numpy as np
from numpy.typing import NDArray

from .._util.arrays import release, row_slices
from .._vectors.centring import centred, shifted
from .._vectors.contents import Contents
from .._vectors.saved_words import SavedWords
from .._vectors.vectors import Vectors
from .._vocabulary.vocabulary import Vocabulary
from .tables import Tables


def word_vectors(tables: Tables, saved: SavedWords, average_tables: bool) -> Contents:
    vocabulary, table = saved.vocabulary(), tables.read().words
    words, order = _by_count(vocabulary)
    if saved.placement and not average_tables:
        shift, scale = np.array(saved.placement["shift"], np.float32), saved.placement["scale"]
        whole = np.ones(len(table), np.float32)
        rows = shifted(table, shift, whole, tables.folder, order, 1 / scale)
    else:
        # A node's count comes from the walks, and does not say how much is known of it.
        known = vocabulary.counts if vocabulary.counts.any() and saved.kind != "graph" else None
        rows = centred(table, known, tables.folder, order)
    if average_tables:
        contexts = context_vectors(tables, vocabulary).vectors
        for some in row_slices(rows):
            rows[some] = (rows[some] + contexts[some]) / 2
            release(contexts)
    counts = vocabulary.counts[order] if saved.has_counts else None
    return Contents(words, rows, counts, tokenizer=saved.tokenizer, phrases=saved.phrases)


def context_vectors(tables: Tables, vocabulary: Vocabulary | None) -> Vectors:
    """Without a `vocabulary`, the contexts are named by their ids."""
    table = tables.read().contexts
    if vocabulary is None:
        return Vectors(map(str, range(len(table))), centred(table, None, tables.folder))
    words, order = _by_count(vocabulary)
    return Vectors(words, centred(table, None, tables.folder, order))


def _by_count(vocabulary: Vocabulary) -> tuple[list[str], NDArray[np.intp]]:
    """Puts the most frequent word first. The ids are in that order, except after `start_from`."""
    order = np.argsort(-vocabulary.counts, kind="stable")
    return [vocabulary.words[row] for row in order.tolist()], order
