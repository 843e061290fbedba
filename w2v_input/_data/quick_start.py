"""Stand-ins for three methods of `tf.data.Dataset`, with the same elements and a quicker start.

tf.data optimizes each function of a graph again for every iterator, at milliseconds apiece. Ours
are a few copies that gain nothing from it, and in a short epoch it would take a third of the time.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

Dataset: TypeAlias = tf.data.Dataset


def mapped(dataset: Dataset, function: Callable[..., Any], inline: bool = False) -> Dataset:
    """`dataset.map`, with a function that is not optimized.

    If `inline`, it runs on the thread that asks for the element. That saves waking another, but
    escapes the dataset's thread limits, so it pays only for small elements.
    """
    traced = _unoptimized(function, dataset)
    spec = tf.nest.map_structure(tf.type_spec_from_value, traced.structured_outputs)
    op = partial(tf.raw_ops.MapDataset, f=traced, other_arguments=traced.captured_inputs)
    return _applied(
        op, dataset, spec, preserve_cardinality=True, use_inter_op_parallelism=not inline
    )


def interleaved(dataset: Dataset, function: Callable[..., Dataset], at_once: int) -> Dataset:
    """`dataset.interleave`, with a function that is not optimized."""
    traced = _unoptimized(function, dataset)
    spec = traced.structured_outputs.element_spec
    op = partial(tf.raw_ops.InterleaveDataset, f=traced, other_arguments=traced.captured_inputs)
    return _applied(op, dataset, spec, cycle_length=at_once, block_length=1)


def rebatched(bundles: Dataset, sizes: Sequence[int] | NDArray[np.int64]) -> Dataset:
    """`bundles.rebatch`, without the function that it puts in front of this op."""
    spec = tf.TensorSpec([None, *bundles.element_spec.shape[1:]], bundles.element_spec.dtype)
    op = tf.raw_ops.RebatchDatasetV2
    return _applied(op, bundles, spec, batch_sizes=sizes, drop_remainder=False)


def _unoptimized(function: Callable[..., Any], dataset: Dataset) -> Any:
    # tf.data runs a function with this attribute on one device, so it skips placing and Grappler.
    attributes = {"experimental_ints_on_device": True}
    specs = dataset.element_spec
    traced = tf.function(function, autograph=False, experimental_attributes=attributes)
    return traced.get_concrete_function(*specs if isinstance(specs, tuple) else [specs])


def _applied(op: Callable[..., tf.Tensor], dataset: Dataset, spec: Any, **settings: Any) -> Dataset:
    """Returns what a raw op makes of a dataset. `spec` describes the new elements."""
    variant = op(
        input_dataset=tf.data.experimental.to_variant(dataset),
        output_types=[part.dtype for part in tf.nest.flatten(spec)],
        output_shapes=[part.shape for part in tf.nest.flatten(spec)],
        **settings,
    )
    return tf.data.experimental.from_variant(variant, spec)
