"""Serves batches as a `tf.data.Dataset`."""

from collections.abc import Callable, Iterator
from typing import Any

import optree
import tensorflow as tf

from .._pipeline.allocator import keep_freed_buffers
from .source import Batch, Ragged, is_spec


def as_dataset(
    new_pass: Callable[[], Iterator[Batch]], spec: Batch, steps: int | None = None
) -> tf.data.Dataset:
    """Without `steps`, a pass has no end."""
    keep_freed_buffers()
    leaves, structure = optree.tree_flatten(spec, is_spec)
    signature = tuple(
        tf.TensorSpec(leaf.shape, tf.string if leaf.dtype == "object" else leaf.dtype)
        for leaf in leaves
    )

    def arrays() -> Iterator[tuple]:
        return (tuple(structure.flatten_up_to(batch)) for batch in new_pass())

    def assemble(*tensors: tf.Tensor) -> Any:
        batch = structure.unflatten(tensors)
        return optree.tree_map(_as_tensor, batch, is_leaf=lambda node: isinstance(node, Ragged))

    # Reading ahead is done already. Doing it here would count batches that nobody has had.
    options = tf.data.Options()
    options.experimental_optimization.inject_prefetch = False
    options.experimental_optimization.map_parallelization = False
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    cardinality = tf.data.INFINITE_CARDINALITY if steps is None else steps
    return (
        tf.data.Dataset.from_generator(arrays, output_signature=signature)
        .map(tf.autograph.experimental.do_not_convert(assemble))
        .apply(tf.data.experimental.assert_cardinality(cardinality))
        .with_options(options)
    )


def _as_tensor(node: Any) -> Any:
    if isinstance(node, Ragged):
        return tf.RaggedTensor.from_row_splits(*node, validate=False)
    return node
