"""The output folder of `train`, and the record by which it knows a run again.

A record has a run's options, the defaults of those that may be None, and a checksum of its data.
Until the run ends, it lies with the shards and the checkpoint in a hidden folder, which outlives an
interruption. The finished model's file then holds it.
"""

import json
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._corpus.timeline import Timeline
from .._io import folders
from .._io.archives import add_json, naming_damage
from .._io.defaults import RECIPES, is_same_setting, kind_in
from .._io.errors import DivergedError, InputError, describe_changes, other_run
from .._io.files import closing_files_on_error, replacing
from .._io.folders import CHECKPOINT, MANIFEST, MODEL, RUN, STAGED, STAGING, UNFINISHED
from .._io.options import flags
from .._io.paths import entries, never_synced, remove, sync
from .._io.progress import logger
from .._staging.manifest import Manifest, read_manifest
from .._staging.sampling import SAMPLER_VERSION
from .._staging.shards import check_files, is_intact, is_staged_file
from .._vectors.files import check_writable, checksum_of, write_into
from .._vectors.model_file import (
    RUN_VERSION,
    SavedModel,
    checked_run,
    is_saved_model,
    model_file,
    read_model,
)
from .._vectors.vectors import Vectors
from .inputs import NO_PHRASES, Inputs

if TYPE_CHECKING:
    from .._model.word2vec import Word2Vec

Record = dict[str, Any]
_RESULT = folders.VECTORS, MODEL, folders.SUBWORDS
_KEPT_MANIFEST = f"{STAGED}/{MANIFEST}"
_WORKER = ".worker-"  # And a rank: the scratch folder of a worker other than the chief.
_AFTER_TRAINING = "average_tables", "smoothing", "subwords"  # So a resumed run may change them.
# A call may leave these out, or give their defaults rounded. A resumed run takes the saved values.
_TAKEN_FROM_RECORD = "epochs", "sample", "rows", "walks", "learning_rate"


