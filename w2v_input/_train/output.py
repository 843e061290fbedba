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

from .._io.archives import add_json
from .._io.errors import DivergedError, InputError, describe_changes, other_run
from .._io.files import closing_files_on_error, replacing, scratch_folder
from .._io.folders import (
    CHECKPOINT,
    MANIFEST,
    MODEL,
    RUN,
    STAGED,
    STAGING,
    SUBWORDS,
    UNFINISHED,
    VECTORS,
    check_not_a_link,
    finish_replacing,
    is_staged,
    make_folders_like_result,
    writing_into,
)
from .._io.paths import entries, never_synced, remove, sync
from .._staging.manifest import read_manifest
from .._staging.shards import check_files, is_staged_file
from .._vectors.files import check_writable, checksum_of, write_into
from .._vectors.model_file import SavedModel, is_saved_model, model_file, read_model
from .._vectors.vectors import Vectors
from .options import TrainArguments
from .record import Record, RunRecord, read_record

if TYPE_CHECKING:
    from .._model.word2vec import Word2Vec

_RESULT = VECTORS, MODEL, SUBWORDS
_KEPT_MANIFEST = f"{STAGED}/{MANIFEST}"
_WORKER = ".worker-"  # And a rank: the scratch folder of a worker other than the chief.


class OutputFolder:
    """The same run goes on, or is not repeated. Any other is refused, unless it may be replaced."""

    def __init__(self, folder: str, arguments: TrainArguments, record: RunRecord) -> None:
        self._folder, self._arguments, self._record = folder, arguments, record
        self._unfinished = Path(folder, UNFINISHED)
        self._record_file, self._staged = self._unfinished / RUN, self._unfinished / STAGED
        # The records of earlier runs, for as long as they may be this one.
        self._finished: Record | None = None
        self._resumed: Record | None = None
        # Comparing a pipe's text uses it up, so a run that may go on regardless stages it first.
        self._may_read_corpus = record.data.can_be_read_again or not arguments.overwrite

    @property
    def kept_options(self) -> Record:
        """The options that the resumed run had spelled otherwise, with its values."""
        if self._resumed and self._may_read_corpus:
            return self._record.spelled_otherwise(self._resumed)
        return {}

    @property
    def has_own_shards(self) -> bool:
        """Whether any shards in the hidden folder are this run's."""
        return self._resumed is not None and self._may_read_corpus

    def find_finished_run(self) -> bool:
        """Returns whether this same run has finished here, and is not to be repeated."""
        arguments = self._arguments
        if arguments.overwrite and (not arguments.resume or self._has_unfinished_run()):
            return False
        finish_replacing(self._folder)
        if not is_saved_model(model_file(self._folder)):
            return False
        try:
            self._finished = check_result(self._folder, arguments.keep_shards).run or None
            objection = self._objection_to_finished()
        except InputError as error:
            objection = str(error)
        if objection:
            self._finished = None
            if not self._has_unfinished_run():  # Which may be this one, about to replace it.
                self._refuse_unless_overwriting(objection)
        return self._is_finished()

    def find_finished_run_once_read(self) -> bool:
        """Compares what had to wait until staging has read the corpus."""
        self._may_read_corpus = True
        if self._finished and self._record.data_changes(self._finished):
            self._finished = None
        if self._resumed and (changes := self._record.data_changes(self._resumed)):
            self._refuse_unless_overwriting(other_run(self._folder, changes))
            self._resumed = None
        return self._is_finished()

    @contextmanager
    def claim(self, workers: int) -> Iterator[str]:
        """Locks the folder and yields the scratch folder. An error keeps what can be resumed."""
        was_unfinished = self._has_unfinished_run()  # That run was allowed to replace the result.
        with writing_into(
            self._folder,
            is_ours=_is_result,
            marker=MODEL,
            overwrite=self._arguments.overwrite or was_unfinished,
            is_spared=self._is_spared,
            discard=[UNFINISHED],
        ) as self._work:
            check_not_a_link(str(self._staged))
            if was_unfinished or self._has_unfinished_run():
                self._find_unfinished_run()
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
        if self._resumed:
            self._record.go_on_from(self._resumed)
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
            files = vectors.result()
            if self._arguments.keep_shards:
                files[_KEPT_MANIFEST] = checksum_of(Path(staged, MANIFEST))
            add_json(file, RUN, self._record.content() | outcome | {"files": files})
        if self._arguments.keep_shards:
            os.rename(staged, os.path.join(self._work, STAGED))

    def _is_finished(self) -> bool:
        arguments = self._arguments
        lacks_shards = arguments.keep_shards and not (arguments.resume or self._has_shards())
        return bool(self._finished) and self._may_read_corpus and not lacks_shards

    def _objection_to_finished(self) -> str:
        if not (saved := self._finished):
            return ""
        changes = self._record.option_changes(saved, is_finished=True)
        if stoppers := saved.get("stopped_early"):
            key = "the callbacks, of which one stopped it,"
            changes = changes or describe_changes({key: stoppers}, {key: self._callback_names()})
        if not changes and self._may_read_corpus:
            changes = self._record.data_changes(saved)
        return changes and other_run(self._folder, changes)

    def _find_unfinished_run(self) -> None:
        try:
            saved = read_record(self._record_file)
        except InputError as error:
            self._refuse_unless_overwriting(str(error))
            return
        with suppress(InputError):  # An old record has no defaults, but its shards show them.
            saved.setdefault("defaults", read_manifest(str(self._staged)).settings)
        changes = self._record.option_changes(saved, is_finished=False)
        if not changes and self._record.data.can_be_read_again:
            changes = self._record.data_changes(saved)
        if changes:
            self._refuse_unless_overwriting(other_run(self._folder, changes))
        elif self._arguments.resume is False:
            self._refuse_unless_overwriting(f"{self._folder!r} holds this run; let it resume")
        else:
            self._resumed = saved

    def _refuse_unless_overwriting(self, objection: str) -> None:
        if not self._arguments.overwrite:
            raise InputError(f"{objection}, or replace it with --overwrite (overwrite=True)")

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


def check_result(folder: str, with_shards: bool) -> SavedModel:
    """Returns the model in a folder from `train`, once all of its files are found whole."""
    model, staged = read_model(folder), os.path.join(folder, STAGED)
    if model.run:
        Vectors.load(folder, mmap=True)
    if with_shards and is_staged(entries(staged)):
        manifest = read_manifest(staged)
        check_files(staged, [manifest.vocabulary, *manifest.shards])
        if model.checksums.get(_KEPT_MANIFEST) not in (None, checksum_of(Path(staged, MANIFEST))):
            raise InputError(f"{staged!r} has other shards than those that the run kept; move it")
    return model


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
