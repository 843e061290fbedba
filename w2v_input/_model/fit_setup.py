"""Prepares a model, its data and its callbacks for Keras's `fit`."""

from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import keras
import numpy as np
import tensorflow as tf

from .._data.dataset import PairDataset
from .._io.defaults import RECIPES
from .._io.errors import InputError
from .._io.progress import logger
from .._kernel.shared_step import Snapshot
from .._kernel.step import SingleWorker
from . import fit_checks, guards
from .checkpoint import Checkpoint
from .feeder import Feeder
from .fit_in_cluster import meeting_callbacks, take_own_share
from .small_steps import blocks_of, bundle_size
from .steps import KernelStep, has_gpu

if TYPE_CHECKING:
    from .word2vec import Word2Vec

_COUNTING_OPTIONS = "steps_per_epoch", "initial_epoch"
_IDLE_GPU = (
    "training on the CPU, since the step for GPUs has not been timed on one; "
    "--step tensorflow (step) takes the GPU, and --step numba silences this"
)


class FitSetup:
    """Prepares a model for one `fit`. Closing `stack` undoes that."""

    def __init__(
        self,
        model: "Word2Vec",
        data: Any,
        epochs: int,
        callbacks: Any,
        options: dict[str, Any],
        stack: ExitStack,
    ) -> None:
        self._model, self._cluster, self._stack = model, model._cluster, stack
        self.data, self.options = data, options
        self._snapshot: Snapshot | None = None
        given, checkpoint = fit_checks.split_callbacks(callbacks)
        text = data if isinstance(data, PairDataset) and model._symmetric else None
        guard = guards.DivergenceGuard(model._tables, model._schedule)
        warning = guards.UndertrainingWarning(model._schedule, text)
        self._feeder = Feeder(model._schedule)
        self.callbacks = [self._feeder, guard, warning, *given]
        if isinstance(data, tf.data.Dataset):
            options.setdefault("shuffle", False)  # Or Keras warns that it cannot shuffle a dataset.

        stack.callback(model._schedule.rewind)
        stack.callback(setattr, model, "train_function", None)  # The feeder wraps it.
        stack.callback(model._tables.sync)
        stack.callback(setattr, model, "_workers", SingleWorker())
        stack.callback(setattr, model._mean_loss, "steps_between_reads", 1)
        model._mean_loss.steps_between_reads = model._step.steps_between_reads
        settings = model._run_settings(epochs)
        if checkpoint is not None:
            fit_checks.check_resumable(data, model.steps_per_execution, options)
            settings |= data.settings()

        # A user's own `train_step` expects the dataset's elements as they are.
        has_own_step = model._overrides("train_step")
        shared_negatives = text is not None and text.can_share_negatives and not has_own_step
        if not shared_negatives and RECIPES[model._saved_words().kind].is_ordered:
            raise InputError(
                "a model of histories learns from both of their directions, so give fit a dataset "
                "just as from_shards(path, rows_per_step=6) returned it, and keep its train_step"
            )
        if not self._cluster.is_alone:
            job = settings | {name: options.get(name) for name in _COUNTING_OPTIONS}
            job |= {"Checkpoint": checkpoint is not None, "step": type(model._step).__name__}
            job["steps_per_execution"] = model.steps_per_execution
            self.data, model._workers = take_own_share(self._cluster, data, shared_negatives, job)
        elif shared_negatives:
            self.data = data.for_columns(slice(None), shared_negatives)
        if shared_negatives:
            self._share_negatives()
        announce = keras.callbacks.LambdaCallback(on_train_begin=lambda _: self._announce_step())
        self.callbacks.append(announce)

        if checkpoint is not None:
            self._resume(checkpoint, settings)
        else:
            self._repeat()
        if not has_own_step:
            self._bundle_small_elements(epochs)
        if not self._cluster.is_alone:
            self._start_from_chief()
            self.callbacks += meeting_callbacks(model, given, checkpoint)
        elif checkpoint is not None:
            self.callbacks.append(checkpoint)  # Last, to see whether another has stopped the run.

    def _share_negatives(self) -> None:
        model = self._model
        model._schedule.shared_rows = self.data.positive_rows / len(self.data)
        if isinstance(model._step, KernelStep):
            self._snapshot = self._stack.enter_context(model._tables.with_snapshot(model._workers))

    def _announce_step(self) -> None:
        model = self._model
        pairs = "shared negatives" if model._schedule.shared_rows else "the pairs as they are given"
        if (
            model._saved_options["step"] == "auto"
            and isinstance(model._step, KernelStep)
            and has_gpu()
        ):
            logger.warning(_IDLE_GPU)
        logger.info("training by %s, with %s", model._step, pairs)

    def _resume(self, checkpoint: Checkpoint, settings: dict[str, Any]) -> None:
        model, snapshot, steps = self._model, self._snapshot, len(self.data)
        copies = snapshot.tables if snapshot else []
        total = steps * settings["epochs"]
        done = self._stack.enter_context(
            checkpoint._attached(model, self._cluster, settings, model._schedule, copies, total)
        )
        if snapshot:
            snapshot.steps_done = done
        model._schedule.is_resumed = done > 0
        self.options |= {"steps_per_epoch": steps, "initial_epoch": done // steps}
        self.data = self.data.from_step(done)

    def _repeat(self) -> None:
        if isinstance(self.data, PairDataset) and not self.options.get("steps_per_epoch"):
            # Keras would make and drop an iterator after each epoch.
            self.options["steps_per_epoch"] = len(self.data)
        if isinstance(self.data, tf.data.Dataset) and self.options.get("steps_per_epoch"):
            self.data = self.data.repeat()

    def _bundle_small_elements(self, epochs: int) -> None:
        if not bundle_size(self.data) or self.options.get("class_weight"):
            return
        if (steps := self.options.get("steps_per_epoch") or int(self.data.cardinality())) > 0:
            epochs -= self.options.get("initial_epoch") or 0
            self._feeder.blocks = blocks_of(self.data, steps * epochs)
            self.options["steps_per_epoch"] = steps
            self.data = tf.data.Dataset.from_tensors(0).repeat()  # Keras only counts the steps.

    def _start_from_chief(self) -> None:
        copies = (table.view(np.int32) for table in self._snapshot.tables) if self._snapshot else ()
        self._cluster.copy_from_chief(*self._model._tables.as_arrays(), *copies)
