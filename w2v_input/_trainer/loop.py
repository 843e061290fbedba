"""The loop of `Word2Vec.fit`: epochs of steps, amid Keras's callbacks."""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from .._cluster.exchange import ClusterWorkers
from .._data.dataset import Origin, origin_of
from .._io.arrays import is_finite
from .._io.defaults import USUAL_ROWS, __version__
from .._io.errors import DivergedError, InputError, check_integer, warn
from .._io.process import map_ahead
from .._kernel.step import Arrays, Workers
from .batches import NO_WEIGHTS, ArrayBatches, Feed
from .checkpoint import Checkpoint
from .trainer import Trainer

_RATE_CALLBACKS = (keras.callbacks.LearningRateScheduler, keras.callbacks.ReduceLROnPlateau)
_RIVAL_CALLBACKS = (Checkpoint, keras.callbacks.BackupAndRestore)
_WAITING_FOR_INPUT = "IteratorGetNext"  # The profiler knows the wait by this name.
_STEPS_BETWEEN_READS = 16  # Reading a GPU's loss waits for all of its work.
_DIVERGED_LOSS = 2  # Guessing scores 0.69.
_STEPS_BETWEEN_CHECKS = 100
_LOW_RATE, _FEW_STEPS = 0.02, 4
_USEFUL_ROWS_PER_STEP = 10  # More gain little, while the other table stands still.


@dataclass
class FitArguments:
    """The arguments of Keras's `fit`, with their meaning there. Refuses what would be ignored."""

    x: Any = None
    y: Any = None
    batch_size: int | None = None
    epochs: int = 1
    verbose: int | str = "auto"
    callbacks: Any = None
    validation_split: float = 0.0
    validation_data: Any = None
    shuffle: bool = True
    class_weight: Any = None
    sample_weight: Any = None
    initial_epoch: int = 0
    steps_per_epoch: int | None = None
    validation_steps: int | None = None
    validation_batch_size: int | None = None
    validation_freq: int | list[int] = 1

    def __post_init__(self) -> None:
        check_integer("epochs", self.epochs, minimum=0)
        if not isinstance(self.validation_freq, list):
            check_integer("validation_freq", self.validation_freq)
        for name in ("batch_size", "initial_epoch", "steps_per_epoch"):
            check_integer(name, getattr(self, name) or 0, minimum=0)
        if self.class_weight is not None or self.sample_weight is not None:
            raise InputError(NO_WEIGHTS)
        is_dataset = not isinstance(self.x, str | os.PathLike | list | tuple | np.ndarray | None)
        if is_dataset != (self.y is None):
            raise InputError(
                "fit takes a dataset of ((targets, contexts), labels), or those as arrays in x and "
                "y; for a corpus, use w2v_input.train()"
            )
        for name in ("batch_size", "validation_split"):
            if self.y is None and getattr(self, name):
                raise InputError(f"{name} applies to arrays only, so fit would ignore it")
        if self.validation_steps and self.validation_data is None and not self.validation_split:
            raise InputError("validation_steps needs validation_data, so fit would ignore it")
        is_generator = isinstance(self.validation_data, Iterator)
        if is_generator and self.epochs > 1 and not self.validation_steps:
            raise InputError("a generator is read only once, so give validation_steps or a dataset")


