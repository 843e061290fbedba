"""`w2v-input train`.

The shards and the checkpoint lie in a hidden folder that outlives an interruption, with a record
of the run's options and data. The finished model takes that record over.
"""

import json
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import keras

from .._errors import DivergedError, InputError, check_integer, check_positive, check_same_run
from .._limits import check_disk
from .._model.archive import add_member, is_saved_model, read_member
from .._model.checkpoint import Checkpoint
from .._model.tables import check_table_memory, check_vector_size
from .._model.word2vec import DEFAULT_VECTOR_SIZE, Word2Vec
from .._pipeline.shards import from_shards
from .._progress import progress_bar
from .._seeds import DEFAULT_SEED
from .._shards.contents import is_staged_file
from .._storage.files import replacing
from .._storage.folders import finish_replacing, writing_into
from .._storage.names import MODEL, STAGED, UNFINISHED, VECTORS, is_staged
from .._storage.paths import entries, local_folder, remove
from .._threads import thread_count
from .._vectors.word2vec_format import check_writable
from .arguments import TEXT_ROWS_PER_STEP, flags
from .output import report
from .training_data import Shards, Text, open_data

_RECORD = "run.json"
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
    unfinished = Path(folder, UNFINISHED)
    checkpoint = Checkpoint(unfinished, every=checkpoint_every)
    data = open_data(corpus, folder, seed, keep_shards, staging)
    options = {flags([name]): value for name, value in (data.options | training).items()}
    if resume and _is_finished(folder, options, data, overwrite):
        return False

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
        _kept_if_resumable(unfinished),
    ):
        if resume and (saved := _read_record(unfinished)):
            _check_same(folder, saved, options, data)
        else:
            _clear(unfinished)
        staged = data.staged(
            str(unfinished / STAGED), threads, partial(_check_room, folder, vector_size)
        )
        model = Word2Vec.for_shards(staged, vector_size, seed=seed)
        check_writable(model.vectors.index_to_key)
        model.compile(learning_rate=learning_rate, threads=threads)
        dataset = from_shards(staged, rows_per_step=TEXT_ROWS_PER_STEP, seed=seed)
        record = {"options": options, "data": data.describe()}
        with replacing(unfinished / _RECORD) as draft:
            draft.write_text(json.dumps(record))

        model.fit(dataset, epochs=epochs, verbose=0, callbacks=[_Report(checkpoint), checkpoint])

        model.save(os.path.join(work, MODEL))
        add_member(os.path.join(work, MODEL), _RECORD, record)
        model.vectors.save(os.path.join(work, VECTORS))
        if keep_shards:
            os.rename(staged, os.path.join(work, STAGED))
    return True


def _is_finished(folder: str, options: dict, data: Text | Shards, overwrite: bool) -> bool:
    finish_replacing(folder)
    saved = read_member(os.path.join(folder, MODEL), _RECORD)
    if (
        not saved
        or Path(folder, UNFINISHED, _RECORD).exists()
        or not Path(folder, VECTORS).exists()
    ):
        return False
    try:
        _check_same(folder, saved, options, data)
    except InputError:
        if overwrite:
            return False
        raise
    return True


def _check_same(folder: str, saved: dict, options: dict, data: Text | Shards) -> None:
    # The options first, as that takes no reading. Text has more of them than shards have.
    shared = {name: value for name, value in saved["options"].items() if name in options}
    check_same_run(folder, shared, options)
    check_same_run(folder, {"the data": saved["data"]}, {"the data": data.describe()})


def _read_record(unfinished: Path) -> dict | None:
    try:
        return json.loads((unfinished / _RECORD).read_bytes())
    except FileNotFoundError:
        return None
    except ValueError as error:
        raise InputError(
            f"{str(unfinished / _RECORD)!r} is damaged; start again, without --resume"
        ) from error


def _clear(unfinished: Path) -> None:
    # The record goes first: without it, the rest is never used.
    with suppress(FileNotFoundError):
        (unfinished / _RECORD).unlink()
        report("starting afresh; --resume would have continued the unfinished run")
    remove(str(unfinished))
    unfinished.mkdir()


@contextmanager
def _kept_if_resumable(unfinished: Path) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        if isinstance(error, DivergedError):
            (unfinished / _RECORD).unlink()
        if not (unfinished / _RECORD).exists():
            remove(str(unfinished))
        raise


def _check_room(folder: str, vector_size: int, vocab_size: int, shard_bytes: int) -> None:
    check_table_memory(vocab_size, vocab_size, vector_size)
    needed = shard_bytes + _TABLES_ON_DISK * 4 * vocab_size * vector_size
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
