"""`Checkpoint`: lets `fit` resume from the middle of an epoch."""

import json
import math
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from time import monotonic
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from .._io.archives import check_members, open_archive, open_array, write_npy
from .._io.arrays import copy_rows, is_finite
from .._io.defaults import is_same_setting
from .._io.errors import (
    InputError,
    check_integer,
    check_keys,
    check_number,
    check_same_run,
    check_version,
)
from .._io.files import PathLike, replacing
from .._io.folders import CHECKPOINT
from .._io.paths import local_folder, make_folders, try_lock
from .._io.progress import HeldSignals, logger, logging_interruption
from .._trainer.cluster import Cluster
from .schedule import Schedule

_VERSION = 2
_STATE_KEYS = {"version": int, "settings": dict, "steps_done": int, "extra": list, "metrics": list}
_MIN_SECONDS_APART = 5
_WORK_PER_SAVE = 50  # In units of the time that a save takes.
_INTERRUPTED = "interrupted; to go on, call fit in the same way, with a Checkpoint on {!r}"
_NOT_SAVED = "the checkpoint could not be saved (%s), so the last %d steps are lost"


class Checkpoint(keras.callbacks.Callback):
    """A callback that saves a `Word2Vec`'s run as it goes. The same `fit`, called again, resumes.

        model.fit(from_shards("staged", rows_per_step=6), callbacks=[Checkpoint("run")])

    The vectors are those of an uninterrupted run. After a finished run, `fit` only restores them.
    Ctrl-C and SIGTERM take effect once the step has ended and is saved, except in a cluster. A
    second Ctrl-C does not wait.

    Args:
        path: A local folder for the checkpoint.
        every: Seconds between saves; 0 saves after each step. By default they are at least 5
            seconds apart, and far enough to take 2% of the time.

    Attributes:
        steps_done: The steps trained so far, including those before the run was resumed.
    """

    def __init__(self, path: PathLike, *, every: float | None = None) -> None:
        super().__init__()
        self._file = Path(local_folder(path, "Checkpoint"), CHECKPOINT)
        self._every = None if every is None else check_number("every", every, 0, math.inf)
        self._is_attached = False
        self.steps_done = 0

    @contextmanager
    def _attached(
        self,
        model: keras.Model,
        cluster: Cluster,
        settings: dict[str, Any],
        schedule: Schedule,
        snapshot: Sequence[NDArray],
        steps: int,
    ) -> Iterator[int]:
        """Restores the model, the starting rate and the `snapshot`. Yields the steps done, of
        `steps` in all.

        All workers have the same weights, so the chief alone saves and restores them.
        """
        self._settings, self._schedule, self._is_chief = settings, schedule, cluster.is_chief
        self._steps = steps
        self._snapshot = {f"snapshot_{i}": table for i, table in enumerate(snapshot)}
        with ExitStack() as stack:
            with cluster.together():
                state = self._open(model, stack) if cluster.is_chief else None
            self.steps_done = self._saved = 0
            if state := cluster.gather(state)[0]:
                [schedule.start] = state["extra"]
                self._epoch_so_far = state["metrics"]
                self.steps_done = self._saved = state["steps_done"]
            self._schedule_save(last_save_took=0)
            stack.enter_context(logging_interruption(_INTERRUPTED.format(str(self._file.parent))))
            self._signals = HeldSignals()
            if cluster.is_alone:  # A worker may wait for the others, and no handler runs meanwhile.
                stack.enter_context(self._signals.holding())
            self._is_attached = True
            try:
                yield self.steps_done
            finally:
                self._is_attached, self._snapshot = False, {}
                model.train_function = None  # In case it is still skipping steps.

    def _open(self, model: keras.Model, stack: ExitStack) -> dict[str, Any] | None:
        make_folders(str(self._file.parent))
        if not stack.enter_context(try_lock(self._file.parent)):
            raise InputError(f"another run is writing into {str(self._file.parent)!r}")
        return self._restore(model) if self._file.exists() else None

    def on_train_begin(self, logs: dict | None = None) -> None:
        if not self._is_attached:
            raise InputError("Checkpoint works with the fit of a Word2Vec only")

    def on_epoch_begin(self, epoch: int, logs: dict | None = None) -> None:
        self._epoch_start = epoch * self.params["steps"]
        if self.steps_done > self._epoch_start:
            self.model._mean_loss.restore(self._epoch_so_far)
            self._skip_steps(self.steps_done - self._epoch_start)

    def on_train_batch_end(self, batch: int, logs: dict | None = None) -> None:
        self.steps_done = max(self.steps_done, self._epoch_start + batch + 1)
        # The last step waits for the epoch's end, which would otherwise be skipped on resuming.
        if batch + 1 < self.params["steps"]:
            self._save_if_due()

    def on_epoch_end(self, epoch: int, logs: dict | None = None) -> None:
        if self.model.stop_training or epoch + 1 == self.params["epochs"]:
            self._save()
        self._save_if_due()

    def _save_if_due(self) -> None:
        if monotonic() >= self._next_save:
            self._save()
        if self._signals.pending:
            self._save()
            logger.info("the checkpoint is at step %s", f"{self._saved:,}")
            self._signals.release()

    def _skip_steps(self, steps: int) -> None:
        """Makes the next steps do nothing, since Keras begins every epoch at its first step."""
        model, train, left = self.model, self.model.train_function, steps
        logs = model.get_metrics_result()

        def idle(elements: tf.data.Iterator) -> dict[str, Any]:
            nonlocal left
            if (left := left - 1) == 0:
                model.train_function = train
            return logs

        model.train_function = idle

    def _schedule_save(self, last_save_took: float) -> None:
        usual = max(_MIN_SECONDS_APART, _WORK_PER_SAVE * last_save_took)
        self._next_save = monotonic() + (usual if self._every is None else self._every)

    def _save(self) -> None:
        if self.steps_done == self._saved or not self._is_chief:
            return
        start = monotonic()
        arrays = {f"weight_{i}": weight for i, weight in enumerate(self.model._tables.read())}
        if all(map(is_finite, arrays.values())):
            state = {
                "version": _VERSION,
                "settings": self._settings,
                "steps_done": self.steps_done,
                "extra": [self._schedule.start],
                "metrics": self.model._mean_loss.totals(),
            }
            if self.steps_done < self._steps:
                arrays |= self._snapshot
            text = json.dumps(state, default=lambda scalar: scalar.item())
            try:
                with replacing(self._file) as draft:
                    write_npz(draft, {"state": np.array(text), **arrays})
            except OSError as error:
                if self._signals.pending:  # Its exception is about to replace this one.
                    logger.error(_NOT_SAVED, error, self.steps_done - self._saved)
                raise
            self._saved = self.steps_done
        self._schedule_save(monotonic() - start)

    def _restore(self, model: keras.Model) -> dict[str, Any]:
        with open_archive(str(self._file), "; remove it to start again") as archive:
            state = self._checked_state(json.loads(open_array(archive, "state.npy").whole().item()))
            check_members(archive)  # Before any weight is replaced.
            weights = [open_array(archive, f"weight_{i}.npy") for i in range(len(model.weights))]
            # A snapshot that the file lacks is made from those weights.
            names = [name for name in self._snapshot if f"{name}.npy" in archive.namelist()]
            copies = [(open_array(archive, f"{x}.npy"), self._snapshot[x]) for x in names]
            if any((a.shape, a.dtype) != (b.shape, b.dtype) for a, b in copies):
                raise ValueError("its snapshot does not fit the model")
            model.set_weights(weights)
            for stored, table in copies:
                copy_rows(stored, table)
        return state

    def _checked_state(self, state: dict[str, Any]) -> dict[str, Any]:
        """Refuses another run. The learning rate that this one chose may be spelled out."""
        name = str(self._file)
        check_version(repr(name), state["version"], _VERSION)
        check_keys(repr(name), state, _STATE_KEYS, {})
        [start], (loss, weight) = state["extra"], state["metrics"]
        saved, rate = state["settings"], self._settings["learning_rate"]
        if saved["learning_rate"] is None and is_same_setting(rate, start):
            self._settings = self._settings | {"learning_rate": None}
        check_same_run(name, saved, self._settings)
        check_integer(f"the step of {name!r}", state["steps_done"], 0, self._steps)
        return state | {"extra": [float(start)], "metrics": [float(loss), float(weight)]}


def write_npz(path: Path, arrays: Mapping[str, NDArray]) -> None:
    """Like `np.savez`, but a slice of rows at a time."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                write_npy(file, array)
