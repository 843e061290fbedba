"""Smooths trained vectors over the graph, by the contexts in the positive matrix."""

import numpy as np
from numpy.typing import NDArray

from .._model.word2vec import Word2Vec
from .._pipeline.disk_rows import load_matrix, naming_shards
from .._shards.contents import file_problems, read_vocabulary
from .._shards.manifest import read_manifest
from .._util.arrays import release, row_slices
from .._util.errors import warn
from .._util.storage.files import array_on_disk
from .._util.threads import map_ahead, thread_count
from .._vectors.pooling import weighted_means

_ENOUGH_CONTEXTS = 2000  # For the mean of an average word.


def smooth(model: Word2Vec, staged: str, share: float, threads: int | None) -> None:
    """Replaces this share of each word vector by the mean of its contexts' word vectors."""
    manifest, cluster = read_manifest(staged), model._cluster
    matrix, edges = manifest.positive, read_vocabulary(staged, manifest)[1].word_edges
    if not cluster.is_alone and any(cluster.gather(bool(file_problems(staged, matrix.shards)))):
        warn("the vectors are not smoothed, since a worker holds only some of the shards")
        return
    size, folder, threads = manifest.vocab_size, model._tables.folder, thread_count(threads)
    rows, words = -(-_ENOUGH_CONTEXTS * size // matrix.shape[1]), model._tables.as_arrays().words
    shape = size, words.shape[1]
    means = array_on_disk(folder, shape, np.float32) if folder else np.empty(shape, np.float32)

    def pool(band: tuple[int, int]) -> None:
        with naming_shards():
            cells = load_matrix(staged, matrix, slice(*band))[:rows]
        first, last = edges.searchsorted(band)
        contexts, own_edges = cells.T.ravel(), len(cells) * (edges[first : last + 1] - band[0])
        means[first:last] = weighted_means(words, np.ones(cells.size, "f4"), contexts, own_edges)
        release(words)
        release(means)

    list(map_ahead(pool, sorted({shard.columns for shard in matrix.shards}), threads, threads))
    shares: NDArray = np.broadcast_to(np.float32(share) * model._word_rates, len(words))
    for some in row_slices(means):  # Frozen words have a share of 0.
        words[some] += shares[some, np.newaxis] * (means[some] - words[some])
        release(words)
    model._tables.sync()
