"""`w2v-input train`."""

import os
import sys
from collections.abc import Sequence
from typing import Any

import keras

from .._errors import check_integer, check_positive
from .._limits import check_disk
from .._model.archive import is_saved_model
from .._model.checkpoint import Checkpoint
from .._model.tables import check_table_memory, check_vector_size
from .._model.word2vec import DEFAULT_VECTOR_SIZE, Word2Vec
from .._pipeline.shards import from_shards
from .._progress import progress_bar
from .._seeds import DEFAULT_SEED
from .._shards.contents import is_staged_file
from .._storage.folders import writing_into
from .._storage.names import CHECKPOINT, MODEL, STAGED, UNFINISHED, VECTORS, is_staged
from .._storage.paths import entries, local_folder
from .._threads import thread_count
from .._vectors.word2vec_format import check_writable
from .arguments import TEXT_ROWS_PER_STEP
from .output import report
from .resuming import Run
from .training_data import open_data

_TABLES_ON_DISK = 5  # Two in the checkpoint, two in the model and one in the vectors.


def run(corpus: Sequence[str], output: str, **options: Any) -> None:
    folder = local_folder(output, "train")
    if write_result(corpus, folder, **options):
        report(f"wrote {os.path.join(folder, VECTORS)} and {os.path.join(folder, MODEL)}")
    else:
        report(f"nothing to do: the run in {folder} is finished")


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
    resume: bool = False,
    checkpoint_every: float | None = None,
    keep_shards: bool = False,
    **staging: Any,
) -> bool:
    """Returns False if it was asked to resume a run that is finished."""
    # Now, not after minutes of staging.
    training = {
        "vector_size": check_vector_size(vector_size),
        "epochs": check_integer("epochs", epochs),
        "learning_rate": None
        if learning_rate is None
        else check_positive("learning_rate", learning_rate),
        "seed": check_integer("seed", seed, minimum=0),
    }
    threads = thread_count(threads)
    data = open_data(corpus, folder, seed, keep_shards, staging)
    this_run = Run(folder, data, training)
    checkpoint = Checkpoint(this_run.unfinished, every=checkpoint_every)
    if resume and this_run.is_finished(overwrite):
        return False

    def on_read(vocab_size: int, shard_bytes: int) -> None:
        _check_room(folder, vector_size, vocab_size, shard_bytes)
        this_run.take_over()

    # Shards that are there already give way only to new ones.
    spare = [STAGED] * (not keep_shards and is_staged(entries(os.path.join(folder, STAGED))))
    with (
        writing_into(
            folder,
            is_ours=_is_result,
            seal=MODEL,
            overwrite=overwrite,
            spare=spare,
            discard=[UNFINISHED],
        ) as work,
        this_run.begun(resume) as is_resumed,
    ):
        staged = data.staged(str(this_run.unfinished / STAGED), is_resumed, threads, on_read)
        model = Word2Vec.for_shards(staged, vector_size, seed=seed)
        check_writable(model._words())
        model.compile(learning_rate=learning_rate, threads=threads)
        dataset = from_shards(staged, rows_per_step=TEXT_ROWS_PER_STEP, seed=seed)
        this_run.make_resumable()

        model.fit(dataset, epochs=epochs, verbose=0, callbacks=[_Report(checkpoint), checkpoint])

        model.save(os.path.join(work, MODEL))
        this_run.sign(os.path.join(work, MODEL))
        model.vectors.save(os.path.join(work, VECTORS))
        if keep_shards:
            os.rename(staged, os.path.join(work, STAGED))
    return True


def _check_room(folder: str, vector_size: int, vocab_size: int, shard_bytes: int) -> None:
    check_table_memory(vocab_size, vocab_size, vector_size)
    needed = shard_bytes + _TABLES_ON_DISK * 4 * vocab_size * vector_size
    if os.path.exists(saved := os.path.join(folder, UNFINISHED, CHECKPOINT)):
        needed -= os.path.getsize(saved)
    advice = "lower --vector-size, --max-final-vocab or --rows, or give -o a folder on another disk"
    check_disk("the shards, the checkpoint and the result", needed, folder, advice)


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

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__()
        self._checkpoint = checkpoint

    def on_train_begin(self, logs: dict | None = None) -> None:
        if done := self._checkpoint.steps_done:
            report(
                f"resuming after step {done:,} of {self.params['steps'] * self.params['epochs']:,}"
            )

    def on_epoch_begin(self, epoch: int, logs: dict | None = None) -> None:
        self._label = f"epoch {epoch + 1}/{self.params['epochs']}"
        self._bar = progress_bar(self._label, self.params["steps"], " steps", sys.stderr.isatty())

    def on_train_batch_end(self, batch: int, logs: dict | None = None) -> None:
        self._bar.update()

    def on_epoch_end(self, epoch: int, logs: dict) -> None:
        self._bar.close()
        report(f"{self._label}: loss {logs['loss']:.4f}")
