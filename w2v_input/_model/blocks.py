"""Converts any dataset's element into a block, the form that the steps work on."""

from typing import Any, NamedTuple

import keras
import tensorflow as tf

from .._matrices.panels import SharedBlock
from .._util.errors import InputError


class Block(NamedTuple):
    targets: tf.Tensor  # (C,)
    contexts: tf.Tensor  # (R, C)
    labels: tf.Tensor  # Broadcasts against the contexts.


AnyBlock = Block | SharedBlock


def split_pairs(inputs: Any) -> tuple[tf.Tensor, tf.Tensor]:
    if not isinstance(inputs, tuple | list) or len(inputs) != 2:
        raise InputError("the model's input must be a pair, (targets, contexts)")
    targets, contexts = map(tf.convert_to_tensor, inputs)
    for name, ids in (("targets", targets), ("contexts", contexts)):
        if not ids.dtype.is_integer:
            raise InputError(f"{name} must hold integer ids, got {ids.dtype.name}")
    return targets, contexts


def as_block(element: Any) -> Block:
    inputs, labels, sample_weight = keras.utils.unpack_x_y_sample_weight(element)
    if labels is None:
        raise InputError("an element must be ((targets, contexts), labels), but it has no labels")
    if sample_weight is not None:
        raise InputError("Word2Vec takes no sample or class weights; use its negative_weight")
    targets, contexts = split_pairs(inputs)
    labels = tf.convert_to_tensor(labels)
    if contexts.shape.rank == 2 and targets.shape.rank and contexts.shape[1] is not None:
        width = contexts.shape[1]
        if targets.shape.as_list() in ([width], [1, width]):
            return Block(tf.reshape(targets, [width]), contexts, labels)
    # Any other arrangement is a list of pairs: one row.
    parts = [targets, contexts, labels]
    if all(part.shape[1:].num_elements() == 1 for part in parts):
        parts = [tf.reshape(part, [-1]) for part in parts]  # Or (N,) and (N, 1) would make N x N.
    shape = tf.broadcast_dynamic_shape(tf.shape(parts[0]), tf.shape(parts[1]))
    targets, contexts, labels = (tf.reshape(tf.broadcast_to(p, shape), [1, -1]) for p in parts)
    return Block(targets[0], contexts, labels)
