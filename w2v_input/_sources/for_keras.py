"""Serves batches as a `tf.data.Dataset`."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import optree
import tensorflow as tf

from .._io.process import keep_freed_buffers
from .columns import Batch, Ragged, Spec


def as_dataset(
    new_pass: Callable[[], Iterator[Batch]], spec: Batch, steps: int | None = None
) -> tf.data.Dataset:
    """Returns a dataset that calls `new_pass` per iteration. Without `steps`, it is endless."""
    keep_freed_buffers()
    leaves, structure = optree.tree_flatten(spec, lambda node: isinstance(node, Spec))
    dtypes = [tf.string if leaf.dtype == "object" else tf.as_dtype(leaf.dtype) for leaf in leaves]
    passes: dict[int, Iterator[Batch]] = {}
    numbers = itertools.count()

    # `from_generator` checks each element in Python, which takes as long as a batch of look-ups.
    # So it only yields the number of a pass, and frees that pass when the iterator is deleted.
    def hold_a_pass() -> Iterator[int]:
        passes[number := next(numbers)] = new_pass()
        try:
            yield number
        finally:
            del passes[number]

    def next_arrays(number: Any) -> list:
        return structure.flatten_up_to(next(passes[int(number)]))

    @tf.autograph.experimental.do_not_convert
    def next_batch(number: tf.Tensor) -> Any:
        tensors = tf.nest.flatten(tf.numpy_function(next_arrays, [number], dtypes))
        for tensor, leaf in zip(tensors, leaves, strict=True):
            tensor.set_shape(leaf.shape)
        return optree.tree_map(_as_tensor, structure.unflatten(tensors), is_leaf=_is_ragged)

    # `Batches` already prefetches. Prefetching here would count unused batches as served.
    options = tf.data.Options()
    options.experimental_optimization.inject_prefetch = False
    options.experimental_optimization.map_parallelization = False
    options.autotune.enabled = False  # It has nothing to tune here, and would time every batch.
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    cardinality = tf.data.INFINITE_CARDINALITY if steps is None else steps
    return (
        tf.data.Dataset.from_generator(hold_a_pass, output_signature=tf.TensorSpec([], tf.int64))
        .flat_map(lambda number: tf.data.Dataset.from_tensors(number).repeat(steps))
        .map(next_batch)
        .apply(tf.data.experimental.assert_cardinality(cardinality))
        .with_options(options)
    )


def _is_ragged(node: object) -> bool:
    return isinstance(node, Ragged)


def _as_tensor(node: Any) -> Any:
    return tf.RaggedTensor.from_row_splits(*node, validate=False) if _is_ragged(node) else node
