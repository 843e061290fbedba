"""The part of `train` that needs Keras: makes the model, fits it, and smooths a graph's vectors."""

import logging
import math
import os
from contextlib import AbstractContextManager, ExitStack, closing
from typing import Any

import keras
import numpy as np

from .._data.dataset import DatasetOptions
from .._data.from_shards import load_matrix, naming_shards, serve_folder
from .._io.arrays import release, row_slices
from .._io.defaults import RECIPES, text_learning_rate
from .._io.errors import InputError
from .._io.files import array_on_disk, closing_files_on_error
from .._io.folders import UNFINISHED
from .._io.paths import folder_name
from .._io.process import map_ahead, thread_count
from .._io.progress import logger, progress_bar
from .._model.for_shards import WordMatch, model_for_shards
from .._model.word2vec import Word2Vec, parts_of
from .._staging.manifest import read_manifest
from .._staging.shards import file_problems, read_vocabulary_file
from .._trainer.checkpoint import Checkpoint
from .._trainer.loop import split_callbacks
from .._vectors.model_file import read_model
from .._vectors.subwords import weighted_means
from .inputs import Inputs, lost_tokenizer
from .options import TrainArguments

_ENOUGH_CONTEXTS = 2000  # For the mean of an average word, in smoothing.


class Training:
    """A compiled model with its dataset. Making it is the last of a run's checks."""

    def __init__(self, inputs: Inputs, staged: str, scope: AbstractContextManager) -> None:
        arguments, start = inputs.arguments, inputs.start
        options: dict[str, Any] = {"seed": arguments.seed, "table_dir": inputs.table_dir}
        for name in {"average_tables", "subwords"}.intersection(arguments.given):
            options[name] = getattr(arguments, name)
        is_tokenizer_chosen = "tokenizer" in arguments.given
        with scope:
            model = model_for_shards(Word2Vec, staged, start, options, is_tokenizer_chosen)
        _keep_tokenizer(model, arguments)
        if match := model.word_match:
            frozen = "; the old words are frozen" if start.is_frozen else ""
            logger.info(
                f"starting from {arguments.start_from}: matched {match.matched:,} words, added "
                f"{match.added:,} new ones, and kept {match.kept:,} that the corpus lacks{frozen}"
            )
        model.compile(
            learning_rate=arguments.learning_rate,
            step=arguments.step,
            threads=arguments.threads,
            jit_compile=arguments.step == "tensorflow" or "auto",  # Keras leaves XLA off on a CPU.
        )
        trainer, lexicon = parts_of(model)
        self.model, self.lexicon = model, lexicon
        self._arguments, self._staged, self._smoothing = arguments, staged, arguments.smoothing
        if arguments.smoothing is None:
            self._smoothing = RECIPES[lexicon.saved.kind].smoothing
        elif arguments.smoothing and not trainer.symmetric:
            raise InputError("--smoothing (smoothing) needs a corpus, or a folder from stage")
        if trainer.symmetric:  # `fit` would only estimate the rate that the run's record states.
            rows = read_manifest(staged).positive.shape[0]
            trainer.next_default_rate = text_learning_rate(arguments.epochs * rows)
        if self._smoothing and not trainer.cluster.is_alone:
            _check_can_smooth(staged)
        serving = DatasetOptions(rows_per_step=arguments.rows_per_step, seed=arguments.seed)
        # A run that stages its own shards has just written them, or has verified them to resume.
        self._data = serve_folder(staged, serving, is_verified=not inputs.staged)

    def fit(self) -> None:
        arguments = self._arguments
        with closing(_EpochProgress(arguments.progress)) as progress, closing_files_on_error():
            callbacks = [progress, *_callbacks_for(arguments)]
            self.model.fit(self._data, epochs=arguments.epochs, verbose=0, callbacks=callbacks)
        if self._smoothing:
            _smooth(self.model, self._staged, self._smoothing, thread_count(arguments.threads))


