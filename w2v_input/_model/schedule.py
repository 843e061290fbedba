"""The learning rate over one call of `fit`."""

import keras
import tensorflow as tf

from .._util.defaults import TEXT_LEARNING_RATE
from .._util.errors import InputError

_FINAL_SHARE = 0.01
# With no rate given, a run of n pairs for each word starts at 5.5 / sqrt(n).
_RATE_AT_ONE_PAIR, _MAX_RATE = 5.5, 0.2


class Schedule(keras.callbacks.Callback):
    """Lowers the rate linearly to 1% at the last step. It follows from the epoch and the step."""

    def __init__(self, start: float | None, vocab_size: int) -> None:
        super().__init__()
        self._given, self._vocab_size = start, vocab_size
        self._epoch = 0
        self.is_resumed = False  # If so, a checkpoint has restored the starting rate.
        self._start = tf.Variable(start or TEXT_LEARNING_RATE, trainable=False)
        self._share = tf.Variable(1.0, trainable=False)
        self._steps_to_fit_rate = tf.Variable(0.0, trainable=False)

    def rate(self, pairs: tf.Tensor) -> tf.Tensor:
        """Returns a step's rate. With no rate given, the first step's `pairs` decide the start."""
        steps = tf.identity(self._steps_to_fit_rate)
        pairs_per_word = steps * tf.cast(pairs, tf.float32) / self._vocab_size
        fitted = tf.minimum(_MAX_RATE, _RATE_AT_ONE_PAIR * tf.math.rsqrt(pairs_per_word))
        self._start.assign(tf.where(steps > 0, fitted, self._start))
        self._steps_to_fit_rate.assign(0.0)
        return self._start * self._share

    def on_train_begin(self, logs: dict | None = None) -> None:
        if self.params["steps"] is None:
            raise InputError(
                "the learning rate cannot decay over a dataset of unknown length; give fit "
                "steps_per_epoch, or apply tf.data.experimental.assert_cardinality"
            )
        if self._given is None and not self.is_resumed:
            self._steps_to_fit_rate.assign(self.params["steps"] * self.params["epochs"])

    def on_epoch_begin(self, epoch: int, logs: dict | None = None) -> None:
        self._epoch = epoch

    def on_train_batch_begin(self, batch: int, logs: dict | None = None) -> None:
        steps, epochs = self.params["steps"], self.params["epochs"]
        done = (self._epoch * steps + batch) / max(1, epochs * steps - 1)
        self._share.assign(1 - (1 - _FINAL_SHARE) * done, read_value=False)

    @property
    def state(self) -> list[tf.Variable]:
        """The variables that a checkpoint must hold. The rest follows from the step's number."""
        return [self._start]

    def start_rate(self) -> float:
        return float(self._start)

    def rewind(self) -> None:
        self._share.assign(1.0)
        self.is_resumed = False
