"""`from_shards`: a staged folder as a `tf.data.Dataset`, read from its TFRecord shards."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from .._cluster.joining import may_be_in_cluster
from .._io.defaults import DEFAULT_SEED, derive_seed
from .._io.errors import InputError
from .._io.files import PathLike
from .._io.paths import folder_name, is_local, join
from .._staging.manifest import Manifest, Matrix, read_manifest
from .._staging.plan import Layout
from .._staging.shards import check_files, read_vocabulary_file
from .dataset import (
    Dataset,
    DatasetOptions,
    Ids,
    Origin,
    Rows,
    RowSupply,
    digest,
    fresh_seeds,
    parallel_calls,
    permutations,
    rows_at_once,
    shuffled,
)
from .from_matrices import both_in_memory, rows_in_memory

_ALL = slice(None)
# With fewer, the order of tiles leaves little to chance, so their rows are shuffled too, at the
# price of a copy.
_ENOUGH_TILES = 32
_MAX_ROW_GROUPS_OPEN = 4
_FILES_OPEN = 16  # Unless the bands of a single row group are more.
_TILES_AHEAD, _BUNDLES_AHEAD = 16, 4  # The most of each. A bundle has a tile of every band.
_ROWS_EXPANDED = (4, 16)  # At once: the least and the most.
_DRAWS_HELD = 1 << 22  # Stored negatives, to deal from. That is all of them for 100,000 words.
_UNREADABLE = "cannot be read whole"


def from_shards(
    path: PathLike,
    *,
    batch_size: int | None = None,
    num_ns: int = 1,
    rows_per_step: int | None = None,
    mix: str = "exact",
    as_pairs: bool = False,
    cache: bool = False,
    seed: int = DEFAULT_SEED,
) -> tf.data.Dataset:
    """Serves a staged folder as `((targets, contexts), labels)`, all int32.

        word2vec.fit(from_shards("staged", rows_per_step=6))
        stock_model.fit(from_shards("staged", batch_size=8192))

    The shapes are all (B,) for a batch of B pairs. With C columns, they are all (C,) for a row,
    and (1, C), (R, C) and (R, 1) for a block of R rows. A block of histories has a third input,
    with the items that came before.

    Each iteration is one epoch, in a new order. Every file's checksum is checked now; in a
    cluster, `fit` checks those of each worker's share.

    Args:
        path: A folder written by `stage` or `write_shards`.
        batch_size: Serve shuffled pairs in batches of this size, as a model of stock layers needs
            them; the last one may hold fewer. It excludes `rows_per_step` and `mix`.
        num_ns: Passes over the negative matrix in an epoch. `stage` writes two negative rows
            for each positive one.
        rows_per_step: The rows in an element; the last one may hold fewer. By default an
            element is a single row.
        mix: "exact" gives every step the same share of positives, as nearly as whole rows
            allow. "random" leaves each row's label to chance, which trains worse.
        as_pairs: Give all three the shape (pairs, 1).
        cache: Read the shards once, now, and serve them from memory.
        seed: The same seed gives the same sequence of epochs.
    """
    serving = DatasetOptions(num_ns, rows_per_step, mix, as_pairs, seed, batch_size)
    return serve_folder(folder_name(path), serving, cache)


def serve_folder(
    folder: str, serving: DatasetOptions, cache: bool = False, is_verified: bool = False
) -> tf.data.Dataset:
    """If the folder `is_verified`, as when it has just been written, its shards are not hashed."""
    manifest = read_manifest(folder)
    vocabulary, layout = read_vocabulary_file(folder, manifest)
    ids = Ids(len(vocabulary), manifest.context_size or len(vocabulary), digest(vocabulary.words))
    rows_for = partial(_supply, folder, manifest, layout, serving, cache, is_verified)
    rows = rows_for(_ALL)  # This checks the files, before `targets` allocates by their size.
    return Origin(layout.targets(), rows, serving, ids, manifest.describe, rows_for).dataset()


def _supply(
    folder: str,
    manifest: Manifest,
    layout: Layout,
    serving: DatasetOptions,
    cache: bool,
    is_verified: bool,
    columns: slice,
) -> RowSupply:
    """Returns whole rows that are right in these columns. The others may hold zeros."""
    is_shared = manifest.cohort_size is not None
    wanted = [
        (matrix, _ALL if is_shared and name == "negative" else columns)
        for name, matrix in manifest.matrices.items()
    ]
    # A worker may hold just its own shards, and `fit` will ask for those.
    if columns == _ALL and may_be_in_cluster():
        cache = False
    elif not is_verified:
        check_files(folder, [shard for matrix, each in wanted for shard in matrix.shards_of(each)])
    if cache and not is_shared and columns == _ALL:
        loaded = [load_matrix(folder, *each) for each in wanted]
        return both_in_memory(loaded[0], loaded[1], loaded[0].dtype)

    def rows_of(matrix: Matrix, own: slice) -> Rows:
        if cache:
            rows = rows_in_memory(load_matrix(folder, matrix, own), np.dtype(matrix.dtype))
        else:
            rows = _rows_on_disk(folder, matrix, own)
        return rows if own == _ALL else _padded(rows, own.start, matrix.shape[1] - own.stop)

    positive, negative, *reverse = (rows_of(*each) for each in wanted)
    if not is_shared:
        return RowSupply(positive, negative)
    if serving.batch_size is not None:
        return RowSupply(positive, _dealt_singly(negative, layout))
    if serving.rows_per_step is not None:
        # Up to 0.3.0, under 512 words shared no negatives. They now share those of half as many.
        layout = Layout(layout.columns, max(2, layout.cohort_size))
    if not reverse or serving.rows_per_step is None or serving.as_pairs:
        return RowSupply(positive, _expanded(negative, layout, copies=1))
    both = _side_by_side(positive, *reverse)
    return RowSupply(both, _expanded(negative, layout, copies=2), has_reverse=True)


def _padded(rows: Rows, left: int, right: int) -> Rows:
    """Fills in zeros for the other workers' columns."""
    pad = partial(tf.pad, paddings=[[0, 0], [left, right]])
    return Rows(rows.size, lambda count, seed: rows.passes(count, seed).map(pad))


