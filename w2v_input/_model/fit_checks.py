"""Checks the arguments of `Word2Vec.fit`."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np

from .._data.dataset import PairDataset
from .._io.errors import InputError, check_integer
from .checkpoint import Checkpoint

_RATE_CALLBACKS = (keras.callbacks.LearningRateScheduler, keras.callbacks.ReduceLROnPlateau)
_RIVAL_CALLBACKS = (Checkpoint, keras.callbacks.BackupAndRestore)
_KERAS_BATCH_SIZE = 32


@contextmanager
def float32_metrics() -> Iterator[None]:
    """Keras makes its loss metric in `floatx`, and a float16 sum overflows in the first step."""
    chosen = keras.config.floatx()
    keras.config.set_floatx("float32")
    try:
        yield
    finally:
        keras.config.set_floatx(chosen)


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


def check_steps(labels: Any, batch_size: int | None, epochs: int, options: dict[str, Any]) -> None:
    """Refuses counts that make no sense, and arrays that would end in the middle of an epoch."""
    steps, first = (
        check_integer(name, options.get(name) or 0, minimum=0)
        for name in ("steps_per_epoch", "initial_epoch")
    )
    if steps and np.ndim(labels):
        held_out = 0 if options.get("validation_data") else options.get("validation_split") or 0
        batches = math.ceil(int(len(labels) * (1 - held_out)) / (batch_size or _KERAS_BATCH_SIZE))
        if batches % steps and batches < steps * (epochs - first):
            raise InputError(
                f"the arrays make {batches:,} batches, which end in the middle of an epoch of "
                f"steps_per_epoch={steps}; leave that out, or give a tf.data.Dataset"
            )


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
