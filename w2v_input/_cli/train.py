"""`w2v-input train`."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from .._errors import InputError, check_integer, check_positive
from .._model.archive import is_saved_model
from .._model.tables import check_vector_size
from .._model.word2vec import DEFAULT_VECTOR_SIZE, Word2Vec
from .._pipeline.shards import from_shards
from .._progress import progress_bar
from .._seeds import DEFAULT_SEED
from .._shards.folders import entries, folder_name, is_local, writing_into
from .._shards.manifest import is_staged_file, looks_staged
from .._text.files import find_files
from .._vectors.word2vec_format import check_writable
from . import stage
from .output import report
from .result import MODEL, STAGED, VECTORS

_ROWS_PER_STEP = 6  # Two positive rows and four negative ones.


def run(corpus: Sequence[str], output: str, **options: Any) -> None:
    folder = folder_name(output)
    write_result(corpus, folder, **options)
    report(f"wrote {os.path.join(folder, VECTORS)} and {os.path.join(folder, MODEL)}")


def write_result(
    corpus: Sequence[str],
    folder: str,
    *,
    vector_size: int = DEFAULT_VECTOR_SIZE,
    epochs: int = 3,
    learning_rate: float | None = None,
    seed: int = DEFAULT_SEED,
    threads: int | None = None,
    overwrite: bool = False,
    **staging: Any,
) -> None:
    # Now, not after minutes of staging.
    check_vector_size(vector_size)
    check_integer("epochs", epochs)
    if learning_rate is not None:
        check_positive("learning_rate", learning_rate)
    if not is_local(folder):
        raise InputError(f"train writes to a local folder, got {folder!r}")
    staged = _staged_input(corpus, staging)
    keep_shards = staging.pop("keep_shards", False)
    # Shards that are there already give way only to new ones.
    spare_shards = not keep_shards and looks_staged(os.path.join(folder, STAGED))

    with writing_into(
        folder,
        is_ours=_is_result,
        seal=VECTORS,
        overwrite=overwrite,
        spare=[STAGED] if spare_shards else [],
    ) as work:
        if staged is None:
            # Hidden entries go with the work folder.
            staged = os.path.join(work, STAGED if keep_shards else ".staged")
            files = find_files(corpus, skip=Path(folder))
            stage.run(files, staged, seed=seed, threads=threads, **staging)
        model = Word2Vec.for_shards(staged, vector_size, seed=seed)
        check_writable(model.vectors.index_to_key)
        model.compile(learning_rate=learning_rate, threads=threads)
        dataset = from_shards(staged, rows_per_step=_ROWS_PER_STEP, seed=seed)
        try:
            model.fit(dataset, epochs=epochs, verbose=0, callbacks=[_Report()])
        except tf.errors.DataLossError as error:
            raise InputError(f"a shard in {staged!r} is damaged; stage again") from error
        model.save(os.path.join(work, MODEL))
        model.vectors.save(os.path.join(work, VECTORS))


def _staged_input(corpus: Sequence[str], staging: dict[str, Any]) -> str | None:
    staged = next(filter(looks_staged, map(folder_name, corpus)), None)
    if staged is not None and len(corpus) > 1:
        raise InputError(f"{staged!r} is a staged folder, so it must be the only input")
    if staged is not None and staging:
        flags = ", ".join(f"--{name.replace('_', '-')}" for name in staging)
        raise InputError(f"{staged!r} is already staged, so {flags} cannot apply; give the text")
    return staged


def _is_result(path: str) -> bool:
    if os.path.basename(path) == STAGED and os.path.isdir(path):
        return all(is_staged_file(os.path.join(path, name)) for name in entries(path))
    # Both names are common, so the model vouches for them.
    folder, name = os.path.split(path)
    return (
        name in (VECTORS, MODEL)
        and os.path.isfile(path)
        and is_saved_model(os.path.join(folder, MODEL))
    )


class _Report(keras.callbacks.Callback):
    """A bar during each epoch, and a line after it."""

    def on_epoch_begin(self, epoch: int, logs: dict | None = None) -> None:
        self._label = f"epoch {epoch + 1}/{self.params['epochs']}"
        self._bar = progress_bar(self._label, self.params["steps"], " steps", sys.stderr.isatty())

    def on_train_batch_end(self, batch: int, logs: dict | None = None) -> None:
        self._bar.update()

    def on_epoch_end(self, epoch: int, logs: dict) -> None:
        self._bar.close()
        report(f"{self._label}: loss {logs['loss']:.4f}")
