"""What `Word2Vec.fit` adds to Keras's: its checks, and the callbacks that it brings."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from .._cluster.cluster import Cluster
from .._cluster.shares import WorkerGroup, divide_words
from .._pipeline.dataset import PairDataset
from .._util.arrays import is_finite
from .._util.defaults import TEXT_LEARNING_RATE, USUAL_ROWS
from .._util.errors import DivergedError, InputError
from .._util.version import __version__
from .checkpoint import Checkpoint
from .tables import Tables

_RATE_CALLBACKS = (keras.callbacks.LearningRateScheduler, keras.callbacks.ReduceLROnPlateau)
_RIVAL_CALLBACKS = (Checkpoint, keras.callbacks.BackupAndRestore)
_FINAL_SHARE = 0.01
_EXPANDED_TEXT_RATE = 0.06  # With a quarter of the negatives, each step is noisier.
# With no rate given, a run of n pairs for each word starts at 5.5 / sqrt(n).
_RATE_AT_ONE_PAIR, _MAX_RATE = 5.5, 0.2
_DIVERGED_LOSS = 2  # Guessing scores 0.69.
_STEPS_BETWEEN_LOOKS = 100  # Reading the loss makes a GPU wait.


def split_callbacks(callbacks: Any) -> tuple[list[keras.callbacks.Callback], Checkpoint | None]:
    given = keras.tree.flatten(getattr(callbacks, "callbacks", callbacks) or [])
    for callback in given:
        if isinstance(callback, _RATE_CALLBACKS):
            raise InputError(
                f"{type(callback).__name__} needs an optimizer, and Word2Vec has none: "
                "fit lowers the rate by itself, from compile(learning_rate=...)"
            )
    checkpoint = next((each for each in given if isinstance(each, Checkpoint)), None)
    others = [each for each in given if each is not checkpoint]
    if checkpoint is not None and any(isinstance(each, _RIVAL_CALLBACKS) for each in others):
        raise InputError("a Checkpoint cannot share a fit with another, or with BackupAndRestore")
    return others, checkpoint


def check_resumable(data: object, steps_per_execution: int, options: dict[str, Any]) -> None:
    if not isinstance(data, PairDataset):
        raise InputError(
            "Checkpoint must find its place in the data again, so give fit a dataset just as "
            "from_shards, from_matrices or build_pos_neg_dataset returned it"
        )
    for name in ("steps_per_epoch", "initial_epoch"):
        if options.get(name):
            raise InputError(
                f"Checkpoint keeps track of the steps, so leave out {name}={options[name]}"
            )
    if steps_per_execution != 1:
        raise InputError(f"Checkpoint needs steps_per_execution=1, got {steps_per_execution}")


def own_share(
    data: object, cluster: Cluster, settings: dict[str, Any]
) -> tuple[tf.data.Dataset, WorkerGroup]:
    """Returns this worker's columns of the data, after checking that all run the same job."""
    with cluster.together():
        if not isinstance(data, PairDataset) or data.serving.as_pairs:
            raise InputError(
                "workers divide the data by columns, so give fit a dataset just as from_shards "
                "or from_matrices returned it, without as_pairs"
            )
        shares = divide_words(data.targets, cluster.place.size)
        own = data.share(shares.columns_of(cluster.place.rank))
    cluster.check_agreement({"w2v_input's version": __version__} | data.settings() | settings)
    return own, WorkerGroup(cluster.place, shares)


class StopTogether(keras.callbacks.Callback):
    """A callback that stops one worker stops all, or the others would wait for it for ever."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__()
        self._cluster = cluster

    def on_train_batch_end(self, batch: int, logs: dict | None = None) -> None:
        self.model.stop_training = self._cluster.any(bool(self.model.stop_training))

    on_epoch_end = on_train_batch_end


class Schedule(keras.callbacks.Callback):
    """Lowers the rate linearly to 1% at the last step. It follows from the epoch and the step."""

    def __init__(self, start: float | None, is_text: bool, vocab_size: int) -> None:
        super().__init__()
        self._given, self._is_text, self._vocab_size = start, is_text, vocab_size
        self._epoch = 0
        self.shared_rows = 0.0  # The positive rows of a step, if its negatives are shared.
        self.is_resumed = False  # If so, a checkpoint has restored the starting rate.
        self._start = tf.Variable(start or _EXPANDED_TEXT_RATE, trainable=False)
        self.state = [self._start]  # For a checkpoint. The rest follows from the step's number.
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
        if self._given is not None or self.is_resumed:
            return
        steps = self.params["steps"] * self.params["epochs"]
        if self.shared_rows:
            length = max(1, steps * self.shared_rows / USUAL_ROWS)
            self._start.assign(TEXT_LEARNING_RATE / length**0.75)
        elif self._is_text:
            self._start.assign(_EXPANDED_TEXT_RATE)
        else:
            self._steps_to_fit_rate.assign(steps)

    def on_epoch_begin(self, epoch: int, logs: dict | None = None) -> None:
        self._epoch = epoch

    def on_train_batch_begin(self, batch: int, logs: dict | None = None) -> None:
        steps, epochs = self.params["steps"], self.params["epochs"]
        done = (self._epoch * steps + batch) / max(1, epochs * steps - 1)
        self._share.assign(1 - (1 - _FINAL_SHARE) * done, read_value=False)

    def start_rate(self) -> float:
        return float(self._start)

    def rewind(self) -> None:
        self._share.assign(1.0)
        self.is_resumed, self.shared_rows = False, 0.0


class DivergenceGuard(keras.callbacks.Callback):
    """Stops a run that has diverged, before any checkpoint or file holds its weights."""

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
