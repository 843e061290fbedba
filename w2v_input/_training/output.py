"""The output folder of `train`.

Until a run ends, its shards, its checkpoint and its record lie in a hidden folder there, which
outlives an interruption. The finished model's file then holds the record.
"""

import json
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING

from .._shards.contents import check_files, is_staged_file
from .._shards.manifest import read_manifest
from .._util.errors import DivergedError, InputError, describe_changes
from .._util.storage.archives import add_json
from .._util.storage.files import replacing
from .._util.storage.folders import (
    check_not_a_link,
    finish_replacing,
    make_folders_like_result,
    writing_into,
)
from .._util.storage.names import (
    CHECKPOINT,
    MANIFEST,
    MODEL,
    RUN,
    STAGED,
    STAGING,
    SUBWORDS,
    UNFINISHED,
    VECTORS,
    is_staged,
)
from .._util.storage.paths import entries, remove, sync
from .._util.storage.scratch import closing_files_on_error, scratch_folder
from .._util.storage.syncing import never_synced
from .._vectors.folder import write_into
from .._vectors.model_file import is_saved_model, model_file, read_model
from .._vectors.vectors import Vectors
from .._vectors.writing import check_writable
from .options import TrainArguments
from .record import Record, RunRecord, read_record

if TYPE_CHECKING:
    from .._model.word2vec import Word2Vec

_RESULT = VECTORS, MODEL, SUBWORDS
_WORKER = ".worker-"  # And a rank: the scratch folder of a worker other than the chief.


