"""Smooths trained vectors over the graph, by the contexts in the positive matrix."""

import math

import numpy as np
from numpy.typing import NDArray

from .._data.disk_rows import load_matrix, naming_shards
from .._io.arrays import release, row_slices
from .._io.errors import InputError
from .._io.files import array_on_disk
from .._io.process import map_ahead, thread_count
from .._model.word2vec import Word2Vec
from .._staging.manifest import Manifest, read_manifest
from .._staging.shards import file_problems, read_vocabulary
from .._vectors.subwords import weighted_means

_ENOUGH_CONTEXTS = 2000  # For the mean of an average word.


def check_can_smooth(staged: str) -> None:
    """For training, a worker needs only the shards of its own columns."""
    if problems := file_problems(staged, read_manifest(staged).positive.shards):
        raise InputError(
            f"smoothing needs all positive shards on every worker, and {problems[0]}; copy them, "
            "or give --smoothing 0 (smoothing)"
        )


def smooth(model: Word2Vec, staged: str, share: float, threads: int | None) -> None:
    """Sets each word vector to `(1 - share) * itself + share * its contexts' mean word vector`."""
    manifest, tables = read_manifest(staged), model._tables
    words = tables.as_arrays().words
    shape = manifest.vocab_size, words.shape[1]
    means = array_on_disk(tables.folder, shape, "f4") if tables.folder else np.empty(shape, "f4")
    _average_contexts(words, staged, manifest, means, thread_count(threads))
    shares = np.broadcast_to(np.float32(share) * model._word_rates, len(words))  # 0 if frozen.
    for rows in row_slices(means):
        words[rows] += shares[rows, np.newaxis] * (means[rows] - words[rows])
        release(words)
    tables.sync()


def _average_contexts(
    words: NDArray, staged: str, manifest: Manifest, means: NDArray, threads: int
) -> None:
    matrix, first_columns = manifest.positive, read_vocabulary(staged, manifest)[1].word_edges
    columns_per_word = matrix.shape[1] / manifest.vocab_size
    rows_used = math.ceil(_ENOUGH_CONTEXTS / columns_per_word)

    def average_band(band: tuple[int, int]) -> None:
        with naming_shards():
            cells = load_matrix(staged, matrix, slice(*band))[:rows_used]
        first, last = first_columns.searchsorted(band)
        starts = len(cells) * (first_columns[first : last + 1] - band[0])
        means[first:last] = weighted_means(
            words, np.ones(cells.size, "f4"), cells.T.ravel(), starts
        )
        release(words)
        release(means)

    bands = sorted({shard.columns for shard in matrix.shards})
    list(map_ahead(average_band, bands, threads, threads))
