"""`from_shards`: a staged folder as a `tf.data.Dataset`."""

import tensorflow as tf

from .._io.defaults import DEFAULT_SEED
from .._io.files import PathLike
from .._io.paths import folder_name
from .._staging.manifest import read_manifest
from .._staging.plan import Layout
from .._staging.shards import check_files, read_vocabulary
from .._trainer.strategies import may_be_in_cluster
from .dataset import PairDataset
from .disk_rows import load_matrix, rows_on_disk
from .memory_rows import both_in_memory, rows_in_memory
from .mixing import Dataset, DatasetOptions
from .rows import Rows, RowSupply, SharedNegatives, fresh_seeds, rows_at_once, shuffled
from .vocabulary_tag import Ids, digest

_ALL = slice(None)


def from_shards(
    path: PathLike,
    *,
    num_ns: int = 1,
    rows_per_step: int | None = None,
    mix: str = "exact",
    as_pairs: bool = False,
    cache: bool = False,
    seed: int = DEFAULT_SEED,
) -> tf.data.Dataset:
    """Serves a staged folder as `((targets, contexts), labels)`, all int32.

        model.fit(from_shards("staged", rows_per_step=6))

    With C columns, the shapes are all (C,) for a row, and (1, C), (R, C) and (R, 1) for a
    block of R rows. Each iteration is one epoch, in a new order. Every file's checksum is
    checked now; in a cluster, `fit` checks those of each worker's share.

    Args:
        path: A folder written by `stage` or `write_shards`.
        num_ns: Passes over the negative matrix in an epoch. `stage` writes two negative rows
            for each positive one.
        rows_per_step: The rows in an element; the last one may hold fewer. By default an
            element is a single row.
        mix: "exact" gives every step the same share of positives, as nearly as whole rows
            allow. "random" leaves each row's label to chance, which trains worse.
        as_pairs: Give all three the shape (pairs, 1), as a model of stock layers takes them.
        cache: Read the shards once, now, and serve them from memory.
        seed: The same seed gives the same sequence of epochs.
    """
    serving = DatasetOptions(num_ns, rows_per_step, mix, as_pairs, seed)
    folder = folder_name(path)
    manifest = read_manifest(folder)
    vocabulary, layout = read_vocabulary(folder, manifest)

    def narrow(columns: slice) -> RowSupply:
        # Shared negatives are permuted before they are expanded, so any column may get any.
        is_shared = manifest.cohort_size is not None
        wanted = [
            (matrix, _ALL if is_shared and name == "negative" else columns)
            for name, matrix in manifest.matrices.items()
        ]
        # A worker may hold just its own shards, and `fit` will ask for those.
        is_read = columns != _ALL or not may_be_in_cluster()
        if is_read:
            check_files(folder, [shard for m, each in wanted for shard in m.shards_of(each)])
        if cache and is_read:
            loaded = [load_matrix(folder, *each) for each in wanted]
            if not is_shared:
                return both_in_memory(loaded[0], loaded[1], loaded[0].dtype)
            positive, negative, *reverse = (rows_in_memory(each, each.dtype) for each in loaded)
        else:
            positive, negative, *reverse = (rows_on_disk(folder, *each) for each in wanted)
        if not is_shared:
            return RowSupply(positive, negative)
        shared = SharedNegatives(negative, layout, columns)
        return RowSupply(positive, _expand_shared_negatives(*shared), None, shared, *reverse)

    ids = Ids(len(vocabulary), manifest.context_size or len(vocabulary), digest(vocabulary.words))
    rows = narrow(_ALL)  # First: only the files show that so many columns are really there.
    return PairDataset(layout.targets(), rows, serving, ids, manifest.describe, narrow)


def _expand_shared_negatives(stored: Rows, layout: Layout, columns: slice) -> Rows:
    """Expands shared negatives to full rows. Permuting them first gives each word fresh ones."""
    draw_of_column = layout.draw_of_column()[columns]

    def expand(draws: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        return tf.transpose(tf.gather(shuffled(tf.transpose(draws), seed), draw_of_column))

    def passes(count: int, seed: int) -> Dataset:
        # At most a pass, since the rows of a bundle are all permuted alike.
        height = min(stored.count, rows_at_once(int(layout.word_edges[-1])))
        bundles = stored.passes(count, seed).rebatch(height)
        return Dataset.zip(bundles, fresh_seeds(seed, "dealing")).map(expand)

    return Rows(stored.count, passes)
