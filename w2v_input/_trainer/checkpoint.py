"""`Checkpoint`: lets `fit` resume from the middle of an epoch."""

import json
import math
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from time import monotonic
from typing import Any

import keras
import numpy as np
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
from .._kernel.simd import padded_width
from .._kernel.step import Totals
from .trainer import Trainer

_VERSION = 2
_STATE_KEYS = {"version": int, "settings": dict, "steps_done": int, "extra": list, "metrics": list}
_MIN_SECONDS_APART = 5
_WORK_PER_SAVE = 50  # In units of the time that a save takes.
_INTERRUPTED = "interrupted; to go on, call fit in the same way, with a Checkpoint on {!r}"
_NOT_SAVED = "the checkpoint could not be saved (%s), so the last %d steps are lost"

_Position = tuple[int, float, Totals]  # The step, the starting rate, and the epoch's loss so far.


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
        self._is_in_fit = False
        self.steps_done = self._steps_saved = 0

    def on_train_begin(self, logs: dict | None = None) -> None:
        if not self._is_in_fit:
            raise InputError("Checkpoint works with the fit of a Word2Vec only")

    def on_train_batch_end(self, batch: int, logs: dict | None = None) -> None:
        # An epoch's last step waits for the epoch's end, which resuming would otherwise skip.
        if batch + 1 < self._trainer.schedule.steps_per_epoch:
            self._save_if_due()

    def on_epoch_end(self, epoch: int, logs: dict | None = None) -> None:
        schedule, workers = self._trainer.schedule, self._trainer.weights.workers
        is_stopping = workers.barrier(bool(self.model.stop_training))  # On any worker.
        self._save_if_due(now=is_stopping or schedule.step == schedule.steps)

    @contextmanager
    def _resuming(self, trainer: Trainer, settings: dict[str, Any]) -> Iterator[None]:
        """Puts the trainer where the saved run left off. `fit` runs inside the `with`.

        All workers have the same weights, so the chief alone saves and restores them.
        """
        self._trainer, self._settings, self._signals = trainer, settings, HeldSignals()
        cluster, folder, state = trainer.cluster, str(self._file.parent), None
        self._schedule_save(last_save_took=0)
        with ExitStack() as stack:
            with cluster.fail_together():
                if cluster.is_chief:
                    make_folders(folder)
                    if not stack.enter_context(try_lock(folder)):
                        raise InputError(f"another run is writing into {folder!r}")
                    state = self._restore() if self._file.exists() else None
            trainer.loss.reset_state()
            if state := cluster.gather(state)[0]:
                trainer.schedule.step, trainer.schedule.start_rate, totals = state
                trainer.loss.add(totals)
            self.steps_done = self._steps_saved = trainer.steps_done
            stack.enter_context(logging_interruption(_INTERRUPTED.format(folder)))
            if cluster.is_alone:  # A worker may wait for the others, and no handler runs meanwhile.
                stack.enter_context(self._signals.holding())
            self._is_in_fit = True
            stack.callback(setattr, self, "_is_in_fit", False)
            yield

    def _save_if_due(self, now: bool = False) -> None:
        """Saves if it is time, or if a signal has been held back, which then takes effect."""
        self.steps_done = self._trainer.steps_done
        if now or monotonic() >= self._next_save:
            self._save()
        if self._signals.pending:
            self._save()
            logger.info("the checkpoint is at step %s", f"{self._steps_saved:,}")
            self._signals.release()

    def _schedule_save(self, last_save_took: float) -> None:
        usual = max(_MIN_SECONDS_APART, _WORK_PER_SAVE * last_save_took)
        self._next_save = monotonic() + (usual if self._every is None else self._every)

    def _save(self, again: bool = False) -> None:
        """Writes the file that docs/format.md describes, unless the run has diverged."""
        trainer, steps_done = self._trainer, self._trainer.steps_done
        if (steps_done == self._steps_saved and not again) or not trainer.cluster.is_chief:
            return
        start = monotonic()
        arrays: dict[str, Any] = {f"weight_{i}": w for i, w in enumerate(trainer.weights.read())}
        if all(map(is_finite, arrays.values())):
            state = {
                "version": _VERSION,
                "settings": self._settings,
                "steps_done": steps_done,
                "extra": [trainer.schedule.start_rate or trainer.schedule.rate(0, 1)],
                "metrics": trainer.loss.totals(),
            }
            if (snapshot := trainer.weights.snapshot) and steps_done < trainer.schedule.steps:
                arrays |= {f"snapshot_{i}": each for i, each in enumerate(snapshot.tables)}
            text = json.dumps(state, default=lambda scalar: scalar.item())
            try:
                with replacing(self._file) as draft:
                    write_npz(draft, {"state": np.array(text), **arrays})
            except OSError as error:
                if self._signals.pending:  # Its exception is about to replace this one.
                    logger.error(_NOT_SAVED, error, steps_done - self._steps_saved)
                raise
            self._steps_saved = steps_done
        self._schedule_save(monotonic() - start)

    def _restore(self) -> _Position:
        """Restores the weights and the snapshot, and returns the rest of the state."""
        weights = self._trainer.weights
        with open_archive(str(self._file), "; remove it to start again") as archive:
            state = self._checked_state(json.loads(open_array(archive, "state.npy").whole().item()))
            check_members(archive)  # Before any weight is replaced.
            names = [f"snapshot_{i}.npy" for i in (0, 1) if "snapshot_0.npy" in archive.namelist()]
            copies = [open_array(archive, name) for name in names]
            form = (weights.sizes[0], padded_width(weights.vector_size)), np.uint16
            if any((each.shape, each.dtype) != form for each in copies):
                raise ValueError("its snapshot does not fit the model")
            weights.write([open_array(archive, f"weight_{i}.npy") for i in range(4)])
            # A snapshot that the file lacks is made from those weights.
            if copies and not self._trainer.tensorflow_step:
                for stored, table in zip(copies, weights.ensure_snapshot().tables, strict=True):
                    copy_rows(stored, table)
        return state

    def _checked_state(self, state: dict[str, Any]) -> _Position:
        """Refuses another run. The learning rate that this one chose may be spelled out."""
        name = str(self._file)
        check_version(repr(name), state["version"], _VERSION)
        check_keys(repr(name), state, _STATE_KEYS, {})
        [start], (loss, weight) = state["extra"], state["metrics"]
        saved, rate = state["settings"], self._settings["learning_rate"]
        if saved["learning_rate"] is None and is_same_setting(rate, start):
            self._settings = self._settings | {"learning_rate": None}
        check_same_run(name, saved, self._settings)
        steps = self._trainer.schedule.steps
        check_integer(f"the step of {name!r}", state["steps_done"], 0, steps)
        return state["steps_done"], float(start), (float(loss), float(weight))


def write_npz(path: Path, arrays: Mapping[str, NDArray]) -> None:
    """Like `np.savez`, but a slice of rows at a time."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                write_npy(file, array)