class OutputFolder:
    """The same run goes on, or is not repeated. Any other is refused, unless it may be replaced."""

    def __init__(self, folder: str, arguments: TrainArguments, record: RunRecord) -> None:
        self._folder, self._arguments, self._record = folder, arguments, record
        self._unfinished = Path(folder, UNFINISHED)
        self._record_file, self._staged = self._unfinished / RUN, self._unfinished / STAGED
        self._resumed: Record | None = None
        # Comparing a pipe's text uses it up. If the run may go on regardless, staging reads it.
        self._is_compared_late = arguments.overwrite and not record.data.can_be_read_again

    @property
    def kept_options(self) -> Record:
        """The options that the resumed run had spelled otherwise, with its values."""
        return self._record.kept

    @property
    def has_own_shards(self) -> bool:
        """Whether any shards in the hidden folder are this run's."""
        return self._resumed is not None and not self._is_compared_late

    def is_finished(self, has_read_corpus: bool = False) -> bool:
        """Whether this same run has finished here, and is not to be repeated."""
        arguments = self._arguments
        if arguments.overwrite and (not arguments.resume or self._has_unfinished_run()):
            return False
        if self._is_compared_late != has_read_corpus:
            return False
        if not has_read_corpus:
            finish_replacing(self._folder)
        saved = None
        with self._unless_replaceable():
            if is_saved_model(model_file(self._folder)):
                saved = self._checked_result()
        if not saved:
            return False
        changes = self._record.option_changes(saved, is_finished=True)
        if stoppers := saved.get("stopped_early"):
            key = "the callbacks, of which one stopped it,"
            changes = changes or describe_changes({key: stoppers}, {key: self._callback_names()})
        is_same = self._is_same(changes or self._record.data_changes(saved))
        return is_same and (arguments.resume or not arguments.keep_shards or self._has_shards())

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
            check_not_a_link(str(self._staged))
            if self._has_unfinished_run():
                self._resumed = self._run_to_resume()
            make_folders_like_result(str(self._unfinished), model_file(self._folder))
            _remove_stale_scratch(self._folder, workers)
            try:
                with closing_files_on_error():
                    yield str(self._unfinished)
            except BaseException as error:
                if isinstance(error, DivergedError):
                    self._record_file.unlink()
                if not (self._has_unfinished_run() or (self._staged / STAGING).exists()):
                    remove(str(self._unfinished))
                raise

    def resume_or_start(self, defaults: Record) -> None:
        """Goes on with the same run, or else puts this run's record in place of any other.

        It comes once the corpus is read, so that a mistyped call costs an earlier run nothing. And
        it comes before sampling, so that finished shards are never without their record.
        """
        self._record.defaults |= defaults
        if self._resumed and self._is_same(self._record.data_changes(self._resumed)):
            self._record.version = self._resumed["version"]
            return
        shards = [f"{STAGED}/{name}" for name in entries(str(self._staged))]
        for name in (RUN, CHECKPOINT, *shards):  # The record first: without it, none is used.
            remove(str(self._unfinished / name))
        if shards:
            sync(str(self._staged))  # Or a power cut could leave them beside the new record.
        with replacing(self._record_file) as draft:
            draft.write_text(json.dumps(self._record.content()))

    def check_words(self, words: list[str]) -> None:
        """Refuses words that the result cannot hold. Such a run is not kept: it could never end."""
        try:
            check_writable(words)
        except InputError:
            self._record_file.unlink()
            raise

    def save(self, model: "Word2Vec", staged: str) -> None:
        history = {
            name: list(map(float, values))
            for name, values in model.history.history.items()
            if all(isinstance(value, Real) for value in values)
        }
        outcome = {"history": history, "epochs": model.history.epoch, "match": model.word_match}
        outcome["stopped_early"] = self._callback_names() if model.stop_training else None
        with ThreadPoolExecutor(1) as thread:
            model._fit_subwords()  # Once, for both files.
            vectors = thread.submit(lambda: write_into(Path(self._work), model.vectors._contents()))
            model.save(file := os.path.join(self._work, MODEL))
            outcome["files"] = vectors.result()
            add_json(file, RUN, self._record.content() | outcome)
        if self._arguments.keep_shards:
            os.rename(staged, os.path.join(self._work, STAGED))

    def _checked_result(self) -> Record:
        """Returns the record of the finished run, once all of its files are found whole."""
        if saved := read_model(self._folder).run:
            Vectors.load(self._folder, mmap=True)
            if self._arguments.keep_shards and self._has_shards():
                staged = os.path.join(self._folder, STAGED)
                manifest = read_manifest(staged)
                check_files(staged, [manifest.vocabulary, *manifest.shards])
        return saved

    def _run_to_resume(self) -> Record | None:
        """Returns the unfinished run's record, unless this call is known to be another run."""
        record, saved = self._record, None
        with self._unless_replaceable():
            if self._arguments.resume is False:
                raise InputError(f"{self._folder!r} holds an unfinished run; let it resume")
            saved = read_record(self._record_file)
        if not saved:
            return None
        with suppress(InputError):  # An old record has no defaults, but its shards show them.
            saved.setdefault("defaults", read_manifest(str(self._staged)).settings)
        if not self._is_same(record.option_changes(saved, is_finished=False)):
            return None
        if self._is_compared_late:
            return None if record.spelled_otherwise(saved) else saved
        if record.data.can_be_read_again and not self._is_same(record.data_changes(saved)):
            return None
        record.kept = record.spelled_otherwise(saved)
        return saved

    def _is_same(self, changes: str) -> bool:
        with self._unless_replaceable():
            if changes:
                raise InputError(
                    f"{self._folder!r} holds another run: {changes}; give what it began with, "
                    "start in another folder"
                )
        return not changes

    @contextmanager
    def _unless_replaceable(self) -> Iterator[None]:
        """Lets an objection to what the folder holds pass with `overwrite`, or else names that."""
        try:
            yield
        except InputError as error:
            if not self._arguments.overwrite:
                advice = "or replace it with --overwrite (overwrite=True)"
                raise InputError(f"{error}, {advice}") from error

    def _is_spared(self, name: str) -> bool:
        """Spares shards unless new ones replace them, and the logs that callbacks may write."""
        if name == STAGED:
            return not self._arguments.keep_shards and self._has_shards()
        return bool(self._arguments.callbacks) and name not in _RESULT

    def _has_unfinished_run(self) -> bool:
        """Whether there is a record with work that it describes: shards, or a checkpoint."""
        finish_replacing(str(self._staged))
        work = self._staged / MANIFEST, self._staged / STAGING, self._unfinished / CHECKPOINT
        return self._record_file.exists() and any(map(Path.exists, work))

    def _has_shards(self) -> bool:
        return is_staged(entries(os.path.join(self._folder, STAGED)))

    def _callback_names(self) -> list[str]:
        return [type(each).__name__ for each in self._arguments.callbacks]


@contextmanager
def folder_for_shards(output: str | None, rank: int) -> Iterator[str]:
    """Yields a folder for a run with no output, or for a worker other than the chief."""
    with ExitStack() as stack:
        if output:
            check_not_a_link(folder := os.path.join(output, f"{_WORKER}{rank}"))
            stack.callback(remove, folder)
            make_folders_like_result(folder, model_file(output))
        else:
            folder = stack.enter_context(scratch_folder())
        with never_synced(folder), closing_files_on_error():  # No run resumes from it.
            yield folder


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
    # Other programs use these names too, so the model must be one of ours.
    return name in _RESULT and os.path.isfile(path) and is_saved_model(model_file(folder))
