"""The callbacks with which `Word2Vec.fit` notices a run that diverges, or hardly trains."""

import math

import keras
import numpy as np

from .._data.dataset import PairDataset
from .._io.arrays import is_finite
from .._io.defaults import USUAL_ROWS
from .._io.errors import DivergedError, warn
from .schedule import Schedule
from .tables import Tables

_DIVERGED_LOSS = 2  # Guessing scores 0.69.
_STEPS_BETWEEN_LOOKS = 100
_LOW_RATE, _FEW_STEPS = 0.02, 4
_USEFUL_ROWS_PER_STEP = 10  # More gain little, while the other table stands still.


class DivergenceGuard(keras.callbacks.Callback):
    """Stops a run that has diverged, before any checkpoint or file holds its weights."""

    def __init__(self, tables: Tables, schedule: Schedule) -> None:
        super().__init__()
        self._tables, self._schedule, self._epoch = tables, schedule, 0

    def on_epoch_begin(self, epoch: int, logs: dict | None = None) -> None:
        self._epoch = epoch

    def on_train_batch_end(self, batch: int, logs: dict) -> None:
        if (batch + 1) % _STEPS_BETWEEN_LOOKS == 0:
            self._check_loss(logs)

    def on_epoch_end(self, epoch: int, logs: dict) -> None:
        self._check_loss(logs)
        # A step's loss is taken before its update.
        if not all(map(is_finite, self._tables.read()[:2])):
            raise self._error("vectors that are not finite")
        self._tables.sync()  # For traced functions in the callbacks that follow.

    def _check_loss(self, logs: dict) -> None:
        if not (loss := float(logs.get("loss", 0))) < _DIVERGED_LOSS:
            raise self._error(f"a loss of {loss:.3g}")

    def _error(self, symptom: str) -> DivergedError:
        return DivergedError(
            f"training diverged in epoch {self._epoch + 1}, to {symptom}; start again with a "
            f"--learning-rate (learning_rate) well below {self._schedule.start:.3g}"
        )


class UndertrainingWarning(keras.callbacks.Callback):
    """Warns after the first step if the run is too short to train, or its rate too low.

    How far a vector can move goes with the rate times the run's length: its positive rows for
    staged text, and otherwise its pairs for each word. docs/method.md has the limits.
    """

    def __init__(self, schedule: Schedule, text: PairDataset | None) -> None:
        super().__init__()
        self._schedule, self._text, self._has_looked = schedule, text, False

    def on_train_batch_end(self, batch: int, logs: dict) -> None:
        if not self._has_looked:
            self._has_looked = True
            is_fresh = abs(float(logs.get("loss", 0)) - math.log(2)) < 0.01
            if advice := self._advice(is_fresh):
                warn(f"the vectors are hardly trained by this run; {' and '.join(advice)}")

    def _advice(self, is_fresh: bool) -> list[str]:
        words, rate = self.model.vocab_size, self._schedule.start
        steps = self.params["steps"] * self.params["epochs"]
        if (text := self._text) is None:
            length = steps * self._schedule.pairs / words
        else:
            steps = max(steps, len(text))  # To stop short of one pass is the user's choice.
            length = steps * min(text.positive_rows / len(text), _USEFUL_ROWS_PER_STEP)
        # Trained vectors may be meant to move only a little.
        if rate * length >= (np.clip(math.sqrt(words) / 16, 0.6, 4) if is_fresh else 0.01):
            return []
        advice = []
        if (given := self._schedule.given) is not None and given < _LOW_RATE:
            advice.append(f"raise --learning-rate (learning_rate) from {given:.3g}")
        if text is not None and text.positive_rows * steps / len(text) < USUAL_ROWS / 2:
            advice.append(f"stage with more --rows (rows) than {text.positive_rows}")
        elif text is not None and steps < _FEW_STEPS:
            advice.append("lower --rows-per-step (rows_per_step)")
        return advice
