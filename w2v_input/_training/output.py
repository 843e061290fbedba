"""The output folder of `train`.

Until a run ends, its shards, its checkpoint and its record lie in a hidden folder there, which
outlives an interruption. The finished model's file then holds the record.
"""

import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Real
from pathlib import Path

import keras

from .._model.archive import is_saved_model, model_file
from .._model.word2vec import Word2Vec
from .._shards.contents import is_staged_file
from .._util.errors import DivergedError, InputError
from .._util.progress import logger
from .._util.storage.files import replacing
from .._util.storage.folders import finish_replacing, writing_into
from .._util.storage.keras_archive import add_member, read_member
from .._util.storage.names import CHECKPOINT, MODEL, STAGED, STAGING, UNFINISHED, VECTORS, is_staged
from .._util.storage.paths import entries, folder_name, remove
from .._vectors.vectors import Vectors
from .data import Staged, Unstaged
from .options import TrainArguments
from .record import RECORD, Record, check_data, check_settings, make_record, read_record

_WORKER = ".worker-"  # And a rank: the scratch folder of a worker other than the chief.


class OutputFolder:
    def __init__(
        self, folder: str, arguments: TrainArguments, data: Unstaged | Staged, settings: Record
    ) -> None:
        self._folder, self._arguments, self._data = folder, arguments, data
        self._settings, self._unfinished = data.settings | settings, Path(folder, UNFINISHED)
        self._record_file = self._unfinished / RECORD
        self.is_resumed = False

    def is_finished(self, even_without_resume: bool) -> bool:
        """Whether this same run has finished here. With `resume`, refuses any other result."""
        resume, overwrite = self._arguments.resume, self._arguments.overwrite
        if not resume and (overwrite or not even_without_resume):
            return False
        finish_replacing(self._folder)
        saved, vectors = read_member(model_file(self._folder), RECORD), Path(self._folder, VECTORS)
        if not saved or not vectors.exists() or self._record_file.exists():
            return False
        if overwrite and not self._data.can_be_read_again:
            return False  # Comparing a pipe's text would leave nothing to train on.
        try:
            check_settings(self._folder, saved, self._settings)
            check_data(self._folder, saved, self._data.describe())
            Vectors.load(vectors, mmap=True)
        except InputError:
            if resume and not overwrite:
                raise
            return False
        return bool(self._arguments.callbacks) or not saved.get("stopped_early")

    @contextmanager
    def claimed(self, workers: int) -> Iterator[str]:
        """Locks the folder and yields the scratch folder. An error keeps what can be resumed."""
        # Shards that are there already give way only to new ones.
        keeps_old = not self._arguments.keep_shards and is_staged(
            entries(f"{self._folder}/{STAGED}")
        )
        with writing_into(
            self._folder,
            is_ours=_is_result,
            marker=MODEL,
            overwrite=self._arguments.overwrite,
            spare=[STAGED] * keeps_old,
            discard=[UNFINISHED],
        ) as self._work:
            self.is_resumed = self._record_file.exists() and self._arguments.resume
            if self.is_resumed:  # Averaging comes after training, so it may still change.
                saved = read_record(self._record_file)
                check_settings(self._folder, saved, self._settings, ignored=["average_tables"])
            elif self._record_file.exists():
                logger.warning(
                    "starting afresh; to keep the unfinished run, stop now and add --resume"
                )
            self._unfinished.mkdir(exist_ok=True)
            _remove_stale_scratch(self._folder, workers)
            try:
                yield str(self._unfinished)
            except BaseException as error:
                if isinstance(error, DivergedError):
                    self._record_file.unlink()
                if not (
                    self._record_file.exists() or (self._unfinished / STAGED / STAGING).exists()
                ):
                    remove(str(self._unfinished))
                raise

    def take_over(self) -> None:
        """Checks the data of the run being resumed, or else removes any unfinished run.

        It comes once the corpus is read, so that a mistyped call costs an earlier run nothing.
        """
        if self.is_resumed:
            check_data(self._folder, read_record(self._record_file), self._data.describe())
            return
        shards = [f"{STAGED}/{name}" for name in entries(str(self._unfinished / STAGED))]
        for name in (RECORD, CHECKPOINT, *shards):  # The record first: without it, none is used.
            remove(str(self._unfinished / name))

    def make_resumable(self) -> None:
        with replacing(self._record_file) as draft:
            draft.write_text(json.dumps(make_record(self._settings, self._data.describe())))

    def save(self, model: Word2Vec, staged: str) -> None:
        history = {
            name: list(map(float, values))
            for name, values in model.history.history.items()
            if all(isinstance(value, Real) for value in values)
        }
        outcome = {"history": history, "stopped_early": bool(model.stop_training)}
        model.save(file := os.path.join(self._work, MODEL))
        add_member(file, RECORD, make_record(self._settings, self._data.describe()) | outcome)
        model.vectors.save(os.path.join(self._work, VECTORS))
        if self._arguments.keep_shards:
            os.rename(staged, os.path.join(self._work, STAGED))


def load_finished(arguments: TrainArguments) -> Word2Vec:
    """Returns the model in the output folder, with the history of its run."""
    folder = folder_name(arguments.output)
    model = Word2Vec.load(folder, table_dir=folder if arguments.tables_on_disk else None)
    model.history = keras.callbacks.History()
    model.history.history = read_member(model_file(folder), RECORD).get("history", {})
    return model


@contextmanager
def scratch_folder(output: str | None, rank: int) -> Iterator[str]:
    """Yields a folder for a run with no output, or for a worker other than the chief."""
    folder = os.path.join(output, f"{_WORKER}{rank}") if output else tempfile.mkdtemp("-w2v_input")
    try:
        os.makedirs(folder, exist_ok=True)
        yield folder
    finally:
        remove(folder)


def _remove_stale_scratch(folder: str, workers: int) -> None:
    """Removes the scratch folders of workers that an earlier run had and this one lacks."""
    for name in entries(folder, hidden=True):
        rank = name.removeprefix(_WORKER)
        if name.startswith(_WORKER) and rank.isdecimal() and int(rank) >= workers:
            remove(os.path.join(folder, name))


def _is_result(path: str) -> bool:
    folder, name = os.path.split(path)
    if name == STAGED and os.path.isdir(path):
        return all(is_staged_file(os.path.join(path, each)) for each in entries(path))
    # Other programs use both names too, so the model must be one of ours.
    return name in (VECTORS, MODEL) and os.path.isfile(path) and is_saved_model(model_file(folder))
