"""Matrices that the user sampled: their checks, and `write_shards`, which stages them."""

import os
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._corpus.files import map_npy
from .._corpus.vocabulary import Vocabulary, checked_words
from .._io.arrays import narrowest_dtype, scan
from .._io.errors import MAX_IDS, InputError, check_id, check_integer
from .._io.files import PathLike
from .._io.folders import MANIFEST, writing_into
from .._io.limits import check_disk
from .._io.paths import folder_name, is_local, join, sync
from .._io.process import background_queue
from .manifest import Manifest, Matrix, write_manifest
from .plan import Layout
from .shards import Tiling, is_staged_file, write_vocabulary

MatrixLike = ArrayLike | PathLike

# In a smaller matrix, the ids may stop at the number of rows by chance, with no transposition.
_MIN_ROWS_TO_SUSPECT = 32
_TRANSPOSE = "pass positive.T and negative.T"


def checked_matrices(
    positive: MatrixLike, negative: MatrixLike, context_size: int | None
) -> tuple[NDArray, NDArray, int]:
    """Checks that both are S x V ids below `context_size` (by default V). Returns all three."""
    positive = as_matrix("positive", positive)
    negative = as_matrix("negative", negative)
    rows, width = positive.shape
    got = f"got shapes {positive.shape} and {negative.shape}"
    if negative.shape[1] != width:
        hint = f"; they look transposed, so {_TRANSPOSE}" if len(negative) == rows else ""
        raise InputError(
            f"positive and negative must both be S x V, with a column for each word, {got}{hint}"
        )
    if context_size is not None:
        context_size = check_integer("context_size", context_size, maximum=MAX_IDS)
        check_cells("positive", positive, context_size)
        check_cells("negative", negative, context_size)
        return positive, negative, context_size

    highest, name = max(
        (_highest_id("positive", positive), "positive"),
        (_highest_id("negative", negative), "negative"),
    )
    ids_fit_rows = rows == len(negative) != width and highest < rows
    if highest >= width:
        hint = f"if they are transposed, {_TRANSPOSE}; " if ids_fit_rows else ""
        raise InputError(
            f"{name} must hold ids from 0 to {width - 1}, one for each column, got {highest}; "
            f"{hint}if contexts have ids of their own, give context_size"
        )
    if ids_fit_rows and _MIN_ROWS_TO_SUSPECT <= rows < 0.9 * width and highest >= 0.9 * rows:
        raise InputError(
            f"positive and negative look transposed: they must be S x V, {got} with ids up to "
            f"{highest}; {_TRANSPOSE}, or confirm with context_size={width}"
        )
    return positive, negative, width


def as_matrix(name: str, value: MatrixLike) -> NDArray:
    """Returns a value as a matrix. A `.npy` file is memory-mapped, and an array is not copied."""
    if isinstance(value, str | os.PathLike):
        value = _map_npy(name, os.path.expanduser(value))
    try:
        matrix = np.asarray(value)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a matrix: {error}") from error
    if matrix.ndim == 0 or np.ma.is_masked(value):
        raise InputError(f"{name} must be a dense matrix of ids, got a {type(value).__name__}")
    if matrix.ndim != 2:
        raise InputError(f"{name} must be a matrix, got shape {matrix.shape}")
    if matrix.size == 0:
        raise InputError(f"{name} is empty: it has shape {matrix.shape}")
    if matrix.dtype.kind not in "iuf":
        raise InputError(f"{name} must hold integer ids, got {matrix.dtype}")
    return matrix


def check_cells(name: str, matrix: NDArray, id_count: int) -> None:
    check_id(name, _highest_id(name, matrix), id_count)


def _highest_id(name: str, matrix: NDArray) -> int:
    """Returns the highest id. Reads every cell once, and refuses any that cannot be an id."""
    highest = 0
    for cells in scan(matrix):
        if cells.dtype.kind == "f":
            whole = np.isfinite(cells) & (cells == np.rint(cells))
            if not whole.all():
                raise InputError(f"{name} must hold integer ids, got {cells[~whole][0]!s}")
        if cells.min() < 0:
            raise InputError(f"{name} must hold no negative ids, got {cells.min()}")
        highest = max(highest, int(cells.max()))
    if matrix.dtype.kind == "f" and highest >= 2 ** (np.finfo(matrix.dtype).nmant + 1):
        raise InputError(f"{name} has ids up to {highest}, which {matrix.dtype} may have rounded")
    return highest


def _map_npy(name: str, path: str) -> NDArray:
    if not is_local(path):
        raise InputError(f"{name} is memory-mapped, so it must be a local file, got {path!r}")
    try:
        return map_npy(path)
    except InputError as error:
        raise InputError(f"{name} must be a whole .npy file: {error}") from error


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
            for band in tiling.bands:
                for shard in tiling.write_band(work, band, matrix[:, slice(*band)]):
                    later(sync, join(work, shard.name))  # While the next band is written.
            return tiling.matrix()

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
