"""The output folder of `train`.

Until a run ends, its shards, its checkpoint and its record lie in a hidden folder there, which
outlives an interruption. The finished model's file then holds the record.
"""

import json
import os
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._shards.contents import is_staged_file
from .._util.errors import DivergedError, InputError, check_same_run, check_version
from .._util.options import flags
from .._util.progress import logger
from .._util.storage.files import replacing
from .._util.storage.folders import finish_replacing, writing_into
from .._util.storage.keras_archive import add_member, is_saved_model, model_file, read_member
from .._util.storage.names import (
    CHECKPOINT,
    MODEL,
    RUN,
    STAGED,
    STAGING,
    UNFINISHED,
    VECTORS,
    is_staged,
)
from .._util.storage.paths import entries, make_folders, remove
from .._util.storage.syncing import never_synced
from .._vectors.vectors import Vectors
from .data import Staged, Unstaged
from .options import TrainArguments

if TYPE_CHECKING:
    from .._model.word2vec import Word2Vec

Record = dict[str, Any]  # A run's options, and a checksum of its data.
_VERSION = 2
_WORKER = ".worker-"  # And a rank: the scratch folder of a worker other than the chief.


class OutputFolder:
    def __init__(
        self, folder: str, arguments: TrainArguments, data: Unstaged | Staged, settings: Record
    ) -> None:
        self._folder, self._arguments, self._data = folder, arguments, data
        self._settings: Record = data.settings | settings
        self._unfinished = Path(folder, UNFINISHED)
        self._record_file = self._unfinished / RUN
        self.is_resumed, self._version = False, _VERSION

    @property
    def epochs(self) -> int:
        return self._settings["epochs"]

    def is_finished(self, reuse_finished: bool) -> bool:
        """Whether this same run has finished here. Refuses another, unless it may be replaced."""
        arguments = self._arguments
        if not arguments.resume and (arguments.overwrite or not reuse_finished):
            return False
        finish_replacing(self._folder)
        saved, vectors = read_member(model_file(self._folder), RUN), Path(self._folder, VECTORS)
        if not saved or not vectors.exists() or self._record_file.exists():
            return False
        if arguments.overwrite and not self._data.can_be_read_again:
            return False  # Comparing a pipe's text would leave nothing to train on.
        try:
            self._check_settings(saved)
            self._check_data(saved)
            if stoppers := saved.get("stopped_early"):
                key = "the callbacks, of which one stopped it,"
                check_same_run(self._folder, {key: stoppers}, {key: self._callback_names()})
            Vectors.load(vectors, mmap=True)
        except InputError as error:
            if arguments.overwrite:
                return False
            raise InputError(f"{error}, or replace it with --overwrite (overwrite=True)") from error
        return arguments.resume or not arguments.keep_shards or self._has_shards()

    @contextmanager
    def claim(self, workers: int) -> Iterator[str]:
        """Locks the folder and yields the scratch folder. An error keeps what can be resumed."""
        with writing_into(
            self._folder,
            is_ours=_is_result,
            marker=MODEL,
            overwrite=self._arguments.overwrite,
            is_spared=self._is_spared,
            discard=[UNFINISHED],
        ) as self._work:
            self.is_resumed = self._record_file.exists() and self._arguments.resume
            if self.is_resumed:  # Averaging comes after training, so it may still change.
                self._check_settings(saved := self._read_record(), ignored="average_tables")
                self._settings, self._version = self._settings_for(saved), saved["version"]
            elif self._record_file.exists():
                logger.warning("starting afresh; to keep the unfinished run, stop and add --resume")
            make_folders(str(self._unfinished))
            _remove_stale_scratch(self._folder, workers)
            try:
                yield str(self._unfinished)
            except BaseException as error:
                if isinstance(error, DivergedError):
                    self._record_file.unlink()
                staging = self._unfinished / STAGED / STAGING
                if not (self._record_file.exists() or staging.exists()):
                    remove(str(self._unfinished))
                raise

    def resume_or_clear(self) -> None:
        """Checks the data of the run being resumed, or else removes any unfinished run.

        It comes once the corpus is read, so that a mistyped call costs an earlier run nothing.
        """
        if self.is_resumed:
            self._check_data(self._read_record())
            return
        shards = [f"{STAGED}/{name}" for name in entries(str(self._unfinished / STAGED))]
        for name in (RUN, CHECKPOINT, *shards):  # The record first: without it, none is used.
            remove(str(self._unfinished / name))

    def make_resumable(self) -> None:
        with replacing(self._record_file) as draft:
            draft.write_text(json.dumps(self._record()))

    def save(self, model: "Word2Vec", staged: str) -> None:
        history = {
            name: list(map(float, values))
            for name, values in model.history.history.items()
            if all(isinstance(value, Real) for value in values)
        }
        outcome = {"history": history, "epochs": model.history.epoch, "match": model.word_match}
        outcome["stopped_early"] = self._callback_names() if model.stop_training else None
        with ThreadPoolExecutor(1) as thread:
            vectors = thread.submit(lambda: model.vectors.save(os.path.join(self._work, VECTORS)))
            model.save(file := os.path.join(self._work, MODEL))
            add_member(file, RUN, self._record() | outcome)
            vectors.result()
        if self._arguments.keep_shards:
            os.rename(staged, os.path.join(self._work, STAGED))

    def _is_spared(self, name: str) -> bool:
        """Spares shards unless new ones replace them, and the logs that callbacks may write."""
        if name == STAGED:
            return not self._arguments.keep_shards and self._has_shards()
        return bool(self._arguments.callbacks) and name not in (VECTORS, MODEL)

    def _has_shards(self) -> bool:
        return is_staged(entries(os.path.join(self._folder, STAGED)))

    def _callback_names(self) -> list[str]:
        return [type(each).__name__ for each in self._arguments.callbacks]

    def _record(self) -> Record:
        return {"version": self._version, "options": self._settings, "data": self._data.describe()}

    def _read_record(self) -> Record:
        try:
            saved = json.loads(self._record_file.read_bytes())
            return {key: saved[key] for key in ("version", "options", "data")}
        except (ValueError, LookupError, TypeError) as error:
            file = str(self._record_file)
            raise InputError(f"{file!r} is damaged; start again, without --resume") from error

    def _check_settings(self, saved: Record, ignored: str | None = None) -> None:
        """Compares the options that both have. A run on a staged folder has no staging options."""
        check_version(f"the run in {self._folder!r}", saved.get("version"), _VERSION)
        before, now = saved["options"], self._settings_for(saved)
        before = {"effort": "normal"} | before if "rows" in before else before
        names = [name for name in before if name in now and name != ignored]
        both = ({flags([n]): each[n] for n in names} for each in (before, now))
        check_same_run(self._folder, *both)

    def _settings_for(self, saved: Record) -> Record:
        """A run of version 1 keeps the default that it began with."""
        is_old = saved["version"] == 1 and "epochs" not in self._arguments.given
        return self._settings | {"epochs": 2} if is_old else self._settings

    def _check_data(self, saved: Record) -> None:
        key = "the data"
        check_same_run(self._folder, {key: saved["data"]}, {key: self._data.describe()})


@contextmanager
def scratch_folder(output: str | None, rank: int) -> Iterator[str]:
    """Yields a folder for a run with no output, or for a worker other than the chief."""
    folder = os.path.join(output, f"{_WORKER}{rank}") if output else tempfile.mkdtemp("-w2v_input")
    try:
        os.makedirs(folder, exist_ok=True)
        with never_synced(folder):  # No run resumes from it.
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
