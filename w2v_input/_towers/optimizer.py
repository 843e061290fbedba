"""How the towers' weights move: the default optimizer, its falling rate, and a fused update."""

import math
from functools import partial
from typing import Any

import keras
import tensorflow as tf
from keras import ops

from .._io.errors import InputError
from .._trainer.batches import UNKNOWN_LENGTH
from .._vectors.model_file import PACKAGE

# A word's gradient is a tiny share of the mean loss's, and Keras's epsilon would drown it.
_ADAM = {"learning_rate": 0.1, "beta_1": 0.8, "beta_2": 0.9, "epsilon": 1e-12}
_TABLE_DECAY, _MATRIX_DECAY = 0.3, 0.1
_OTHERS_SHARE = 0.1  # Of a table's rate. Any other weight moves all vectors at once.
_USUAL_STEPS, _FINAL_SHARE = 136, 0.01


@keras.saving.register_keras_serializable(PACKAGE)
class TowerOptimizer(keras.optimizers.Adam):
    """Trains in a few large steps: Adam with a high rate, a short memory and weight decay.

    That suits a *table*, whose rows are looked up. Under it, one direction would swamp a `Dense`
    layer's matrix. So those take Muon's update, which moves as far in every direction (Jordan et
    al. 2024).
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**_ADAM | kwargs)
        self._looked_up: set[int] = set()
        # Not the learning rate itself, which stays the user's and their callbacks' to change.
        self.decayed = self.add_variable((), "ones", "float32", name="decayed")

    def note_table(self, variable: keras.Variable) -> None:
        self._looked_up.add(self._get_variable_index(variable))

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        rate, index = learning_rate * self.decayed, self._get_variable_index(variable)
        # With a regularizer, an `Embedding`'s gradient does not show that it is looked up.
        if index in self._looked_up or variable.name.partition(":")[0].endswith("embeddings"):
            self.assign_sub(variable, rate * _TABLE_DECAY * variable)
            super().update_step(gradient, variable, rate)
        elif len(variable.shape) < 2:
            super().update_step(gradient, variable, rate * _OTHERS_SHARE)
        else:
            momentum = self._momentums[index]
            self.assign(momentum, self.beta_1 * momentum + gradient)
            direction = _orthogonalized(self.beta_1 * momentum + gradient)
            self.assign_sub(variable, rate * (_OTHERS_SHARE * direction + _MATRIX_DECAY * variable))


def default_within(optimizer: keras.optimizers.Optimizer) -> TowerOptimizer | None:
    inner = getattr(optimizer, "inner_optimizer", optimizer)  # Mixed precision wraps it.
    return inner if isinstance(inner, TowerOptimizer) else None


def _orthogonalized(kernel: Any) -> Any:
    """Makes the singular values about equal, by Newton-Schulz rounds, and the entries about 1."""
    matrix = ops.reshape(kernel, (-1, kernel.shape[-1]))
    matrix = ops.divide_no_nan(matrix, ops.norm(matrix))
    is_wide = matrix.shape[0] < matrix.shape[1]
    tall = ops.transpose(matrix) if is_wide else matrix
    for _ in range(5):
        gram = ops.transpose(tall) @ tall
        tall = 3.4445 * tall + tall @ (2.0315 * gram @ gram - 4.775 * gram)
    matrix = ops.transpose(tall) if is_wide else tall
    return math.sqrt(tall.shape[0]) * ops.reshape(matrix, kernel.shape)


class Decay(keras.callbacks.Callback):
    """Lowers a `TowerOptimizer`'s rate linearly over a `fit`. A longer one starts lower."""

    def __init__(self, optimizer: TowerOptimizer) -> None:
        super().__init__()
        self._decayed = optimizer.decayed

    def on_epoch_begin(self, epoch: int, logs: dict | None = None) -> None:
        if not self.params["steps"]:
            raise InputError(UNKNOWN_LENGTH)
        self._first_step = epoch * self.params["steps"]

    def on_train_batch_begin(self, batch: int, logs: dict | None = None) -> None:
        steps = self.params["steps"] * self.params["epochs"]
        start = min(1, _USUAL_STEPS / steps) ** 0.75
        done = (self._first_step + batch) / max(1, steps - 1)
        self._decayed.assign(start * (1 - (1 - _FINAL_SHARE) * done))

    def on_train_end(self, logs: dict | None = None) -> None:
        self._decayed.assign(1)


def apply_gradients(
    optimizer: keras.optimizers.Optimizer, gradients: list, variables: list, with_xla: bool
) -> None:
    """Without XLA, an update is a dozen passes over each table, and outlasts the loss."""
    if not optimizer.built:
        with tf.init_scope():
            optimizer.build(variables)

    if own := default_within(optimizer):
        for gradient, variable in zip(gradients, variables, strict=True):
            if isinstance(gradient, tf.IndexedSlices):
                own.note_table(variable)

    def apply(gradients: list) -> None:
        optimizer.apply(gradients, variables)

    update = tf.function(apply, autograph=False, jit_compile=True) if with_xla else apply
    update([_dense(each) if isinstance(each, tf.IndexedSlices) else each for each in gradients])


def _dense(gradient: tf.IndexedSlices) -> tf.Tensor:
    """An `Embedding` that was called on all ids in order has its gradient's rows in place."""
    ids, rows = tf.cast(gradient.indices, tf.int32), tf.cast(gradient.dense_shape[0], tf.int32)
    is_in_place = (tf.size(ids) == rows) & tf.reduce_all(ids == tf.range(tf.size(ids)))
    summed = partial(tf.math.unsorted_segment_sum, gradient.values, ids, rows)
    return tf.cond(is_in_place, lambda: gradient.values, summed)
