"""Turns a model's tables into `Vectors`."""

import zlib

import numpy as np
from numpy.typing import NDArray

from .._corpus.vocabulary import Vocabulary
from .._io.arrays import copy_rows, release, row_slices
from .._vectors.contents import Contents, FittedSubwords, Subwords, centred, shifted
from .._vectors.model_file import SavedWords
from .._vectors.subwords import add_subwords
from .._vectors.vectors import Vectors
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


def fitted_subwords(
    tables: Tables,
    saved: SavedWords,
    average_tables: bool,
    kept: FittedSubwords | None,
    threads: int,
) -> FittedSubwords:
    """Returns the `kept` fit, or a new one if the weights have changed since."""
    fitted_to = fingerprint(tables, average_tables)
    if kept and kept.fitted_to == fitted_to:
        return kept
    plain = word_vectors(tables, saved, average_tables)
    fitted = add_subwords(plain, saved.placement is not None, threads)
    assert fitted.subwords
    return FittedSubwords(fitted_to, fitted.vectors, fitted.subwords.table)


def with_subwords(plain: Contents, fitted: FittedSubwords) -> Contents:
    copy_rows(fitted.vectors, plain.vectors)  # A user may change the copy.
    return plain._replace(subwords=Subwords(fitted.table))


def fingerprint(tables: Tables, average_tables: bool) -> int:
    """Returns a checksum of the tables that the vectors come from. Saved models have it."""
    crc = 0
    for table in tables.read()[: 2 if average_tables else 1]:
        for rows in row_slices(table):
            crc = zlib.crc32(table[rows].tobytes(), crc)
    return crc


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
