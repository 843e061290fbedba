"""Computes the logits of pairs: in TensorFlow for `call`, and in NumPy for arrays of ids."""

import math
from itertools import product
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from .._io.arrays import release
from .._io.errors import InputError, check_ids
from .blocks import check_shapes, has_target_per_row
from .tables import Tables

_PAIRS_AT_ONCE = 1 << 16
_CELLS_AT_ONCE = 1 << 20  # Of the vectors that are copied out of a table.


def score_tensors(tables: Tables, targets: tf.Tensor, contexts: tf.Tensor) -> tf.Tensor:
    """Returns each pair's dot product, in the shape that targets and contexts broadcast to."""
    if tf.executing_eagerly():
        checked_arrays(tables, (targets, contexts))
    shape = tf.broadcast_dynamic_shape(tf.shape(targets), tf.shape(contexts))
    count = tf.reduce_prod(shape)
    width = tf.clip_by_value(count, 1, _PAIRS_AT_ONCE)

    def in_slices(ids: tf.Tensor) -> tf.Tensor:
        flat = tf.reshape(tf.broadcast_to(tf.cast(ids, tf.int64), shape), [-1])
        return tf.reshape(tf.pad(flat, [[0, -count % width]]), [-1, width])

    def score(ids: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
        return tf.reduce_sum(tf.multiply(*tables.look_up(*ids)), axis=1)

    slices = (in_slices(targets), in_slices(contexts))
    scores = tf.map_fn(score, slices, fn_output_signature=tf.float32, parallel_iterations=1)
    return tf.reshape(tf.reshape(scores, [-1])[:count], shape)


def checked_arrays(tables: Tables, pair: Any) -> tuple[NDArray, NDArray]:
    """Returns `(targets, contexts)` as arrays of valid ids, which broadcast together."""
    try:
        targets, contexts = (x if x.size else x.astype(np.int64) for x in map(np.asarray, pair))
    except ValueError as error:
        raise InputError(f"targets and contexts must be arrays of ids: {error}") from error
    check_ids("targets", targets, tables.sizes[0])
    check_ids("contexts", contexts, tables.sizes[1])
    if has_target_per_row(targets, contexts):
        targets = targets[:, np.newaxis]
    check_shapes(targets, contexts)
    return targets, contexts


def score_arrays(tables: Tables, targets: NDArray, contexts: NDArray) -> NDArray[np.float32]:
    """As `score_tensors`, but all of some targets with all of some contexts are one product."""
    shape = np.broadcast_shapes(targets.shape, contexts.shape)
    if math.prod(shape) != targets.size * contexts.size:
        return _pair_by_pair(tables, *np.broadcast_arrays(targets, contexts))
    rank = len(shape)
    axes = [size for ids in (targets, contexts) for size in (1,) * (rank - ids.ndim) + ids.shape]
    scores = _all_with_all(tables, targets.ravel(), contexts.ravel()).reshape(axes)
    # Each axis of the result is one of the targets' or one of the contexts'; the other has size 1.
    return scores.transpose(np.arange(2 * rank).reshape(2, rank).T.ravel()).reshape(shape)


def _all_with_all(tables: Tables, targets: NDArray, contexts: NDArray) -> NDArray[np.float32]:
    scores = np.empty((len(targets), len(contexts)), np.float32)
    for rows, columns in product(_slices(tables, len(targets)), _slices(tables, len(contexts))):
        left, right = _vectors(tables, targets[rows], contexts[columns])
        np.matmul(left, right.T, out=scores[rows, columns])
    return scores


def _pair_by_pair(tables: Tables, targets: NDArray, contexts: NDArray) -> NDArray[np.float32]:
    scores = np.empty(targets.size, np.float32)
    for some in _slices(tables, len(scores)):
        vectors = _vectors(tables, targets.flat[some], contexts.flat[some])
        scores[some] = np.einsum("ij,ij->i", *vectors)
    return scores.reshape(targets.shape)


def _slices(tables: Tables, count: int) -> list[slice]:
    step = _CELLS_AT_ONCE // tables.vector_size
    return [slice(start, start + step) for start in range(0, count, step)]


def _vectors(tables: Tables, *ids: NDArray) -> list[NDArray]:
    vectors = []
    for table, each in zip(tables.read()[:2], ids, strict=True):
        vectors.append(table[each])
        release(table)
    return vectors
