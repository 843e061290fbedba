"""Reads a stored matrix."""

from functools import partial

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from .._errors import InputError
from .._shards.folders import gfile, is_local
from .._shards.manifest import Matrix
from .mixing import Rows

# With fewer, the order of tiles leaves little to chance, so their rows are shuffled too, at the
# price of a copy.
_ENOUGH_TILES = 32
_MAX_ROW_GROUPS_OPEN = 4
_FILES_OPEN = 16  # Unless the bands of a single row group are more.


def rows_on_disk(folder: str, matrix: Matrix) -> Rows:
    """Shuffles the files, takes tiles from a few at a time, and shuffles those."""
    files = _files(folder, matrix)
    groups_open = max(1, min(_MAX_ROW_GROUPS_OPEN, _FILES_OPEN // files.shape[1]))

    def one_pass(seed: tf.Tensor) -> tf.data.Dataset:
        def decode(index: tf.Tensor, records: tuple[tf.Tensor, ...]) -> tf.Tensor:
            rows = _join_tiles(matrix, records)
            if matrix.shape[0] >= _ENOUGH_TILES * matrix.tile_rows:
                return rows
            order = tf.random.experimental.stateless_shuffle(
                tf.range(tf.shape(rows)[0]), [seed, index]
            )
            return tf.gather(rows, order)

        return (
            tf.data.Dataset.from_tensor_slices(files)
            .shuffle(len(files), seed)
            .interleave(partial(_read_row_group, folder), cycle_length=groups_open)
            .shuffle(2, seed)
            .prefetch(1)
            .enumerate()
            .map(decode)
        )

    return Rows(matrix.shape[0], one_pass)


def load_matrix(folder: str, matrix: Matrix) -> NDArray:
    cells, row = np.empty(matrix.shape, matrix.dtype), 0
    records = tf.data.Dataset.from_tensor_slices(_files(folder, matrix)).flat_map(
        partial(_read_row_group, folder)
    )
    for rows in records.map(lambda *records: _join_tiles(matrix, records)):
        cells[row : row + len(rows)] = rows
        row += len(rows)
    if row != len(cells):
        raise InputError(f"the shards in {folder!r} hold {row} rows, not {len(cells)}; stage again")
    return cells


def _bands(matrix: Matrix) -> list[tuple[int, int]]:
    return sorted({shard.columns for shard in matrix.shards})


def _files(folder: str, matrix: Matrix) -> NDArray[np.str_]:
    """The shards' paths, by row group and band."""
    shards = sorted(matrix.shards, key=lambda shard: (shard.rows, shard.columns))
    paths = [gfile.join(folder, shard.name) for shard in shards]
    return np.reshape(paths, (-1, len(_bands(matrix))))


def _read_row_group(folder: str, paths: tf.Tensor) -> tf.data.Dataset:
    """Elements of one record from each band."""
    # For records of this size, a buffer in front of a local file is only one more copy.
    read = partial(tf.data.TFRecordDataset, buffer_size=0 if is_local(folder) else None)
    return tf.data.Dataset.zip(tuple(map(read, tf.unstack(paths))))


def _join_tiles(matrix: Matrix, records: tuple[tf.Tensor, ...]) -> tf.Tensor:
    tiles = [
        tf.reshape(tf.io.decode_raw(record, matrix.dtype), (-1, stop - start))
        for record, (start, stop) in zip(records, _bands(matrix), strict=True)
    ]
    return tf.concat(tiles, axis=1)
