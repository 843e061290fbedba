"""Mixes positive and negative rows into the elements of an epoch, from memory or from disk.

Each element of a dataset costs microseconds, however small. So the rows of a matrix travel in
bundles of many until they are mixed, and whatever is constant is zipped in, not computed. Each
function in the graph costs milliseconds at the start of every epoch, and far more if it holds other
functions. So the graph is flat.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from .._io.allocator import keep_freed_buffers
from .._io.defaults import derive_seed
from .._io.errors import check_choice, check_integer
from .quick_start import Dataset, mapped, rebatched
from .rows import RowSupply, rows_at_once, without_global_seed

_CELLS_AHEAD = 1 << 22
_SMALL_BLOCK = 1 << 16  # In cells.
_WIDE_ROW = 1 << 16  # From this many cells, choosing rows one by one beats stitching them.
_STEPS_AHEAD = (2, 16)  # The least and the most.


@dataclass(frozen=True)
class DatasetOptions:
    """The options of `from_shards` and `from_matrices`. Checked before any data is read."""

    num_ns: int
    rows_per_step: int | None
    mix: str
    as_pairs: bool
    seed: int

    def __post_init__(self) -> None:
        check_integer("num_ns", self.num_ns)
        if self.rows_per_step is not None:
            check_integer("rows_per_step", self.rows_per_step)
        check_choice("mix", self.mix, ("exact", "random"))
        check_integer("seed", self.seed, minimum=0)


@tf.autograph.experimental.do_not_convert  # It would take time, and leave temporary files.
def mix_rows(targets: NDArray[np.int32], supply: RowSupply, serving: DatasetOptions) -> Dataset:
    keep_freed_buffers()
    positive, negative, num_ns = supply.positive, supply.negative, int(serving.num_ns)
    total = len(labels := even_labels(supply, serving))
    rows_per_step = min(total, int(serving.rows_per_step or 1))
    by_label = [
        negative.passes(num_ns, derive_seed(serving.seed, "negative rows")),
        positive.passes(1, derive_seed(serving.seed, "positive rows")),
    ]

    def choose(rows: list[Dataset]) -> Dataset:
        if serving.mix == "exact":
            choices = Dataset.from_tensor_slices(labels.astype(np.int64))
            return Dataset.choose_from_datasets(rows, choices)
        share = positive.count / total
        seed = derive_seed(serving.seed, "labels")
        return without_global_seed(
            lambda: Dataset.sample_from_datasets(
                rows, [1 - share, share], seed, rerandomize_each_iteration=True
            )
        )

    if serving.rows_per_step is None:
        column = targets[:, np.newaxis] if serving.as_pairs else targets
        epoch = choose([_single_rows(column, supply, by_label[y], y) for y in (0, 1)])
    else:
        height = rows_per_step if total % rows_per_step == 0 else None
        element = partial(_block_element, targets, supply, height, serving.as_pairs)
        is_wide = supply.look_up is None and len(targets) >= _WIDE_ROW
        if serving.mix == "exact" and not is_wide:
            is_small = rows_per_step * len(targets) <= _SMALL_BLOCK
            blocks = _stitched_blocks(by_label, labels, rows_per_step, element, is_small)
        else:
            rows = [Dataset.zip(by_label[y].unbatch(), forever(y)) for y in (0, 1)]
            blocks = mapped(choose(rows).batch(rows_per_step), element)
        ahead = np.clip(_CELLS_AHEAD // (rows_per_step * len(targets)), *_STEPS_AHEAD)
        epoch = blocks.prefetch(int(ahead))  # TensorFlow 2.18 refuses a NumPy integer.

    return with_length_and_options(epoch, math.ceil(total / rows_per_step), serving)


def even_labels(supply: RowSupply, serving: DatasetOptions) -> NDArray[np.int32]:
    """Returns each row's label in an epoch. Equal stretches hold equally many positives, to one."""
    positives = supply.positive.count
    total = positives + int(serving.num_ns) * supply.negative.count
    return (np.arange(total, dtype=np.int64) * positives % total < positives).astype(np.int32)


def rows_by_label(labels: NDArray[np.int32], rows_per_step: int) -> list[NDArray[np.int64]]:
    """Returns each step's count of negative rows, and of positive ones."""
    starts = np.arange(0, len(labels), rows_per_step, dtype=np.int64)
    return [np.add.reduceat(labels == label, starts, dtype=np.int64) for label in (0, 1)]


def with_length_and_options(epoch: Dataset, steps: int, serving: DatasetOptions) -> Dataset:
    """Gives an epoch its length and its options."""
    options = tf.data.Options()
    # Rewriting the graph would copy each matrix in it.
    options.experimental_optimization.apply_default_optimizations = False
    options.autotune.enabled = False  # It has nothing to tune here, and would time every element.
    options.threading.max_intra_op_parallelism = 1  # A copy is done before a thread has woken.
    # One function runs at a time, and a second thread would only spin, on a core that has work to
    # do. But waking a lone thread takes longer than serving a single row.
    if serving.rows_per_step is not None:
        options.threading.private_threadpool_size = 1
    return epoch.apply(tf.data.experimental.assert_cardinality(steps)).with_options(options)


def _single_rows(
    targets: NDArray[np.int32], supply: RowSupply, bundles: Dataset, label: int
) -> Dataset:
    """Elements whose three parts all have the shape of `targets`."""
    if supply.look_up is not None:
        bundles = bundles.rebatch(rows_at_once(len(targets)))
    rows = bundles.map(lambda bundle: tf.reshape(supply.contexts(bundle), (-1, *targets.shape)))
    # By the bundle: handing each row from one thread to another would cost more than making it.
    rows = rows.prefetch(1).unbatch()
    return Dataset.zip((forever(targets), rows), forever(np.full_like(targets, label)))


def _stitched_blocks(
    by_label: list[Dataset],
    labels: NDArray[np.int32],
    rows: int,
    element: Callable[..., Any],
    inline: bool,
) -> Dataset:
    """Builds each block from a bundle of each label, which is faster than choosing row by row."""
    parts = list(map(rebatched, by_label, rows_by_label(labels, rows)))

    def stitch(block_labels: tf.Tensor, negatives: tf.Tensor, positives: tf.Tensor) -> Any:
        places = tf.dynamic_partition(tf.range(tf.size(block_labels)), block_labels, 2)
        return element(tf.dynamic_stitch(places, [negatives, positives]), block_labels)

    block_labels = rebatched(Dataset.from_tensors(labels), [rows])
    return mapped(Dataset.zip(block_labels, *parts), stitch, inline)


def _block_element(
    targets: NDArray[np.int32],
    supply: RowSupply,
    height: int | None,
    as_pairs: bool,
    bundle: tf.Tensor,
    labels: tf.Tensor,
) -> tuple[tuple[tf.Tensor, tf.Tensor], tf.Tensor]:
    contexts = tf.ensure_shape(supply.contexts(bundle), (height, len(targets)))
    parts = [tf.constant(targets[np.newaxis]), contexts, tf.reshape(labels, (height or -1, 1))]
    if as_pairs:
        parts = [tf.reshape(tf.broadcast_to(part, tf.shape(contexts)), (-1, 1)) for part in parts]
    return (parts[0], parts[1]), parts[2]


def forever(value: Any) -> Dataset:
    return Dataset.from_tensors(value).repeat()