def _expanded(stored: Rows, layout: Layout, copies: int) -> Rows:
    """Expands shared negatives to full rows. Permuting them first gives each word fresh ones."""
    height = int(np.clip(rows_at_once(int(layout.word_edges[-1])), *_ROWS_EXPANDED))
    height = min(height, stored.size)  # At most a pass, as a bundle's rows are permuted alike.
    draw_of_column = np.tile(layout.draw_of_column(), copies)

    def expand(draws: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        # It gathers whole columns, which is faster. `tf.transpose` would log an error on ids.
        rows = tf.shape(draws)[0]
        columns = tf.stack(tf.unstack(tf.pad(draws, [[0, height - rows], [0, 0]]), height), axis=1)
        expanded = tf.gather(shuffled(columns, seed), draw_of_column)
        return tf.stack(tf.unstack(expanded, height, axis=1))[:rows]

    def passes(count: int, seed: int) -> Dataset:
        bundles = stored.passes(count, seed).rebatch(height)
        return Dataset.zip(bundles, fresh_seeds(seed, "dealing")).map(expand, parallel_calls())

    return Rows(stored.size, passes)


def _dealt_singly(stored: Rows, layout: Layout) -> Rows:
    """Expands negatives to full rows, with any stored draw in each cell, so that none are shared.

    Under Adam, words that share negatives become alike, and the vectors end up near noise.
    """
    width = int(layout.word_edges[-1])

    def deal(draws: tf.Tensor, seed: tf.Tensor) -> Dataset:
        def rows_for(numbers: tf.Tensor) -> tf.Tensor:
            shape, key = (tf.size(numbers), width), (seed, numbers[0])
            places = tf.random.stateless_uniform(shape, key, 0, tf.size(draws), tf.int32)
            return tf.gather(tf.reshape(draws, [-1]), places)

        return Dataset.range(tf.shape(draws, tf.int64)[0]).batch(rows_at_once(width)).map(rows_for)

    def passes(count: int, seed: int) -> Dataset:
        height = max(1, _DRAWS_HELD // int(layout.cohort_edges[-1]))
        bundles = stored.passes(count, seed).rebatch(min(height, stored.size))
        return Dataset.zip(bundles, fresh_seeds(seed, "dealing")).flat_map(deal)

    return Rows(stored.size, passes)


def _side_by_side(left: Rows, right: Rows) -> Rows:
    """Joins two matrices of one shape. With one seed, their rows come in the same order."""

    def passes(count: int, seed: int) -> Dataset:
        both = Dataset.zip(left.passes(count, seed), right.passes(count, seed))
        return both.map(lambda *bundles: tf.concat(bundles, axis=1))

    return Rows(left.size, passes)


def _rows_on_disk(folder: str, matrix: Matrix, columns: slice) -> Rows:
    """Shuffles the files, takes tiles from a few at a time, and shuffles those."""
    reader = _Reader(folder, matrix, columns)
    groups, bands = reader.paths.shape
    # By the whole matrix, so that any of its columns come in one order.
    groups_open = max(
        1, min(_MAX_ROW_GROUPS_OPEN, _FILES_OPEN * groups // len(matrix.shards), groups)
    )

    def passes(count: int, seed: int) -> Dataset:
        order = permutations(np.arange(groups, dtype=np.int64), count, seed).unbatch()
        in_turn = order.interleave(reader.records, cycle_length=groups_open)
        tiles = in_turn.shuffle(2, derive_seed(seed, "tiles"))
        tiles = tiles.prefetch(max(1, min(_BUNDLES_AHEAD, _TILES_AHEAD // bands)))
        if matrix.shape[0] >= _ENOUGH_TILES * matrix.tile_rows:
            return tiles.map(reader.rows, parallel_calls())
        seeded = Dataset.zip(tiles, fresh_seeds(seed, "rows"))
        return seeded.map(lambda tile, each: _shuffled_rows(reader.rows(*tile), each))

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
    """Reads these columns of a matrix into memory."""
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
        self._buffer_size = 0 if is_local(folder) else None

    def records(self, group: tf.Tensor) -> Dataset:
        """Returns an element for each tile: every band's path, and every band's record."""
        count = tf.gather(self._tiles, group)

        def band(path: tf.Tensor) -> Dataset:
            # Counted by the paths: `ignore_errors` would try to open a missing file for ever.
            paths = Dataset.from_tensors(path).repeat(count)
            records = tf.data.TFRecordDataset(path, buffer_size=self._buffer_size)
            whole = Dataset.zip(paths, records).ignore_errors(log_warning=True)
            return whole.concatenate(Dataset.from_tensors((path, "")).repeat()).take(count)

        paths = Dataset.from_tensor_slices(tf.gather(self.paths, group))
        bands = len(self._bands)
        return paths.interleave(band, cycle_length=bands).batch(bands, drop_remainder=True)

    def rows(self, paths: tf.Tensor, records: tf.Tensor) -> tf.Tensor:
        """Decodes an element of `records`, and joins its tiles side by side."""
        sizes = tf.strings.length(records)
        shortest = paths[tf.argmin(sizes)]
        check = tf.debugging.Assert(tf.reduce_min(sizes) > 0, [shortest, _UNREADABLE])
        tiles = []
        for record, (start, stop) in zip(tf.unstack(records), self._bands, strict=True):
            with tf.control_dependencies([check]):
                tile = tf.reshape(tf.io.decode_raw(record, self._dtype), (-1, stop - start))
            if start < self.columns.start or stop > self.columns.stop:
                tile = tile[:, max(0, self.columns.start - start) : self.columns.stop - start]
            tiles.append(tile)
        return tf.concat(tiles, axis=1)
