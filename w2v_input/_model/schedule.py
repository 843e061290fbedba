"""The learning rate of each step of a `fit`, and the count of steps that it rests on."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from .._util.defaults import own_pairs_learning_rate, text_learning_rate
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
        self.pairs = 0  # In the latest step.
        self.shared_rows = 0.0  # The positive rows of a step, if its negatives are shared.
        self.blocks: Iterator | None = None  # If given, they take the place of Keras's data.
        self.is_resumed = False  # If so, a checkpoint has restored the starting rate.
        self.start = start or _EXPANDED_TEXT_RATE  # The rest follows from the step's number.
        self._share, self._steps_to_fit_rate = 1.0, 0
        self._traced_rate: tf.Variable | None = None

    def rate(self, pairs: int) -> Any:
        """Returns a step's rate. With none given, the first step's `pairs` decide the start."""
        if self._steps_to_fit_rate:
            pairs_per_word = self._steps_to_fit_rate * max(1, pairs) / self._vocab_size
            self.start, self._steps_to_fit_rate = own_pairs_learning_rate(pairs_per_word), 0
        self.pairs = pairs
        rate = float(np.float32(self.start) * np.float32(self._share))
        if tf.executing_eagerly():
            return rate
        if self._traced_rate is None:  # A user's own `tf.function` would keep a number for good.
            with tf.init_scope():
                self._traced_rate = tf.Variable(rate, trainable=False)
        return self._traced_rate.read_value()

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
            self.start = text_learning_rate(steps * self.shared_rows)
        elif self._is_text:
            self.start = _EXPANDED_TEXT_RATE
        else:
            self._steps_to_fit_rate = steps

    def on_epoch_begin(self, epoch: int, logs: dict | None = None) -> None:
        self._epoch, self._next_step = epoch, 0

    def on_train_batch_begin(self, batch: int, logs: dict | None = None) -> None:
        self._next_step = batch  # A `Checkpoint` skips those that are done.

    def on_epoch_end(self, epoch: int, logs: dict | None = None) -> None:
        if self._next_step < self.params["steps"] and not self.model.stop_training:
            raise self._out_of_data()

    def _execute(self, train: Callable[[Iterator], Any], elements: Iterator) -> Any:
        if self.blocks is None:
            return train(self._rest_of_epoch(elements))
        for block in islice(self._rest_of_epoch(self.blocks), self.model.steps_per_execution):
            loss = self.model._train_on(block)
        return {"loss": loss}

    def _rest_of_epoch(self, elements: Iterator) -> Iterator:
        """Yields each step's element, once its rate is set."""
        steps, epochs = self.params["steps"], self.params["epochs"]
        while self._next_step < steps:
            if (element := next(elements, None)) is None:
                raise self._out_of_data()
            done = (self._epoch * steps + self._next_step) / max(1, epochs * steps - 1)
            self._share = 1 - (1 - _FINAL_SHARE) * done
            self._next_step += 1
            self._update_traced_rate()
            yield element

    def _update_traced_rate(self) -> None:
        if self._traced_rate is not None:
            self._traced_rate.assign(self.rate(self.pairs))

    def _out_of_data(self) -> InputError:
        return InputError(
            f"the data ran out in epoch {self._epoch + 1}, after {self._next_step:,} of its "
            f"{self.params['steps']:,} steps; lower steps_per_epoch, or give a tf.data.Dataset "
            "that can be read again"
        )

    def rewind(self) -> None:
        self._share, self.is_resumed, self.shared_rows, self.blocks = 1.0, False, 0.0, None
        self._update_traced_rate()
