"""Hands Keras the elements of a `fit` one by one, and counts them for the learning rate."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Any

import keras

from .._io.errors import InputError
from .schedule import Schedule


class Feeder(keras.callbacks.Callback):
    """Gives each epoch exactly its steps, and refuses one that lacks some.

    By itself, Keras rounds an epoch up to a multiple of `steps_per_execution`, and cuts it short
    when the data ends.
    """

    def __init__(self, schedule: Schedule) -> None:
        super().__init__()
        self._schedule = schedule
        self._epoch = self._next_step = 0
        self.blocks: Iterator | None = None  # If given, they take the place of Keras's data.

    def on_train_begin(self, logs: dict | None = None) -> None:
        if self.params["steps"] is None:
            raise InputError(
                "the learning rate cannot decay over a dataset of unknown length; give fit "
                "steps_per_epoch, or apply tf.data.experimental.assert_cardinality"
            )
        if self.params["steps"] == 0:
            raise InputError("fit got no pairs to train on")
        self.model.train_function = partial(self._execute, self.model.train_function)
        self._schedule.begin(self.params["steps"] * self.params["epochs"])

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
        steps = self.params["steps"]
        while self._next_step < steps:
            if (element := next(elements, None)) is None:
                raise self._out_of_data()
            self._schedule.move_to(self._epoch * steps + self._next_step)
            self._next_step += 1
            yield element

    def _out_of_data(self) -> InputError:
        return InputError(
            f"the data ran out in epoch {self._epoch + 1}, after {self._next_step:,} of its "
            f"{self.params['steps']:,} steps; lower steps_per_epoch, or give a tf.data.Dataset "
            "that can be read again"
        )
