"""Stops a run that has diverged, before any checkpoint or file holds its weights."""

from collections.abc import Callable

import keras

from .._util.arrays import is_finite
from .._util.errors import DivergedError
from .tables import Tables

_DIVERGED_LOSS = 2  # Guessing scores 0.69.
_STEPS_BETWEEN_LOOKS = 100  # Reading the loss makes a GPU wait.


class DivergenceGuard(keras.callbacks.Callback):
    def __init__(self, tables: Tables, start_rate: Callable[[], float]) -> None:
        super().__init__()
        self._tables, self._start_rate, self._epoch = tables, start_rate, 0

    def on_epoch_begin(self, epoch: int, logs: dict | None = None) -> None:
        self._epoch = epoch

    def on_train_batch_end(self, batch: int, logs: dict) -> None:
        if (batch + 1) % _STEPS_BETWEEN_LOOKS == 0:
            self._check_loss(logs)

    def on_epoch_end(self, epoch: int, logs: dict) -> None:
        self._check_loss(logs)
        self._tables.sync()  # For traced functions in the callbacks that follow.
        # A step's loss is taken before its update.
        if not all(map(is_finite, self._tables.read()[:2])):
            raise self._error("vectors that are not finite")

    def _check_loss(self, logs: dict) -> None:
        if not (loss := float(logs.get("loss", 0))) < _DIVERGED_LOSS:
            raise self._error(f"a loss of {loss:.3g}")

    def _error(self, symptom: str) -> DivergedError:
        return DivergedError(
            f"training diverged in epoch {self._epoch + 1}, to {symptom}; start again with a "
            f"--learning-rate (learning_rate) well below {self._start_rate():.3g}"
        )
