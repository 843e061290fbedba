"""`write_shards`: a staged folder from matrices that the user sampled."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from .._matrices.layout import Layout
from .._matrices.user_matrices import MatrixLike, checked_matrices
from .._shards.contents import is_staged_file, write_vocabulary
from .._shards.manifest import Manifest, Matrix, write_manifest
from .._shards.tiles import Tiling
from .._util.arrays import narrowest_dtype
from .._util.limits import check_disk
from .._util.storage.files import PathLike
from .._util.storage.folders import writing_into
from .._util.storage.names import MANIFEST
from .._util.storage.paths import folder_name, is_local, join, sync
from .._util.threads import background_queue
from .._vocabulary.vocabulary import Vocabulary, checked_words


def write_shards(
    path: PathLike,
    positive: MatrixLike,
    negative: MatrixLike,
    *,
    words: Sequence[str] | None = None,
    context_size: int | None = None,
    overwrite: bool = False,
) -> str:
    """Writes your own matrices as a staged folder, and returns that folder.

        staged = write_shards("staged", positive, negative)

    Args:
        path: The folder to write. It must be new or empty.
        positive: S x V ids: an array, a tensor or the path of a `.npy` file. Column v holds
            contexts seen beside word v.
        negative: Noise words, in V columns and any number of rows.
        words: A name for each of the V ids. By default "0", "1" and so on.
        context_size: The number of context ids, if it is not V, as with users and items.
        overwrite: Replace a staged folder at `path`, once the new one is complete.
    """
    folder = folder_name(path)
    positives, negatives, id_count = checked_matrices(positive, negative, context_size)
    size = positives.shape[1]
    vocabulary = Vocabulary(checked_words(words, size), counts=np.zeros(size, np.int64))
    layout = Layout(np.ones(size, np.int64), cohort_size=1)

    with (
        writing_into(folder, is_ours=is_staged_file, marker=MANIFEST, overwrite=overwrite) as work,
        background_queue() as later,
    ):
        if is_local(work):
            needed = (positives.size + negatives.size) * narrowest_dtype(id_count).itemsize
            check_disk("the shards", needed, work, "choose a folder on another disk")

        def write(name: str, matrix: NDArray) -> Matrix:
            tiling = Tiling(name, len(matrix), layout.word_edges, id_count)
            bands = []
            for index, (start, stop) in enumerate(tiling.bands):
                bands.append(tiling.write_band(work, index, matrix[:, start:stop]))
                for shard in bands[-1]:
                    later(sync, join(work, shard.name))  # While the next band is written.
            return tiling.matrix(bands)

        manifest = Manifest(
            vocab_size=size,
            context_size=None if context_size is None else id_count,
            cohort_size=None,
            settings={},
            vocabulary=write_vocabulary(work, vocabulary, layout),
            positive=write("positive", positives),
            negative=write("negative", negatives),
        )
        write_manifest(work, manifest)
    return folder
