"""Serves staged text as `SharedBlock`s, which `Word2Vec.fit` takes in place of expanded rows."""

import math
from functools import partial

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from .._io.allocator import keep_freed_buffers
from .._io.defaults import derive_seed
from .._kernel.layout import NEGATIVES, POSITIVES, Panels, SharedBlock, panels_for
from .mixing import Dataset, DatasetOptions, even_labels, rows_by_label, with_length_and_options
from .quick_start import mapped, rebatched
from .rows import RowSupply, fresh_seeds, shuffled

_STEPS_AHEAD = 2


@tf.autograph.experimental.do_not_convert
def shared_blocks(
    targets: NDArray[np.int32], supply: RowSupply, serving: DatasetOptions
) -> Dataset:
    """Has the steps and the positives of `mix_rows`, and negatives of the same total weight."""
    keep_freed_buffers()
    assert supply.shared is not None and serving.rows_per_step is not None
    stored, layout, columns = supply.shared
    negatives, positives = rows_by_label(even_labels(supply, serving), serving.rows_per_step)
    height = NEGATIVES * math.ceil(positives.max() / POSITIVES)
    passes = math.ceil(len(positives) * height / stored.count)
    seed = derive_seed(serving.seed, "positive rows")
    directions = filter(None, (supply.positive, supply.reverse))
    parts = (
        rebatched(stored.passes(passes, derive_seed(serving.seed, "negative rows")), [height]),
        Dataset.from_tensor_slices((negatives / height).astype(np.float32)),
        fresh_seeds(serving.seed, "dealing"),
        *(rebatched(rows.passes(1, seed), positives) for rows in directions),
    )
    element = partial(_element, targets, panels_for(layout.columns, columns), height)
    blocks = mapped(Dataset.zip(parts), element).prefetch(_STEPS_AHEAD)
    return with_length_and_options(blocks, len(positives), serving)


def _element(
    targets: NDArray[np.int32],
    panels: Panels,
    height: int,
    stored: tf.Tensor,
    rows_per_negative: tf.Tensor,
    seed: tf.Tensor,
    *directions: tf.Tensor,
) -> SharedBlock:
    # Stored negatives are independent draws, so any may go anywhere. A worker's panels get those
    # that they would get in a single process.
    draws = shuffled(tf.reshape(stored, [-1]), seed)
    places = np.arange(height, dtype=np.int64)[:, np.newaxis] * panels.total + panels.numbers
    negatives = tf.gather(draws, tf.constant(places, tf.int32) % tf.size(draws))
    rows = [tf.ensure_shape(tf.cast(each, tf.int32), (None, len(targets))) for each in directions]
    return SharedBlock(
        tf.constant(targets),
        rows[0],
        tf.constant(panels.members),
        tf.cast(negatives, tf.int32),
        rows_per_negative,
        rows[-1],
    )
