"""Converts any dataset's element into a block, the form that the steps work on."""

from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from .._io.errors import InputError
from .._kernel.layout import SharedBlock


class Block(NamedTuple):
    """A step's pairs. It holds tensors or arrays."""

    targets: Any  # (C,)
    contexts: Any  # (R, C)
    labels: Any  # Broadcasts against the contexts.


AnyBlock = Block | SharedBlock


def split_pairs(inputs: Any, labels: Any = None) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the targets and the contexts, in shapes that broadcast together."""
    if not isinstance(inputs, tuple | list) or len(inputs) != 2:
        raise InputError("the model's input must be a pair, (targets, contexts)")
    targets, contexts = map(tf.convert_to_tensor, inputs)
    for name, ids in (("targets", targets), ("contexts", contexts)):
        if not ids.dtype.is_integer:
            raise InputError(f"{name} must hold integer ids, got {ids.dtype.name}")
    if has_target_per_row(targets, contexts, labels):
        targets = targets[:, tf.newaxis]
    check_shapes(targets, contexts)
    return targets, contexts


def has_target_per_row(targets: Any, contexts: Any, labels: Any = None) -> bool:
    """Whether these are B targets for (B, K) contexts, as in TensorFlow's word2vec tutorial.

    With B = K they might be a block's, one for each column. But a block's rows have one label each.
    """
    flat, matrix = tf.TensorShape(targets.shape), tf.TensorShape(contexts.shape)
    if (flat.rank, matrix.rank) != (1, 2) or flat[0] != matrix[0] or matrix[1] == 1:
        return False
    if matrix[0] != matrix[1]:
        return True
    known = np.atleast_1d(0 if labels is None else tf.get_static_value(labels))
    return bool(np.any(known != known[..., :1]))


def check_shapes(targets: Any, contexts: Any) -> tf.TensorShape:
    """Returns the shape that they broadcast to."""
    try:
        return tf.broadcast_static_shape(*(tf.TensorShape(x.shape) for x in (targets, contexts)))
    except ValueError:
        raise InputError(
            f"targets of shape {targets.shape} do not fit contexts of shape {contexts.shape}; "
            "give a target for each context, or for each row or column of them"
        ) from None


def as_block(element: Any) -> Block:
    with tf.device("CPU"):  # Or its checks would have to wait for a GPU.
        return _as_block(element)


def _as_block(element: Any) -> Block:
    inputs, labels, sample_weight = keras.utils.unpack_x_y_sample_weight(element)
    if labels is None:
        raise InputError("an element must be ((targets, contexts), labels), but it has no labels")
    if sample_weight is not None:
        raise InputError("Word2Vec takes no sample or class weights; use its negative_weight")
    labels = _as_labels(labels)
    targets, contexts = split_pairs(inputs, labels)
    if contexts.shape.rank == 2 and targets.shape.rank and contexts.shape[1] is not None:
        width = contexts.shape[1]
        if targets.shape.as_list() in ([width], [1, width]) and contexts.shape[0] != 0:
            _check_label_shape(labels, contexts.shape)
            return Block(tf.reshape(targets, [width]), contexts, labels)
    # Any other arrangement is a list of pairs: one row.
    parts = [targets, contexts, labels]
    if all(part.shape[1:].num_elements() == 1 for part in parts):
        parts = [tf.reshape(part, [-1]) for part in parts]  # Or (N,) and (N, 1) would make N x N.
    _check_label_shape(parts[2], known := check_shapes(parts[0], parts[1]))
    row = [1, known.num_elements() or -1]
    shape = tf.broadcast_dynamic_shape(tf.shape(parts[0]), tf.shape(parts[1]))
    targets, contexts, labels = (tf.reshape(tf.broadcast_to(p, shape), row) for p in parts)
    return Block(targets[0], contexts, labels)


def as_arrays(block: AnyBlock) -> list[NDArray]:
    """Returns views of an eager block's parts."""
    return [np.asarray(memoryview(part)) for part in block]


def _as_labels(given: Any) -> tf.Tensor:
    labels = tf.convert_to_tensor(given)
    if not (labels.dtype.is_integer or labels.dtype.is_floating or labels.dtype.is_bool):
        raise InputError(f"labels must be numbers from 0 to 1, got {labels.dtype.name}")
    return tf.cast(labels, tf.float32) if labels.dtype == tf.bfloat16 else labels  # NumPy has none.


def _check_label_shape(labels: tf.Tensor, pairs: tf.TensorShape) -> None:
    if labels.shape.is_fully_defined() and pairs.is_fully_defined():
        try:
            np.broadcast_to(np.broadcast_to(0, labels.shape), pairs)
        except ValueError:
            raise InputError(
                f"labels of shape {labels.shape} do not fit pairs of shape {pairs}"
            ) from None