class OutputFolder:
    """Resumes or skips the run that a folder holds if it is this one, and refuses any other."""

    def __init__(self, folder: str, inputs: Inputs, timeline: Timeline) -> None:
        arguments, start, data = inputs.arguments, inputs.start, inputs.data
        self._folder, self._arguments, self._data = folder, arguments, data
        self._timeline = timeline
        self.unfinished = Path(folder, UNFINISHED)
        self._record_file = self.unfinished / RUN
        self._staged = self.unfinished / STAGED
        self._resumed: Record | None = None  # An unfinished run, for as long as it may be this one.
        self._is_pipe = not (isinstance(data, Manifest) or data.can_be_read_again)
        # Comparing a pipe's text uses it up. With `overwrite`, other text must still be trained on,
        # so it is staged first, and compared then.
        self._compares_late = self._is_pipe and arguments.overwrite

        if isinstance(data, Manifest):
            recipe, options = RECIPES[kind_in(data.settings)], {}
        else:  # How the files are read does not matter, as long as they have the same text.
            recipe = arguments.recipe
            options = {"format": None} | NO_PHRASES | arguments.staging_settings()
        defaults = {
            "average_tables": start.inherited.get("average_tables", recipe.average_tables),
            "subwords": start.inherited.get("subwords", False),
            "smoothing": recipe.smoothing,
            "sampler": SAMPLER_VERSION,
        }
        kind_of_start = "vectors" if start.is_frozen else "model"
        self._record: Record = {
            "version": RUN_VERSION,
            "options": options | inputs.model_settings(),
            "defaults": defaults,
            "in_place": kind_of_start if inputs.replaces_start() else None,
        }

    def holds_finished_run(self, is_corpus_read: bool) -> bool:
        """Whether this same run has finished here, and is not to be repeated.

        Ask both before and after the corpus is read. The runs are compared at one of those times.
        """
        arguments = self._arguments
        is_replacing = self._has_unfinished_run()
        is_to_repeat = arguments.overwrite and (is_replacing or not arguments.resume)
        if is_to_repeat or is_corpus_read != self._compares_late:
            return False

        folders.finish_replacing(self._folder)
        if not is_saved_model(model_file(self._folder)):
            return False
        try:
            saved = check_result(self._folder, arguments.keep_shards).run
            if not saved:
                return False
            if changes := self._changes(saved, is_finished=True, with_data=True):
                raise InputError(other_run(self._folder, changes))
        except InputError as error:
            if not is_replacing:  # That unfinished run may be this one.
                self._refuse_unless_overwriting(str(error))
            return False
        lacks_shards = arguments.keep_shards and not (arguments.resume or self._has_shards())
        return not lacks_shards

    @contextmanager
    def claim(self) -> Iterator[str]:
        """Locks the folder and yields the scratch folder. An error keeps what can be resumed."""
        was_unfinished = self._has_unfinished_run()  # That run was allowed to replace the result.
        with folders.writing_into(
            self._folder,
            is_ours=_is_result,
            marker=MODEL,
            overwrite=self._arguments.overwrite or was_unfinished,
            is_spared=self._is_spared,
            discard=[UNFINISHED],
        ) as self._work:
            folders.check_not_a_link(str(self._staged))
            if was_unfinished or self._has_unfinished_run():
                self._find_unfinished_run()
            folders.make_folders_like_result(str(self.unfinished), model_file(self._folder))
            for leftover in Path(self._folder).glob(f"{_WORKER}[0-9]*"):
                remove(str(leftover))
            try:
                with closing_files_on_error():
                    yield str(self.unfinished)
            except BaseException as error:
                if isinstance(error, DivergedError):
                    self._record_file.unlink()
                if not (self._has_unfinished_run() or (self._staged / STAGING).exists()):
                    remove(str(self.unfinished))
                raise

    def can_reuse_shards(self) -> bool:
        """Whether the hidden folder has this run's shards, whole. Damaged ones are removed."""
        if is_intact(str(self._staged)):
            return self._resumed is not None and not self._compares_late
        for name in filter(folders.is_result_name, entries(str(self._staged))):
            remove(str(self._staged / name))
        return False

    def resume(self) -> Record:
        """Goes on with an unfinished run on the same data. It may use up a pipe to compare that.

        Returns the saved values that override this call's: the same options, to their last digit.
        """
        if self._resumed and (changes := self._data_changes(self._resumed)):
            self._refuse_unless_overwriting(other_run(self._folder, changes))
            self._resumed = None
        if not self._resumed:
            return {}
        saved = self._resumed["options"]
        overrides = {name: saved[name] for name in _TAKEN_FROM_RECORD if name in saved}
        self._record["options"] |= overrides
        self._record["version"] = self._resumed["version"]
        return overrides

    def begin(self, defaults: Record, will_sample: bool) -> None:
        """Completes this run's record, and unless it resumes, puts it in place of any other.

        It comes once the corpus is read, so that a mistyped call costs an earlier run nothing. And
        it comes before sampling, so that finished shards are never without their record.
        """
        self._record["defaults"] |= defaults
        self._record["data"] = self._data.describe()
        self._record |= self._timeline.describe()
        if self._resumed:
            sampler = self._resumed.get("defaults", {}).get("sampler")
            if not will_sample or sampler == SAMPLER_VERSION:
                return
            logger.warning("starting afresh: an earlier release's shards cannot be staged again")
        shards = [f"{STAGED}/{name}" for name in entries(str(self._staged))]
        for name in (RUN, CHECKPOINT, *shards):  # The record first: without it, none is used.
            remove(str(self.unfinished / name))
        if shards:
            sync(str(self._staged))  # Or a power cut could leave them beside the new record.
        with replacing(self._record_file) as draft:
            draft.write_text(json.dumps(self._record))

    def check_words(self, words: list[str]) -> None:
        """Refuses words that the result cannot hold. Such a run is not kept: it could never end."""
        try:
            check_writable(words)
        except InputError:
            self._record_file.unlink()
            raise

    def save(self, model: "Word2Vec", staged: str) -> None:
        """Writes the result into the work folder, which `claim` then moves into place."""
        history = {
            name: list(map(float, values))
            for name, values in model.history.history.items()
            if all(isinstance(value, Real) for value in values)
        }
        outcome = {
            "history": history,
            "epochs": model.history.epoch,
            "match": model.word_match,
            "stopped_early": self._callback_names() if model.stop_training else None,
        }
        with ThreadPoolExecutor(1) as thread:
            vectors = thread.submit(write_into, Path(self._work), model.vectors._contents())
            file = os.path.join(self._work, MODEL)
            model.save(file)
            files = vectors.result()
            if self._arguments.keep_shards:
                files[_KEPT_MANIFEST] = checksum_of(Path(staged, MANIFEST))
            add_json(file, RUN, self._record | outcome | {"files": files})
        if self._arguments.keep_shards:
            os.rename(staged, os.path.join(self._work, STAGED))

    def _find_unfinished_run(self) -> None:
        """Reads its record, and takes it for this run unless something shows that it is not."""
        try:
            name = str(self._record_file)
            with naming_damage(name):
                saved = checked_run(name, json.loads(self._record_file.read_bytes()))
        except InputError as error:
            self._refuse_unless_overwriting(str(error))
            return
        with suppress(InputError):  # An old record has no defaults, but its shards show them.
            saved.setdefault("defaults", read_manifest(str(self._staged)).settings)
        if changes := self._changes(saved, is_finished=False, with_data=not self._is_pipe):
            self._refuse_unless_overwriting(other_run(self._folder, changes))
        elif self._arguments.resume is False:
            self._refuse_unless_overwriting(f"{self._folder!r} holds this run; let it resume")
        else:
            self._resumed = saved

    def _changes(self, saved: Record, is_finished: bool, with_data: bool) -> str:
        """Describes how this call differs from a saved run, or returns "" if it does not.

        Only options that both have count: a run on a staged folder has no staging options.
        """
        before, now = saved["options"], self._record["options"]
        if saved["version"] == 1 and "epochs" not in self._arguments.given:
            now = now | {"epochs": 2}  # The default that it began with.
        # An older record lacks the options that came later.
        before = {"step": "auto", "subwords": None, "p": 1.0, "q": 1.0} | before
        if "rows" in before:
            before = {"effort": "normal"} | NO_PHRASES | before

        ignored = [] if is_finished else list(_AFTER_TRAINING)
        in_place = self._record["in_place"]
        if is_finished and in_place and in_place == saved.get("in_place"):
            ignored = ["start_from"]  # The run's result has replaced the model that it began from.
        names = [name for name in before if name in now and name not in ignored]
        defaults = saved.get("defaults", {}) | self._record["defaults"]
        both = (
            {flags([name]): _filled_in(each[name], defaults.get(name)) for name in names}
            for each in (before, now)
        )
        changes = describe_changes(*both)

        if stoppers := saved.get("stopped_early"):
            key = "the callbacks, of which one stopped it,"
            changes = changes or describe_changes({key: stoppers}, {key: self._callback_names()})
        if with_data and not changes:
            return self._data_changes(saved)
        return changes

    def _data_changes(self, saved: Record) -> str:
        """Compares the data. For that it reads the corpus, unless it has been read."""
        now = self._data.describe()
        given = self._arguments.given
        # Version 0.1 did not record a table's layout, and had no options for it.
        if ";" not in saved["data"] and {"header", "columns", "bipartite"}.isdisjoint(given):
            now = now.partition(";")[0]
        if changes := describe_changes({"the data": saved["data"]}, {"the data": now}):
            return changes
        times = self._timeline.describe().get("times")
        return describe_changes({"the clock": saved.get("times", times)}, {"the clock": times})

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
        folders.finish_replacing(str(self._staged))
        work = self._staged / MANIFEST, self._staged / STAGING, self.unfinished / CHECKPOINT
        return self._record_file.exists() and any(map(Path.exists, work))

    def _has_shards(self) -> bool:
        return folders.is_staged(entries(os.path.join(self._folder, STAGED)))

    def _callback_names(self) -> list[str]:
        return [type(each).__name__ for each in self._arguments.callbacks]