class Loop:
    """One `fit`. `train_step` is a subclass's own, if it has one."""

    def __init__(
        self,
        model: keras.Model,
        trainer: Trainer,
        arguments: FitArguments,
        train_step: Callable[[Any], dict[str, Any]] | None,
    ) -> None:
        self._model, self._trainer, self._arguments = model, trainer, arguments
        self._train_step = train_step
        self._given, self._checkpoint = split_callbacks(arguments.callbacks)
        if trainer.weights.folder and any(getattr(x, "histogram_freq", 0) for x in self._given):
            raise InputError("histograms would load the tables on disk; leave out histogram_freq")
        self._meets_before_steps = False

    def run(self, settings: dict[str, Any], rng: np.random.Generator) -> keras.callbacks.History:
        """Trains. `settings` are the model's, on which a checkpoint and all workers must agree."""
        model, trainer, arguments = self._model, self._trainer, self._arguments
        data, origin, workers = arguments.x, origin_of(arguments.x), Workers()
        shuffler = rng if arguments.shuffle else None
        if arguments.y is not None:
            data = ArrayBatches(arguments.x, arguments.y, arguments.batch_size, shuffler)
            if arguments.validation_split and arguments.validation_data is None:
                arguments.validation_data = data.split_off(arguments.validation_split)
        if not trainer.cluster.is_alone:
            data, workers = self._join_workers(origin, settings)
        feed = Feed(data, arguments.steps_per_epoch, shuffler)
        # A corpus's next block is checked during the step, so that no core waits for that. But a
        # generator may reuse its arrays, and other pairs' steps are too short to repay a thread.
        is_dataset = isinstance(data, tf.data.Dataset)
        self._reads_ahead = is_dataset and trainer.symmetric and not self._train_step

        with ExitStack() as stack:
            stack.enter_context(trainer.fitting(feed.steps, arguments.epochs, workers))
            trainer.schedule.step = arguments.initial_epoch * feed.steps
            if self._checkpoint:
                source = self._resumable_origin(data)
                settings = settings | source.settings()
                stack.enter_context(self._checkpoint._resuming(trainer, settings))
                feed = Feed(source.from_step(trainer.steps_done), feed.steps)
            if not workers.is_alone:
                trainer.start_from_chief()
            guard = _Guard(trainer, origin if trainer.symmetric else None)
            self._callbacks = keras.callbacks.CallbackList(
                [guard, *self._given, *filter(None, [self._checkpoint])],
                add_history=True,
                add_progbar=arguments.verbose != 0,
                model=model,
                verbose=arguments.verbose,
                epochs=arguments.epochs,
                steps=feed.steps,
            )
            # The checkpoint may raise a Ctrl-C that it held back, so it goes after Keras's own.
            self._callbacks.callbacks.sort(key=lambda each: each is self._checkpoint)
            model.stop_training, logs = False, None
            self._callbacks.on_train_begin()
            # BackupAndRestore has no documented way to say where a run goes on.
            if restored_epoch := getattr(model, "_initial_epoch", None):
                trainer.schedule.step, model._initial_epoch = restored_epoch * feed.steps, None
            while trainer.schedule.step < trainer.schedule.steps:
                logs = self._run_epoch(feed)
                if model.stop_training:
                    break
            self._callbacks.on_train_end(logs)
            may_restore = any(getattr(x, "restore_best_weights", False) for x in self._given)
            if self._checkpoint and may_restore and trainer.steps_done == trainer.schedule.steps:
                self._checkpoint._save(again=True)  # The same `fit` must give these weights.
        return model.history

    def _run_epoch(self, feed: Feed) -> dict[str, Any]:
        model, trainer = self._model, self._trainer
        epoch, first_step = divmod(trainer.schedule.step, feed.steps)
        if first_step == 0:  # A run that resumes in mid-epoch has its loss so far.
            model.reset_metrics()
        self._callbacks.on_epoch_begin(epoch)
        steps = range(first_step, feed.steps)
        logs = self._run_steps(feed.epoch(len(steps)), epoch, steps)
        # Rows are left waiting after a stop. With a checkpoint, the run that resumes trains them.
        if not self._checkpoint:
            trainer.train_waiting_rows(trainer.schedule.step)
        logs = dict(logs) if self._train_step else {"loss": trainer.loss.result()}
        trainer.weights.workers.refresh_stale_rows()
        logs |= self._validate(epoch)
        trainer.weights.return_to_variables()  # For traced functions in the callbacks.
        self._callbacks.on_epoch_end(epoch, logs)
        self._stop_together()
        return logs

    def _run_steps(self, elements: Iterator, epoch: int, steps: range) -> dict[str, Any]:
        """Returns the last step's logs. `steps_per_execution` only spaces out the callbacks."""
        model, trainer, logs = self._model, self._trainer, {}
        spacing = model.steps_per_execution
        if self._reads_ahead:
            elements = map_ahead(trainer.read, elements, ahead=1, threads=1)
        for step in steps:
            if step % spacing == 0:
                self._callbacks.on_train_batch_begin(step)
                if self._meets_before_steps:
                    self._stop_together()
            with tf.profiler.experimental.Trace(_WAITING_FOR_INPUT):
                element = next(elements, None)
            if element is None:
                raise InputError(
                    f"the data ran out in epoch {epoch + 1}, after {step:,} of its {steps.stop:,} "
                    "steps; lower steps_per_epoch, or give a tf.data.Dataset that can be read again"
                )
            # The profiler counts this event as computing. Without it, it would blame the input.
            with tf.profiler.experimental.Trace("Word2Vec step"):
                if self._train_step:
                    logs = self._train_step(tf.nest.map_structure(tf.convert_to_tensor, element))
                else:
                    trainer.train(element if self._reads_ahead else trainer.read(element))
                    if step % _STEPS_BETWEEN_READS == 0 or not (logs and trainer.tensorflow_step):
                        logs = {"loss": trainer.loss.result()}
            trainer.schedule.step += 1
            if (step + 1) % spacing == 0 or step + 1 == steps.stop:
                self._callbacks.on_train_batch_end(step, logs)
                if self._stop_together():
                    return logs
        next(elements, None)  # Only a pass that has ended fills a cache.
        return logs

    def _validate(self, epoch: int) -> dict[str, Any]:
        arguments, loss = self._arguments, self._trainer.loss
        epochs = arguments.validation_freq
        is_due = epoch + 1 in epochs if isinstance(epochs, list) else (epoch + 1) % epochs == 0
        if arguments.validation_data is None or not is_due:
            return {}
        x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(arguments.validation_data)
        training_totals = loss.totals()
        logs = self._model.evaluate(
            x,
            y,
            sample_weight=sample_weight,
            batch_size=arguments.validation_batch_size or arguments.batch_size,
            steps=arguments.validation_steps,
            callbacks=self._callbacks,
            return_dict=True,
        )
        loss.reset_state()
        loss.add(training_totals)  # For the checkpoint of a run that has stopped in mid-epoch.
        return {f"val_{name}": value for name, value in logs.items()}

    def _stop_together(self) -> bool:
        """A callback that stops one worker must stop all, or the others would wait for ever."""
        must_stop = self._trainer.weights.workers.barrier(bool(self._model.stop_training))
        if must_stop:
            self._model.stop_training = True
        return must_stop

    def _resumable_origin(self, data: object) -> Origin:
        """Returns what the data was made from. Refuses a run that could not resume exactly."""
        if (origin := origin_of(data)) is None:
            raise InputError(
                "Checkpoint must find its place in the data again, so give fit a dataset just as "
                "from_shards, from_matrices or build_pos_neg_dataset returned it"
            )
        for name in ("steps_per_epoch", "initial_epoch"):
            if value := getattr(self._arguments, name):
                raise InputError(
                    f"Checkpoint keeps track of the steps, so leave out {name}={value}"
                )
        optimizers = (isinstance(x, keras.optimizers.Optimizer) for x in vars(self._model).values())
        if len(self._model.weights) > len(Arrays._fields) or any(optimizers):
            raise InputError(
                "Checkpoint would not save the weights or the optimizer that you added"
            )
        return origin

    def _join_workers(
        self, origin: Origin | None, settings: dict[str, Any]
    ) -> tuple[tf.data.Dataset, Workers]:
        """Checks that all workers run the same job. Returns this one's data and `Workers`."""
        cluster, arguments = self._trainer.cluster, self._arguments
        with cluster.fail_together():
            if origin is None or origin.serving.as_pairs or origin.serving.batch_size:
                raise InputError(
                    "workers divide the data by columns, so give fit a dataset just as from_shards "
                    "or from_matrices returned it, without as_pairs or batch_size"
                )
            workers = ClusterWorkers(cluster.place, origin.targets)
            share = origin.share(workers.columns)
        job = {
            "w2v_input's version": __version__,
            "steps_per_epoch": arguments.steps_per_epoch,
            "initial_epoch": arguments.initial_epoch,
            "steps_per_execution": self._model.steps_per_execution,
            "Checkpoint": self._checkpoint is not None,
            "step": "tensorflow" if self._trainer.tensorflow_step else "numba",
        }
        cluster.check_agreement(job | origin.settings() | settings)
        # Such a callback may ask for the others' rows, so they must wait for it before each step.
        self._meets_before_steps = any(cluster.gather(any(map(_acts_before_steps, self._given))))
        return share, workers


