"""The learning rate of each step of a `fit`."""

from typing import Any

import numpy as np
import tensorflow as tf

from .._io.defaults import own_pairs_learning_rate, text_learning_rate

_FINAL_SHARE = 0.01
_EXPANDED_TEXT_RATE = 0.06  # With a quarter of the negatives, each step is noisier.


class Schedule:
    """Chooses the starting rate, and lowers it linearly to 1% at the last step."""

    def __init__(self, start: float | None, is_text: bool, vocab_size: int) -> None:
        self.given, self._is_text, self._vocab_size = start, is_text, vocab_size
        self.pairs = 0  # In the latest step.
        self.shared_rows = 0.0  # The positive rows of a step, if its negatives are shared.
        self.is_resumed = False  # If so, a checkpoint has restored the starting rate.
        self.start = start or _EXPANDED_TEXT_RATE  # The rest follows from the step's number.
        self._share, self._steps, self._steps_to_fit_rate = 1.0, 0, 0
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

    def begin(self, steps: int) -> None:
        """Begins a `fit` that has this many steps in all."""
        self._steps = steps
        if self.given is not None or self.is_resumed:
            return
        if self.shared_rows:
            self.start = text_learning_rate(steps * self.shared_rows)
        elif self._is_text:
            self.start = _EXPANDED_TEXT_RATE
        else:
            self._steps_to_fit_rate = steps

    def move_to(self, step: int) -> None:
        self._share = 1 - (1 - _FINAL_SHARE) * (step / max(1, self._steps - 1))
        if self._traced_rate is not None:
            self._traced_rate.assign(self.rate(self.pairs))

    def rewind(self) -> None:
        self.is_resumed, self.shared_rows = False, 0.0
        self.move_to(0)