def check_result(folder: str, with_shards: bool) -> SavedModel:
    """Returns the model in a folder from `train`, once all of its files are found whole."""
    model = read_model(folder)
    staged = os.path.join(folder, STAGED)
    if model.run:
        Vectors.load(folder, mmap=True)
    if with_shards and folders.is_staged(entries(staged)):
        manifest = read_manifest(staged)
        check_files(staged, [manifest.vocabulary, *manifest.shards])
        if model.checksums.get(_KEPT_MANIFEST) not in (None, checksum_of(Path(staged, MANIFEST))):
            raise InputError(f"{staged!r} has other shards than those that the run kept; move it")
    return model


@contextmanager
def worker_folder(output: str, rank: int) -> Iterator[str]:
    """Yields a scratch folder for a worker other than the chief. No run resumes from it."""
    folder = os.path.join(output, f"{_WORKER}{rank}")
    folders.check_not_a_link(folder)
    remove(folder)
    try:
        folders.make_folders_like_result(folder, model_file(output))
        with never_synced(folder), closing_files_on_error():
            yield folder
    finally:
        remove(folder)


def _is_result(path: str) -> bool:
    folder, name = os.path.split(path)
    if name == STAGED and os.path.isdir(path):
        return all(is_staged_file(os.path.join(path, each)) for each in entries(path))
    # Other programs use these names too, so the model must be one of ours.
    return name in _RESULT and os.path.isfile(path) and is_saved_model(model_file(folder))


def _filled_in(value: Any, default: Any) -> Any:
    """Returns one spelling for an option's default, whether it was left out or written out."""
    if value is not None and not is_same_setting(value, default):
        return value
    return float(f"{default:.6g}") if isinstance(default, float) else default
