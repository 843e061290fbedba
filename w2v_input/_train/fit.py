"""The part of `train` that needs Keras: its model and its callbacks."""

import gc
import os
from contextlib import AbstractContextManager, closing

import keras

from .._data.from_shards import from_shards
from .._io.defaults import RECIPES
from .._io.errors import InputError
from .._io.files import closing_files_on_error
from .._io.folders import UNFINISHED
from .._io.paths import folder_name
from .._io.progress import logger
from .._model.checkpoint import Checkpoint
from .._model.continuing import WordMatch
from .._model.fit_checks import split_callbacks
from .._model.for_shards import model_for_shards
from .._model.word2vec import Word2Vec
from .._vectors.model_file import read_model
from .._vectors.vectors import Vectors
from .inputs import Start, lost_tokenizer
from .options import TrainArguments
from .progress import EpochProgress
from .smoothing import check_can_smooth, smooth


class Training:
    """A compiled model with its dataset."""

    def __init__(
        self,
        arguments: TrainArguments,
        start: Start,
        staged: str,
        table_dir: str | None,
        scope: AbstractContextManager,
    ) -> None:
        options = {"seed": arguments.seed, "table_dir": table_dir}
        is_chosen = "tokenizer" in arguments.given
        with scope:
            model = model_for_shards(
                Word2Vec, staged, start.vector_size, start.model, options, is_chosen
            )
        if arguments.average_tables is not None:
            model.average_tables = arguments.average_tables
        if arguments.subwords is not None:
            model.subwords = arguments.subwords
        _keep_tokenizer(model, arguments)
        if match := model.word_match:
            logger.info(
                f"starting from {start.model}: matched {match.matched:,} words, added "
                f"{match.added:,} new ones, and kept {match.kept:,} that the new corpus lacks"
                + "; the old words are frozen"
                * isinstance(start.model, Vectors)
            )
        model.compile(
            learning_rate=arguments.learning_rate,
            step=arguments.step,
            threads=arguments.threads,
            jit_compile=arguments.step == "tensorflow" or "auto",  # Keras leaves XLA off on a CPU.
        )
        self.model, self._arguments, self._staged = model, arguments, staged
        self._smoothing = arguments.smoothing
        if arguments.smoothing is None:
            self._smoothing = RECIPES[model._saved_words().kind].smoothing
        elif arguments.smoothing and not model._symmetric:
            raise InputError("--smoothing (smoothing) needs a corpus, or a folder from stage")
        if self._smoothing and not model._cluster.is_alone:
            check_can_smooth(staged)
        self._data = from_shards(staged, rows_per_step=arguments.rows_per_step, seed=arguments.seed)

    def fit(self) -> None:
        epochs = self._arguments.epochs
        callbacks, checkpoint = callbacks_for(self._arguments)
        callbacks.insert(0, progress := EpochProgress(checkpoint, self._arguments.progress))
        has_ended = False
        try:
            with closing(progress), closing_files_on_error():
                self.model.fit(self._data, epochs=epochs, verbose=0, callbacks=callbacks)
            has_ended = not self.model.stop_training
        finally:
            if not has_ended:  # Keras then leaves its iterator, with open shards, in a cycle.
                gc.collect()
        if self._smoothing:
            smooth(self.model, self._staged, self._smoothing, self._arguments.threads)


def callbacks_for(
    arguments: TrainArguments,
) -> tuple[list[keras.callbacks.Callback], Checkpoint | None]:
    """Returns the user's callbacks with the run's own, and the checkpoint among them."""
    callbacks = [*arguments.callbacks]
    if arguments.output is not None:
        unfinished = os.path.join(folder_name(arguments.output), UNFINISHED)
        callbacks.append(Checkpoint(unfinished, every=arguments.checkpoint_every))
    return callbacks, split_callbacks(callbacks)[1]


def load_finished(arguments: TrainArguments) -> Word2Vec:
    """Returns the model in the output folder, with the history of its run."""
    folder = folder_name(arguments.output)
    model = Word2Vec.load(folder, table_dir=folder if arguments.tables_on_disk else None)
    saved, model.history = read_model(folder, check_weights=False).run, keras.callbacks.History()
    model.history.history, model.history.epoch = saved.get("history", {}), saved.get("epochs", [])
    model.word_match = WordMatch(*saved["match"]) if saved.get("match") else None
    _keep_tokenizer(model, arguments)
    return model


def _keep_tokenizer(model: Word2Vec, arguments: TrainArguments) -> None:
    if callable(arguments.tokenizer) and arguments.tokenizer is not lost_tokenizer:
        model._tokenizer = arguments.tokenizer