def split_callbacks(callbacks: Any) -> tuple[list[keras.callbacks.Callback], Checkpoint | None]:
    """Returns the other callbacks, and the checkpoint. Refuses those that cannot work."""
    given = keras.tree.flatten(getattr(callbacks, "callbacks", callbacks) or [])
    for callback in given:
        if isinstance(callback, _RATE_CALLBACKS):
            raise InputError(
                f"{type(callback).__name__} needs an optimizer, and Word2Vec has none: "
                "fit lowers the rate by itself, from compile(learning_rate=...)"
            )
        if getattr(callback, "write_steps_per_second", False):
            raise InputError("write_steps_per_second needs an optimizer, and Word2Vec has none")
    checkpoint = next((each for each in given if isinstance(each, Checkpoint)), None)
    others = [each for each in given if each is not checkpoint]
    if checkpoint is not None and any(isinstance(each, _RIVAL_CALLBACKS) for each in others):
        raise InputError("a Checkpoint cannot share a fit with another, or with BackupAndRestore")
    return others, checkpoint


def overrides(thing: object, base: type, *names: str) -> list[str]:
    """Returns those of these methods that a subclass or an assignment has replaced."""
    own = {name: getattr(getattr(thing, name), "__func__", None) for name in names}
    return [name for name in names if own[name] is not getattr(base, name)]


