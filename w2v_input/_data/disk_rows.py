"""Serves the rows of a matrix from its TFRecord shards."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from .._io.defaults import derive_seed
from .._io.errors import InputError
from .._io.paths import is_local, join
from .._staging.manifest import Matrix
from .quick_start import Dataset, interleaved, mapped, rebatched
from .rows import Rows, fresh_seeds, permutations, shuffled, without_global_seed

# With fewer, the order of tiles leaves little to chance, so their rows are shuffled too, at the
# price of a copy.
_ENOUGH_TILES = 32
_MAX_ROW_GROUPS_OPEN = 4
_FILES_OPEN = 16  # Unless the bands of a single row group are more.
_DEFAULT_BUFFER = -1
_TILES_AHEAD, _BUNDLES_AHEAD = 16, 4  # The most of each. A bundle has a tile of every band.
_UNREADABLE = "cannot be read whole"


def rows_on_disk(folder: str, matrix: Matrix, columns: slice) -> Rows:
    """Shuffles the files, takes tiles from a few at a time, and shuffles those."""
    reader = _Reader(folder, matrix, columns)
    groups, bands = reader.paths.shape
    # By the whole matrix, so that any of its columns come in one order.
    groups_open = max(
        1, min(_MAX_ROW_GROUPS_OPEN, _FILES_OPEN * groups // len(matrix.shards), groups)
    )

    def passes(count: int, seed: int) -> Dataset:
        order = rebatched(permutations(np.arange(groups, dtype=np.int64), count, seed), [1])
        in_turn = interleaved(order, lambda group: reader.records(group[0]), groups_open)
        tiles = without_global_seed(lambda: in_turn.shuffle(2, derive_seed(seed, "tiles")))
        tiles = tiles.prefetch(max(1, min(_BUNDLES_AHEAD, _TILES_AHEAD // bands)))
        if matrix.shape[0] >= _ENOUGH_TILES * matrix.tile_rows:
            return mapped(tiles, reader.rows)
        seeded = Dataset.zip(tiles, fresh_seeds(seed, "rows"))
        return mapped(seeded, lambda tile, each: _shuffled_rows(reader.rows(*tile), each))

    return Rows(matrix.shape[0], passes)


def _shuffled_rows(rows: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """Gives what `shuffled` gives, which copies long rows more slowly than a gather does."""
    return tf.gather(rows, shuffled(tf.range(tf.shape(rows)[0]), seed))


@contextmanager
def naming_shards() -> Iterator[None]:
    """Turns the graph's refusal of a shard into one line."""
    try:
        yield
    except tf.errors.InvalidArgumentError as error:
        if found := re.search(rf"assertion failed: \[(.*)\] \[{_UNREADABLE}\]", error.message):
            raise InputError(f"{found[1]!r} {_UNREADABLE} any more; verify its folder") from error
        raise


def load_matrix(folder: str, matrix: Matrix, columns: slice) -> NDArray:
    reader = _Reader(folder, matrix, columns)
    cells, row = np.empty((matrix.shape[0], len(reader.columns)), matrix.dtype), 0
    for rows in Dataset.range(len(reader.paths)).flat_map(reader.records).map(reader.rows):
        cells[row : row + len(rows)] = rows
        row += len(rows)
    return cells


class _Reader:
    """Reads a row group's shards side by side.

    TensorFlow takes a file that is cut between two records for a shorter one, and its error for a
    damaged one names no file. Here both end in an empty record, which `rows` refuses by name.
    """

    def __init__(self, folder: str, matrix: Matrix, columns: slice) -> None:
        self.columns = range(matrix.shape[1])[columns]
        shards = matrix.shards_of(columns)  # `read_manifest` allows only the grid's order.
        self._bands = sorted({shard.columns for shard in shards})
        # The graph may run in another folder, as in a worker of the tf.data service.
        folder = os.path.abspath(folder) if is_local(folder) else folder
        paths = [join(folder, shard.name) for shard in shards]
        self.paths = np.reshape(paths, (-1, len(self._bands)))  # By row group and band.
        groups = sorted({shard.rows for shard in shards})
        self._tiles = np.array([matrix.tiles(rows) for rows in groups], np.int64)
        self._dtype = matrix.dtype
        # For records of this size, a buffer in front of a local file is only one more copy.
        self._buffer_size = 0 if is_local(folder) else _DEFAULT_BUFFER

    def records(self, group: tf.Tensor) -> Dataset:
        """Elements with a path and a record for each band."""
        count, bands = tf.gather(self._tiles, group), []
        for path in tf.unstack(tf.gather(self.paths, group)):
            # Counted by the paths: `ignore_errors` would try to open a missing file for ever.
            paths = Dataset.from_tensors(path).repeat(count)
            records = Dataset.zip(paths, _record_file(path, self._buffer_size))
            ending = Dataset.from_tensors((path, ""))
            bands.append(records.ignore_errors(log_warning=True).concatenate(ending))
        return Dataset.zip(tuple(bands)).take(count)

    def rows(self, *records: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
        tiles = []
        for (path, record), (start, stop) in zip(records, self._bands, strict=True):
            is_whole = tf.strings.length(record) > 0
            check = tf.raw_ops.Assert(condition=is_whole, data=[path, _UNREADABLE])
            with tf.control_dependencies([check]):
                tile = tf.reshape(tf.io.decode_raw(record, self._dtype), (-1, stop - start))
            if start < self.columns.start or stop > self.columns.stop:
                tile = tile[:, max(0, self.columns.start - start) : self.columns.stop - start]
            tiles.append(tile)
        return tf.concat(tiles, axis=1)


def _record_file(path: tf.Tensor, buffer_size: int) -> Dataset:
    """`tf.data.TFRecordDataset` without the function that it wraps around this op."""
    variant = tf.raw_ops.TFRecordDataset(
        filenames=path, compression_type="", buffer_size=buffer_size
    )
    return tf.data.experimental.from_variant(variant, tf.TensorSpec([], tf.string))