def check_callbacks(arguments: TrainArguments) -> None:
    """Refuses now what `fit` would refuse after staging."""
    split_callbacks(_callbacks_for(arguments))


def _callbacks_for(arguments: TrainArguments) -> list[keras.callbacks.Callback]:
    """Returns the user's callbacks, and with an output folder the run's checkpoint."""
    if arguments.output is None:
        return list(arguments.callbacks)
    unfinished = os.path.join(folder_name(arguments.output), UNFINISHED)
    return [*arguments.callbacks, Checkpoint(unfinished, every=arguments.checkpoint_every)]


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
        parts_of(model)[1].tokenizer = arguments.tokenizer


class _EpochProgress(keras.callbacks.Callback):
    """Shows a bar during each epoch and logs its loss. `close` ends the bar after an error."""

    def __init__(self, show: bool | None) -> None:
        super().__init__()
        self._show, self._open_bar = show, ExitStack()

    def on_train_begin(self, logs: dict | None = None) -> None:
        if done := parts_of(self.model)[0].steps_done:
            total = self.params["steps"] * self.params["epochs"]
            logger.info("resuming after step %s of %s", f"{done:,}", f"{total:,}")

    def on_epoch_begin(self, epoch: int, logs: dict | None = None) -> None:
        self._label = f"epoch {epoch + 1}/{self.params['epochs']}"
        bar = progress_bar(self._label, self.params["steps"], " steps", self._show)
        self._bar = self._open_bar.enter_context(bar)

    def on_train_batch_end(self, batch: int, logs: dict | None = None) -> None:
        self._bar.update(batch + 1 - self._bar.n)  # A resumed epoch begins further on.

    def on_epoch_end(self, epoch: int, logs: dict) -> None:
        # Where nobody sees the log, the bar stays to show the loss.
        self._bar.leave = not logger.isEnabledFor(logging.INFO)
        self._bar.set_postfix_str(f"loss {logs['loss']:.4f}", refresh=False)
        self.close()
        logger.info("%s: loss %.4f", self._label, logs["loss"])

    def close(self) -> None:
        self._open_bar.close()


def _check_can_smooth(staged: str) -> None:
    """For training, a worker needs only the shards of its own columns."""
    if problems := file_problems(staged, read_manifest(staged).positive.shards):
        raise InputError(
            f"smoothing needs all positive shards on every worker, and {problems[0]}; copy them, "
            "or give --smoothing 0 (smoothing)"
        )


def _smooth(model: Word2Vec, staged: str, share: float, threads: int) -> None:
    """Sets each word vector to `(1 - share) * itself + share * its contexts' mean word vector`."""
    trainer, manifest = parts_of(model)[0], read_manifest(staged)
    matrix, first_columns = manifest.positive, read_vocabulary_file(staged, manifest)[1].word_edges
    rows_used = math.ceil(_ENOUGH_CONTEXTS / (matrix.shape[1] / manifest.vocab_size))
    words, folder = trainer.weights.as_arrays().words, trainer.weights.folder
    shape = manifest.vocab_size, words.shape[1]
    means = array_on_disk(folder, shape, "f4") if folder else np.empty(shape, "f4")

    def average_band(band: tuple[int, int]) -> None:
        with naming_shards():
            cells = load_matrix(staged, matrix, slice(*band))[:rows_used]
        first, last = first_columns.searchsorted(band)
        starts = len(cells) * (first_columns[first : last + 1] - band[0])
        means[first:last] = weighted_means(
            words, np.ones(cells.size, "f4"), cells.T.ravel(), starts
        )
        release(words)
        release(means)

    bands = sorted({shard.columns for shard in matrix.shards})
    list(map_ahead(average_band, bands, threads, threads))
    shares = np.broadcast_to(np.float32(share) * trainer.word_rates, len(words))  # 0 if frozen.
    with trainer.weights.editing():
        for rows in row_slices(means):
            words[rows] += shares[rows, np.newaxis] * (means[rows] - words[rows])
            release(words)