def _acts_before_steps(callback: keras.callbacks.Callback) -> bool:
    hooks = "on_batch_begin", "on_train_batch_begin"
    return bool(overrides(callback, keras.callbacks.Callback, *hooks))


class _Guard(keras.callbacks.Callback):
    """Stops a run that has diverged before any file holds it, and warns of one that hardly trains.

    `staged` is the origin of the dataset, if that is a staged corpus as `from_shards` returned it.
    """

    def __init__(self, trainer: Trainer, staged: Origin | None) -> None:
        super().__init__()
        self._trainer, self._staged, self._is_length_checked = trainer, staged, False

    def on_train_batch_end(self, batch: int, logs: dict) -> None:
        if (batch + 1) % _STEPS_BETWEEN_CHECKS == 0:
            self._check_loss()
        if self._trainer.schedule.pairs and not self._is_length_checked:
            self._is_length_checked = True
            is_fresh = abs(self._trainer.loss.result() - math.log(2)) < 0.01
            if advice := self._advice_on_length(is_fresh):
                warn(f"the vectors are hardly trained by this run; {' and '.join(advice)}")

    def on_epoch_end(self, epoch: int, logs: dict) -> None:
        self._check_loss()
        # A step's loss is taken before its update.
        if not all(map(is_finite, self._trainer.weights.read()[:2])):
            raise self._diverged("vectors that are not finite")

    def _check_loss(self) -> None:
        if not (loss := self._trainer.loss.result()) < _DIVERGED_LOSS:
            raise self._diverged(f"a loss of {loss:.3g}")

    def _diverged(self, symptom: str) -> DivergedError:
        schedule = self._trainer.schedule
        epoch = math.ceil(schedule.step / schedule.steps_per_epoch)
        return DivergedError(
            f"training diverged in epoch {epoch}, to {symptom}; start again with a "
            f"--learning-rate (learning_rate) well below {schedule.rate(0, 1):.3g}"
        )

    def _advice_on_length(self, is_fresh: bool) -> list[str]:
        """Returns what would let the vectors move far enough. docs/method.md has the limits.

        How far they can move goes with the rate times the run's length: its positive rows for
        staged text, and otherwise its pairs for each word.
        """
        schedule, words = self._trainer.schedule, self._trainer.weights.sizes[0]
        steps, rows = schedule.steps, self._staged.rows.positive.size if self._staged else 0
        length = steps * schedule.pairs / words
        if self._staged:
            steps = max(steps, self._staged.steps)  # To stop short of a pass is the user's choice.
            length = steps * min(rows / self._staged.steps, _USEFUL_ROWS_PER_STEP)
        # Trained vectors may be meant to move only a little.
        enough = np.clip(math.sqrt(words) / 16, 0.6, 4) if is_fresh else 0.01
        if schedule.rate(0, 1) * length >= enough:
            return []
        advice = []
        if (given := self._trainer.given_rate) is not None and given < _LOW_RATE:
            advice.append(f"raise --learning-rate (learning_rate) from {given:.3g}")
        if self._staged and rows * steps / self._staged.steps < USUAL_ROWS / 2:
            advice.append(f"stage with more --rows (rows) than {rows}")
        elif self._staged and steps < _FEW_STEPS:
            advice.append("lower --rows-per-step (rows_per_step)")
        return advice
