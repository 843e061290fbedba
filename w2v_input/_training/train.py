"""`w2v-input train`."""

import os
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import asdict, dataclass, fields
from typing import Any

import keras

from .._cli.arguments import TEXT_ROWS_PER_STEP, flags
from .._cli.output import report
from .._cli.workers import join_cluster
from .._cluster.cluster import Cluster
from .._model.archive import is_saved_model
from .._model.checkpoint import Checkpoint
from .._model.tables import check_vector_size
from .._model.word2vec import DEFAULT_VECTOR_SIZE, Word2Vec
from .._pipeline.shards import from_shards
from .._shards.contents import is_staged_file
from .._staging.staging import Sizes
from .._util.errors import check_integer, check_positive
from .._util.limits import memory_limited
from .._util.progress import progress_bar
from .._util.seeds import DEFAULT_SEED
from .._util.storage.folders import writing_into
from .._util.storage.names import MODEL, STAGED, UNFINISHED, VECTORS, is_staged
from .._util.storage.paths import entries, local_folder, remove
from .._util.threads import thread_count
from .._vectors.spelling import check_writable
from .data import open_data
from .preflight import check_disk_room, check_memory_room
from .resuming import Run
from .start import Start

_WORKER = ".worker-"  # And a rank: the scratch folder of a worker other than the chief.


@dataclass
class _Training:
    """The options that decide the vectors, apart from those of staging."""

    vector_size: int = DEFAULT_VECTOR_SIZE
    epochs: int = 2
    learning_rate: float | None = None
    rows_per_step: int = TEXT_ROWS_PER_STEP
    average_tables: bool | None = None
    seed: int = DEFAULT_SEED
    start_from: str | None = None  # That model's checksum.

    def __post_init__(self) -> None:
        check_vector_size(self.vector_size)
        check_integer("epochs", self.epochs)
        check_integer("rows_per_step", self.rows_per_step)
        check_integer("seed", self.seed, minimum=0)
        if self.learning_rate is not None:
            check_positive("learning_rate", self.learning_rate)


def run(corpus: Sequence[str], output: str, memory: str | None = None, **options: Any) -> None:
    folder = local_folder(output, "train")
    scope, cluster = join_cluster()
    with ExitStack() as stack:
        with cluster.together():
            stack.enter_context(memory_limited(memory))
        report(write_result(corpus, folder, scope, cluster, **options))


def write_result(
    corpus: Sequence[str],
    folder: str,
    scope: AbstractContextManager,
    cluster: Cluster,
    *,
    threads: int | None = None,
    overwrite: bool = False,
    resume: bool = False,
    checkpoint_every: float | None = None,
    keep_shards: bool = False,
    tables_on_disk: bool = False,
    start_from: str | None = None,
    **options: Any,
) -> str:
    """Returns what there is to say. In a cluster, the result is the chief's to write."""
    with cluster.together():  # Now, not after minutes of staging.
        start = None
        if start_from is not None:
            start = Start.checked(start_from, options.get("vector_size"))
            options |= {"vector_size": start.vector_size, "start_from": start.checksum}
        names = {field.name for field in fields(_Training)} & options.keys()
        training = _Training(**{name: options.pop(name) for name in names})
        threads = thread_count(threads)
        data = open_data(corpus, folder, training.seed, keep_shards, options)
        this_run = Run(folder, data, asdict(training))
        checkpoint = Checkpoint(this_run.unfinished, every=checkpoint_every)
        is_finished = cluster.is_chief and resume and this_run.is_finished(overwrite)
    # Before a chief without --resume clears the checkpoint that the others came for.
    shared = asdict(training) | {"resume": resume}
    cluster.check_agreement({flags([name]): value for name, value in shared.items()})
    if cluster.gather(is_finished)[0]:
        return f"nothing to do: the run in {folder} is finished"
    if not cluster.is_alone and "rows_per_step" not in names:
        report("each step trades both tables, so workers gain only with --rows-per-step 48 or so")

    scratch = str(this_run.unfinished) if cluster.is_chief else _scratch(folder, cluster.place.rank)
    table_dir = scratch if tables_on_disk else None

    def on_read(sizes: Sizes) -> None:
        sizes = sizes._replace(words=max(sizes.words, start.vocab_size if start else 0))
        check_memory_room(sizes, training.vector_size, training.rows_per_step, table_dir)
        if cluster.is_chief:
            check_disk_room(sizes, training.vector_size, folder, tables_on_disk)
            this_run.take_over()

    with ExitStack() as stack:
        with cluster.together():
            is_resumed = False
            if cluster.is_chief:
                work = stack.enter_context(_writing_result(folder, overwrite, keep_shards))
                is_resumed = stack.enter_context(this_run.begun(resume))
                _clear_lost_workers(folder, cluster.place.size)
        with cluster.together():
            if not cluster.is_chief:
                os.makedirs(scratch, exist_ok=True)
                stack.callback(remove, scratch)
            staged = data.staged(os.path.join(scratch, STAGED), is_resumed, threads, on_read)
            with scope:
                model = Word2Vec.for_shards(
                    staged,
                    training.vector_size,
                    start_from=start.file if start else None,
                    seed=training.seed,
                    table_dir=table_dir,
                )
            if training.average_tables is not None:
                model.average_tables = training.average_tables
            if start and model.word_match:
                start.report(model.word_match)
            check_writable(model._words())
            model.compile(learning_rate=training.learning_rate, threads=threads)
            dataset = from_shards(staged, rows_per_step=training.rows_per_step, seed=training.seed)
            if cluster.is_chief:
                this_run.make_resumable()

        callbacks = [_Report(checkpoint), checkpoint]
        model.fit(dataset, epochs=training.epochs, verbose=0, callbacks=callbacks)

        with cluster.together():
            if cluster.is_chief:
                model.save(os.path.join(work, MODEL))
                this_run.sign(os.path.join(work, MODEL))
                model.vectors.save(os.path.join(work, VECTORS))
                if keep_shards:
                    os.rename(staged, os.path.join(work, STAGED))
            stack.close()
    writer = "" if cluster.is_chief else "worker 0 "
    return f"{writer}wrote {os.path.join(folder, VECTORS)} and {os.path.join(folder, MODEL)}"


def _writing_result(folder: str, overwrite: bool, keep_shards: bool) -> AbstractContextManager[str]:
    # Shards that are there already give way only to new ones.
    spare = [STAGED] * (not keep_shards and is_staged(entries(os.path.join(folder, STAGED))))
    return writing_into(
        folder,
        is_ours=_is_result,
        marker=MODEL,
        overwrite=overwrite,
        spare=spare,
        discard=[UNFINISHED],
    )


def _scratch(folder: str, rank: int) -> str:
    return os.path.join(folder, f"{_WORKER}{rank}")


def _clear_lost_workers(folder: str, workers: int) -> None:
    """Those that were killed, and have no successor in this run to clear up after them."""
    for name in entries(folder, hidden=True):
        rank = name.removeprefix(_WORKER)
        if name.startswith(_WORKER) and rank.isdecimal() and int(rank) >= workers:
            remove(_scratch(folder, int(rank)))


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
