"""`train`: stages a corpus, fits a `Word2Vec` on its shards, and saves the result."""

import os
import tempfile
from contextlib import ExitStack, closing
from typing import Any

from .._cluster.joining import join_cluster
from .._model.checkpoint import Checkpoint
from .._model.fitting import split_callbacks
from .._model.word2vec import Word2Vec
from .._pipeline.shards import from_shards
from .._util.limits import memory_limited
from .._util.options import flags, with_signature
from .._util.progress import logger
from .._util.storage.names import MODEL, STAGED, UNFINISHED, VECTORS
from .._util.storage.paths import local_folder
from .._vectors.writing import check_writable
from .data import open_data
from .options import ModelOptions, TrainArguments
from .output import OutputFolder, load_finished, scratch_folder
from .preflight import check_disk_room, check_memory_room
from .progress import EpochProgress
from .start import Start


@with_signature(TrainArguments)
def train(*args: Any, **kwargs: Any) -> Word2Vec:
    """Trains word2vec on a corpus, and returns the model, with its `vectors` and `history`.

        vectors = train("corpus.txt").vectors
        model = train(frame, "out", field="text", vector_size=300)

    `corpus` may also be a folder from `stage`. Without `output`, nothing is left on disk. If
    `output` holds the finished result of the same corpus and options, that model is returned.
    """
    arguments = TrainArguments(*args, **kwargs)
    model = run_training(arguments, accept_finished=True)
    return load_finished(arguments) if model is None else model


def run_training(arguments: TrainArguments, accept_finished: bool) -> Word2Vec | None:
    """Returns None if the output folder holds this run, finished. Only the chief writes there."""
    scope, cluster = join_cluster()
    folder = None if arguments.output is None else local_folder(arguments.output, "train")
    with ExitStack() as stack:
        with cluster.together():  # Every check that need not wait for minutes of staging.
            stack.enter_context(memory_limited(arguments.memory))
            start = Start.checked(arguments.start_from, arguments.vector_size)
            settings = arguments.values_of(ModelOptions) | {"seed": arguments.seed}
            settings |= {"vector_size": start.vector_size, "start_from": start.checksum}
            data, callbacks, output = open_data(arguments, folder), [*arguments.callbacks], None
            if folder:
                every = arguments.checkpoint_every
                callbacks.append(Checkpoint(os.path.join(folder, UNFINISHED), every=every))
                output = (
                    OutputFolder(folder, arguments, data, settings) if cluster.is_chief else None
                )
            _, checkpoint = split_callbacks(callbacks)
            is_finished = output is not None and output.is_finished(accept_finished)
        # Before a chief without `resume` clears the checkpoint that the others came for.
        shared = settings | {"resume": arguments.resume}
        cluster.check_agreement({flags([name]): value for name, value in shared.items()})
        if cluster.gather(is_finished)[0]:
            # Unless it was asked for, the user may have expected training.
            tell = logger.info if arguments.resume else logger.warning
            tell("nothing to do: the run in %s is finished", folder)
            return None
        if not cluster.is_alone and "rows_per_step" not in arguments.given:
            logger.warning("each step sends both tables, so workers need --rows-per-step 48 or so")

        with cluster.together():
            if output:
                scratch = stack.enter_context(output.claimed(cluster.place.size))
        with cluster.together():
            if not output:
                scratch = stack.enter_context(scratch_folder(folder, cluster.place.rank))
            table_dir = scratch if arguments.tables_on_disk else None
            reuse = output is not None and output.is_resumed
            with data.staging(os.path.join(scratch, STAGED), reuse) as (staged, sizes):
                sizes = sizes._replace(words=max(sizes.words, start.vocab_size))
                check_memory_room(sizes, start.vector_size, arguments.rows_per_step, table_dir)
                if output:
                    check_disk_room(sizes, start.vector_size, scratch, arguments.tables_on_disk)
                    output.take_over()
            with scope:
                model = start.make_model(staged, arguments, table_dir)
            dataset = from_shards(
                staged, rows_per_step=arguments.rows_per_step, seed=arguments.seed
            )
            if folder:
                check_writable(model._words())
            if output:
                output.make_resumable()

        progress = stack.enter_context(closing(EpochProgress(checkpoint, arguments.progress)))
        model.fit(dataset, epochs=arguments.epochs, verbose=0, callbacks=[progress, *callbacks])

        with cluster.together():
            if output:
                output.save(model, staged)
            stack.close()
    if table_dir:  # The tables' files have no names, and so outlive the scratch folder.
        model._tables.folder = os.path.abspath(folder or tempfile.gettempdir())
    if folder:
        files = (os.path.join(folder, name) for name in (VECTORS, MODEL))
        logger.info("%swrote %s and %s", "" if output else "worker 0 ", *files)
    return model
