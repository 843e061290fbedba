"""The logits of pairs, in a graph or from arrays, with few vectors in memory at a time."""

import math
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from .._io.arrays import release
from .._io.errors import InputError, check_ids
from .._trainer.batches import aligned_targets, checked_inputs, shape_of_pairs
from .._trainer.weights import Weights

_PAIRS_AT_ONCE = 1 << 16
_CELLS_AT_ONCE = 1 << 20  # Of the vectors that are copied out of a table.


def as_tensors(inputs: Any, labels: Any = None) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the targets and the contexts, in shapes that should broadcast together."""
    targets, contexts = map(tf.convert_to_tensor, checked_inputs(inputs)[:2])
    for name, ids in (("targets", targets), ("contexts", contexts)):
        if not ids.dtype.is_integer:
            raise InputError(f"{name} must hold integer ids, got {ids.dtype.name}")
    return aligned_targets(targets, contexts, labels), contexts


def score_tensors(weights: Weights, targets: tf.Tensor, contexts: tf.Tensor) -> tf.Tensor:
    if tf.executing_eagerly():
        checked_arrays(weights, (targets, contexts))

    def look_up(*ids: tf.Tensor) -> Any:
        if weights.folder is None:
            with tf.device("CPU:0"):  # Or both tables would be copied to the GPU.
                return [*map(tf.gather, (weights.layer.words, weights.layer.contexts), ids)]
        return tf.numpy_function(partial(_vectors, weights), ids, [tf.float32] * 2)

    return score_in_slices(look_up, targets, contexts)


def score_in_slices(look_up: Callable, targets: tf.Tensor, contexts: tf.Tensor) -> tf.Tensor:
    """Returns each pair's dot product, in the shape that targets and contexts broadcast to.

    `look_up` takes as many targets as contexts, and gives the vectors of both.
    """
    shape = tf.broadcast_dynamic_shape(tf.shape(targets), tf.shape(contexts))
    count = tf.reduce_prod(shape)
    width = tf.clip_by_value(count, 1, _PAIRS_AT_ONCE)

    def in_slices(ids: tf.Tensor) -> tf.Tensor:
        flat = tf.reshape(tf.broadcast_to(tf.cast(ids, tf.int64), shape), [-1])
        return tf.reshape(tf.pad(flat, [[0, -count % width]]), [-1, width])

    def score(ids: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
        return tf.ensure_shape(tf.reduce_sum(tf.multiply(*look_up(*ids)), axis=1), [None])

    slices = (in_slices(targets), in_slices(contexts))
    scores = tf.map_fn(score, slices, fn_output_signature=tf.float32, parallel_iterations=1)
    return tf.reshape(tf.reshape(scores, [-1])[:count], shape)


def checked_arrays(weights: Weights, pair: Any) -> tuple[NDArray, NDArray]:
    """Returns `(targets, contexts)` as arrays of valid ids, which broadcast together."""
    try:
        targets, contexts = (x if x.size else x.astype(np.int64) for x in map(np.asarray, pair))
    except ValueError as error:
        raise InputError(f"targets and contexts must be arrays of ids: {error}") from error
    check_ids("targets", targets, weights.sizes[0])
    check_ids("contexts", contexts, weights.sizes[1])
    shape_of_pairs(targets := aligned_targets(targets, contexts), contexts)
    return targets, contexts


def score_arrays(weights: Weights, targets: NDArray, contexts: NDArray) -> NDArray[np.float32]:
    """As `score_tensors`, but all of some targets with all of some contexts are one product."""
    shape = np.broadcast_shapes(targets.shape, contexts.shape)
    if math.prod(shape) != targets.size * contexts.size:
        return _pair_by_pair(weights, *np.broadcast_arrays(targets, contexts))
    rank = len(shape)
    axes = [size for ids in (targets, contexts) for size in (1,) * (rank - ids.ndim) + ids.shape]
    scores = _all_with_all(weights, targets.ravel(), contexts.ravel()).reshape(axes)
    # Each axis of the result is one of the targets' or one of the contexts'; the other has size 1.
    return scores.transpose(np.arange(2 * rank).reshape(2, rank).T.ravel()).reshape(shape)


def _all_with_all(weights: Weights, targets: NDArray, contexts: NDArray) -> NDArray[np.float32]:
    scores = np.empty((len(targets), len(contexts)), np.float32)
    for rows, columns in product(_slices(weights, len(targets)), _slices(weights, len(contexts))):
        left, right = _vectors(weights, targets[rows], contexts[columns])
        np.matmul(left, right.T, out=scores[rows, columns])
    return scores


def _pair_by_pair(weights: Weights, targets: NDArray, contexts: NDArray) -> NDArray[np.float32]:
    scores = np.empty(targets.size, np.float32)
    for some in _slices(weights, len(scores)):
        vectors = _vectors(weights, targets.flat[some], contexts.flat[some])
        scores[some] = np.einsum("ij,ij->i", *vectors)
    return scores.reshape(targets.shape)


def _slices(weights: Weights, count: int) -> list[slice]:
    step = _CELLS_AT_ONCE // weights.vector_size
    return [slice(start, start + step) for start in range(0, count, step)]


def _vectors(weights: Weights, *ids: NDArray) -> list[NDArray]:
    vectors = []
    for table, each in zip(weights.read()[:2], ids, strict=True):
        check_ids("the pairs", each, len(table))  # In a graph, nothing else has.
        vectors.append(table[each])
        release(table)
    return vectors
