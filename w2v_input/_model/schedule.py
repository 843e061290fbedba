"""The learning rate of each step of a `fit`, and the count of steps that it rests on."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import keras
import tensorflow as tf

from .._util.defaults import MAX_RATE, RATE_AT_ONE_PAIR, text_learning_rate
from .._util.errors import InputError

_FINAL_SHARE = 0.01
_EXPANDED_TEXT_RATE = 0.06  # With a quarter of the negatives, each step is noisier.


class Schedule(keras.callbacks.Callback):
    """Lowers the rate linearly to 1% at the last step. It follows from the epoch and the step.

    Keras rounds an epoch up to a multiple of `steps_per_execution`, and cuts it short when the data
    ends. So this hands it the elements one by one, and refuses an epoch that lacks some.
    """

    def __init__(self, start: float | None, is_text: bool, vocab_size: int) -> None:
        super().__init__()
        self.given, self._is_text, self._vocab_size = start, is_text, vocab_size
        self._epoch = self._next_step = 0
        self.pairs: Any = 0  # In the latest step.
        self.shared_rows = 0.0  # The positive rows of a step, if its negatives are shared.
        self.is_resumed = False  # If so, a checkpoint has restored the starting rate.
        self._start = tf.Variable(start or _EXPANDED_TEXT_RATE, trainable=False)
        self.state = [self._start]  # For a checkpoint. The rest follows from the step's number.
        self._share = tf.Variable(1.0, trainable=False)
        self._steps_to_fit_rate = tf.Variable(0.0, trainable=False)
        # A graph call in place of a dozen eager ops, which would rival a small step's work.
        self._traced_rate = tf.function(self._rate, autograph=False)

    def rate(self, contexts: tf.Tensor, all_columns: int | None) -> tf.Tensor:
        """Returns a step's rate. In a cluster, `all_columns` counts those of all workers."""
        self.pairs = tf.constant(len(contexts) * all_columns) if all_columns else tf.size(contexts)
        return self._traced_rate(self.pairs)

    def _rate(self, pairs: tf.Tensor) -> tf.Tensor:
        """With no rate given, the first step's `pairs` decide the start."""
        steps = tf.identity(self._steps_to_fit_rate)
        pairs_per_word = steps * tf.cast(pairs, tf.float32) / self._vocab_size
        fitted = tf.minimum(MAX_RATE, RATE_AT_ONE_PAIR * tf.math.rsqrt(pairs_per_word))
        self._start.assign(tf.where(steps > 0, fitted, self._start))
        self._steps_to_fit_rate.assign(0.0)
        return self._start * self._share

    def on_train_begin(self, logs: dict | None = None) -> None:
        if self.params["steps"] is None:
            raise InputError(
                "the learning rate cannot decay over a dataset of unknown length; give fit "
                "steps_per_epoch, or apply tf.data.experimental.assert_cardinality"
            )
        if self.params["steps"] == 0:
            raise InputError("fit got no pairs to train on")
        self.model.train_function = partial(self._execute, self.model.train_function)
        if self.given is not None or self.is_resumed:
            return
        steps = self.params["steps"] * self.params["epochs"]
        if self.shared_rows:
            self._start.assign(text_learning_rate(steps * self.shared_rows))
        elif self._is_text:
            self._start.assign(_EXPANDED_TEXT_RATE)
        else:
            self._steps_to_fit_rate.assign(steps)

    def on_epoch_begin(self, epoch: int, logs: dict | None = None) -> None:
        self._epoch, self._next_step = epoch, 0

    def on_train_batch_begin(self, batch: int, logs: dict | None = None) -> None:
        self._next_step = batch  # A `Checkpoint` skips those that are done.

    def on_epoch_end(self, epoch: int, logs: dict | None = None) -> None:
        if self._next_step < self.params["steps"] and not self.model.stop_training:
            raise self._out_of_data()

    def _execute(self, train: Callable[[Iterator], Any], elements: Iterator) -> Any:
        return train(self._rest_of_epoch(elements))

    def _rest_of_epoch(self, elements: Iterator) -> Iterator:
        """Yields each step's element, once its rate is set."""
        steps, epochs = self.params["steps"], self.params["epochs"]
        while self._next_step < steps:
            if (element := next(elements, None)) is None:
                raise self._out_of_data()
            done = (self._epoch * steps + self._next_step) / max(1, epochs * steps - 1)
            self._share.assign(1 - (1 - _FINAL_SHARE) * done, read_value=False)
            self._next_step += 1
            yield element

    def _out_of_data(self) -> InputError:
        return InputError(
            f"the data ran out in epoch {self._epoch + 1}, after {self._next_step:,} of its "
            f"{self.params['steps']:,} steps; lower steps_per_epoch, or give a tf.data.Dataset "
            "that can be read again"
        )

    def start_rate(self) -> float:
        return float(self._start)

    def rewind(self) -> None:
        self._share.assign(1.0)
        self.is_resumed, self.shared_rows = False, 0.0
