"""`train`: stages a corpus, fits a `Word2Vec` on its shards, and saves the result."""

import os
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from types import ModuleType
from typing import TYPE_CHECKING, Any

from .._corpus.vocabulary import check_shares_words
from .._io.errors import check_backend
from .._io.folders import MODEL, STAGED, VECTORS
from .._io.limits import memory_limited, memory_size
from .._io.options import flags, with_signature
from .._io.paths import local_folder
from .._io.process import import_large, import_tensorflow
from .._io.progress import logger, logging_interruption
from .._kernel.shared_step import compile_kernel
from .._staging.stage import Sizes
from .data import open_data
from .loading import ImportTensorFlow, find_cluster, keras_backend, loading_meanwhile
from .options import ModelOptions, TrainArguments
from .output import OutputFolder, folder_for_shards
from .preflight import check_disk_room, check_memory_room, check_temporary_room
from .record import RunRecord
from .start import inspect_start

if TYPE_CHECKING:
    from .._model.word2vec import Word2Vec

# With less, staging must know what TensorFlow takes before it divides the rest.
_AMPLE_MEMORY = 4_000_000_000
_INTERRUPTED = "interrupted; to go on, call train in the same way"


@with_signature(TrainArguments)
def train(*args: Any, **kwargs: Any) -> "Word2Vec":
    """Trains word2vec on a corpus, and returns the model, with its `vectors` and `history`.

        vectors = train("corpus.txt").vectors
        model = train(frame, "out", field="text", vector_size=300)

    `corpus` may also be a folder from `stage`. Without `output`, nothing is left on disk. If
    `output` holds a run of the same corpus and options, it is resumed, or if it is finished, its
    model is returned.
    """
    arguments = TrainArguments(*args, **kwargs)
    with nullcontext() if arguments.output is None else logging_interruption(_INTERRUPTED):
        model = run_training(arguments)
    return model or _with_keras().load_finished(arguments)


def run_training(
    arguments: TrainArguments, importer: ImportTensorFlow = import_tensorflow
) -> "Word2Vec | None":
    """Returns the trained model, or None if the output folder holds this run, finished."""
    try:
        with ExitStack() as cleanup:
            run = _Run(arguments, cleanup, importer)
            run.stop_if_finished(OutputFolder.find_finished_run)
            staged = run.stage()
            model = run.fit(staged)
            run.save(model, staged)
    except _AlreadyFinished:
        tell = logger.info if arguments.resume else logger.warning  # It may surprise.
        tell("nothing to do: the run in %s is finished", arguments.output)
        return None
    return model


class _AlreadyFinished(Exception):
    """Leaves the output folder as it is, which only an exception does."""


def _with_keras() -> ModuleType:
    return import_large(".fit", __package__)


class _Run:
    """The phases of a run. Every worker goes through them, and one's error stops all."""

    def __init__(
        self, arguments: TrainArguments, cleanup: ExitStack, importer: ImportTensorFlow
    ) -> None:
        """Makes every check that need not wait for minutes of staging."""
        self._arguments, self._cleanup, self._importer = arguments, cleanup, importer
        check_backend(keras_backend())
        self._scope, self._cluster = find_cluster(importer, arguments.listen_everywhere)
        self._folder = None if arguments.output is None else local_folder(arguments.output, "train")
        self._output: OutputFolder | None = None  # Only the chief writes there.
        # Not a scratch folder, since the tables outlive the run.
        on_disk = arguments.tables_on_disk
        self._table_dir = (self._folder or tempfile.gettempdir()) if on_disk else None
        with self._cluster.together():
            cleanup.enter_context(memory_limited(arguments.memory))
            if memory_size() < _AMPLE_MEMORY or arguments.start_from is not None:
                importer()
            start = self._start = inspect_start(
                arguments.start_from, arguments.vector_size, self._folder
            )
            arguments.inherit_tokenizer(start.tokenizer)
            settings = arguments.values_of(ModelOptions) | {"seed": arguments.seed}
            settings |= {"vector_size": start.vector_size, "start_from": start.checksum}
            if arguments.step == "numba":  # It spells out the default, so it is the same run.
                settings["step"] = "auto"
            self._data = open_data(arguments, self._folder, start.phrases)
            if self._folder and self._cluster.is_chief:
                record = RunRecord(self._data, start, settings, arguments.given)
                self._output = OutputFolder(self._folder, arguments, record)
            if arguments.callbacks:
                _with_keras().callbacks_for(arguments)
        self._cluster.check_agreement({flags([name]): value for name, value in settings.items()})

    def stop_if_finished(self, find: Callable[[OutputFolder], bool]) -> None:
        with self._cluster.together():
            is_finished = bool(self._output and find(self._output))
        if self._cluster.gather(is_finished)[0]:
            raise _AlreadyFinished

    def stage(self) -> str:
        """Returns the folder with the shards. Checks that the whole run fits before sampling."""
        output, together = self._output, self._cluster.together
        with together():  # The chief first, as it may refuse the folder.
            scratch = output and self._cleanup.enter_context(output.claim(self._cluster.place.size))
        self._adopt_kept_options()
        with ExitStack() as staging:
            with together():
                own = folder_for_shards(self._folder, self._cluster.place.rank)
                scratch = scratch or self._cleanup.enter_context(own)
                reuse = bool(output and output.has_own_shards)
                plan = self._data.plan(os.path.join(scratch, STAGED), reuse)
                sizes, write_shards = staging.enter_context(plan)
            self.stop_if_finished(OutputFolder.find_finished_run_once_read)
            self._adopt_kept_options()
            with together(), staging:
                self._check_fits(sizes, scratch)
                if output:
                    output.resume_or_start(self._data.defaults(sizes))
                loaders = [self._importer]
                # A folder that is staged already may hold pairs for the other kernel.
                needs_kernel = sizes.bytes_to_write > 0 and self._arguments.step != "tensorflow"
                if needs_kernel and memory_size() >= _AMPLE_MEMORY:
                    loaders.append(compile_kernel)
                # Not sooner: reading needs the GIL as much as an import does.
                with loading_meanwhile(*loaders):
                    return write_shards()

    def _adopt_kept_options(self) -> None:
        """Every worker goes on with the values that the run began with, to their last digit."""
        kept = self._output.kept_options if self._output else {}
        vars(self._arguments).update(self._cluster.gather(kept)[0])

    def _check_fits(self, sizes: Sizes, scratch: str) -> None:
        arguments, start = self._arguments, self._start
        if start.words:  # The model keeps them too.
            check_shares_words(start.words, sizes.words)
            sizes = sizes._replace(words=[*{*sizes.words, *start.words}])
        check_memory_room(sizes, start.vector_size, arguments.rows_per_step, self._table_dir)
        if self._output:
            check_disk_room(sizes, start.vector_size, scratch, arguments.tables_on_disk)
            subwords = start.subwords if arguments.subwords is None else arguments.subwords
            check_temporary_room(sizes, start.vector_size, subwords)

    def fit(self, staged: str) -> "Word2Vec":
        arguments, output = self._arguments, self._output
        with self._cluster.together():
            training = _with_keras().Training(
                arguments, self._start, staged, self._table_dir, self._scope
            )
            if output:
                output.check_words(training.model._words())
        del self._start  # Its vectors may map a file that the result replaces.
        training.fit()
        return training.model

    def save(self, model: "Word2Vec", staged: str) -> None:
        with self._cluster.together():
            if self._output:
                self._output.save(model, staged)
            self._cleanup.close()  # Moves the result into place, and removes the scratch folder.
        if self._folder:
            files = (os.path.join(self._folder, name) for name in (VECTORS, MODEL))
            logger.info("%swrote %s and %s", "" if self._output else "worker 0 ", *files)
