"""`train`: resolves the options, stages a corpus, fits a `Word2Vec` on it, and saves the result.

TensorFlow is imported late, so that its import overlaps with sampling the shards. In a cluster,
every worker takes the same steps, but only the chief has an `OutputFolder`.
"""

import json
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import (
    AbstractContextManager,
    ExitStack,
    closing,
    contextmanager,
    nullcontext,
    suppress,
)
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._cluster.cluster import Cluster, Place
from .._corpus.events import Log
from .._corpus.timeline import Timeline
from .._corpus.vocabulary import check_shares_words
from .._io.errors import check_backend
from .._io.files import scratch_folder
from .._io.folders import CHECKPOINT, MODEL, STAGED, VECTORS
from .._io.limits import check_disk, memory_limited, memory_size
from .._io.options import flags, with_signature
from .._io.paths import never_synced
from .._io.process import import_tensorflow, warning_filters_restored
from .._io.progress import logger, logging_interruption, quietly
from .._kernel.shared_step import compile_kernel
from .._kernel.step import check_table_room
from .._staging.manifest import Manifest, read_manifest
from .._staging.stage import Job, Sizes, drafting, read_sizes, summarize
from .._vectors.contents import bucket_count_for
from .inputs import Inputs, defaults_for, resolve
from .options import TrainArguments
from .output import OutputFolder, worker_folder

if TYPE_CHECKING:
    from .._model.word2vec import Word2Vec

Importer = Callable[[], None]  # Imports TensorFlow and Keras.
_INTERRUPTED = "interrupted; to go on, call train in the same way"

# With less memory, TensorFlow is imported first, so that staging sees how much is left.
_AMPLE_MEMORY = 4_000_000_000

# Disk space, in sizes of one table. A checkpoint takes three, and so does the next, or the result.
_TABLES_SAVED = 6
_TABLES_MAPPED = 4  # The two themselves, and the snapshot or their copies on the way into a file.
_BYTES_PER_COUNT = 12
_SPARE_BYTES = 1 << 16
_CODE_BYTES = 150_000_000  # The compiled kernels and graphs of `fit`, as measured.
_STEPS_HELD = 5  # Prefetched, being stitched together, and in use.
_ROWS_READ_AHEAD = 80
_FEWEST_TRIAL_ROWS = 136


class _AlreadyFinished(Exception):
    """Ends a run and leaves the output folder as it is. A plain return would replace the result."""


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
    if model is not None:
        return model
    import_tensorflow()
    from .fit import load_finished

    return load_finished(arguments)


def run_training(
    arguments: TrainArguments, importer: Importer = import_tensorflow, trial_in: str | None = None
) -> "Word2Vec | None":
    """Returns the trained model, or None if the output folder holds this run, finished.

    The trial run for a log works in the scratch folder `trial_in` of the real one.
    """
    check_backend(_keras_backend())
    scope, cluster = find_cluster(importer, arguments.listen_everywhere)
    with suppress(_AlreadyFinished), ExitStack() as cleanup:
        # Resolve the options, with every check that need not wait for minutes of staging.
        with cluster.fail_together():
            cleanup.enter_context(memory_limited(arguments.memory))
            if memory_size() < _AMPLE_MEMORY:
                importer()
            timeline = cleanup.enter_context(closing(Timeline(arguments.seed)))
            inputs = resolve(arguments, timeline)
            folder = inputs.folder
            output = OutputFolder(folder, inputs, timeline) if folder and cluster.is_chief else None
            if arguments.callbacks:  # Then Keras is imported already.
                from .fit import check_callbacks

                check_callbacks(arguments)
        settings = inputs.model_settings()
        cluster.check_agreement({flags([name]): value for name, value in settings.items()})
        _stop_if_finished(cluster, output, is_corpus_read=False)

        # Stage.
        with cluster.fail_together():  # The chief first, as it may refuse the folder.
            scratch = cleanup.enter_context(output.claim()) if output else ""
        with cluster.fail_together():
            if not folder:
                scratch = cleanup.enter_context(scratch_folder(trial_in))
                cleanup.enter_context(never_synced(scratch))
            elif not output:
                scratch = cleanup.enter_context(worker_folder(folder, cluster.place.rank))
        staged = inputs.staged or os.path.join(scratch, STAGED)
        inputs = _stage(inputs, staged, output, cluster, importer)

        # Fit.
        from .fit import Training

        if timeline.events:
            from .trial import fitted_weights, may_contain, with_scoring

            trial = None if trial_in else partial(_trial_run, inputs, staged, scratch)
            weights = fitted_weights(timeline, inputs.start.saved, trial)
            del trial
            may_repeat = may_contain(timeline, inputs.start.saved)
            inputs = inputs._replace(start=inputs.start._replace(may_be_repeated=may_repeat))
        with cluster.fail_together():
            training = Training(inputs, staged, scope)
            lexicon = training.lexicon
            if timeline.events:
                lexicon.saved = with_scoring(lexicon.saved, weights, timeline, inputs)
            if output:
                output.check_words(lexicon.saved.words)
        del inputs  # Like the trial, it holds `start_from`, which may map a file of the result.
        training.fit()

        # Save.
        with cluster.fail_together():
            if output:
                output.save(training.model, staged)
            cleanup.close()  # Moves the result into place, and removes the scratch folder.
        if folder and output:
            files = (os.path.join(folder, name) for name in (VECTORS, MODEL))
            logger.info("wrote %s and %s", *files)
        elif folder:
            logger.info("worker 0 wrote the result")
        return training.model

    tell = logger.info if arguments.resume else logger.warning  # Without it, this may surprise.
    tell("nothing to do: the run in %s is finished", arguments.output)
    return None


def _trial_run(inputs: Inputs, staged: str, scratch: str, log: Log) -> Any:
    """Returns the recommender of a shorter run on `log`, which starts afresh and saves nothing."""
    rows = read_manifest(staged).positive.shape[0]
    arguments = inputs.arguments.with_values(
        corpus=log,
        rows=max(rows // 2, min(rows, _FEWEST_TRIAL_ROWS)),
        epochs=1,
        vector_size=inputs.start.vector_size,
        tables_on_disk=False,  # Ranking would load them anyway. This way, their room is checked.
        output=None,
        start_from=None,
        callbacks=(),
    )
    with quietly():
        model: Any = run_training(arguments, trial_in=scratch)
    return model.recommender


def _stop_if_finished(cluster: Cluster, output: OutputFolder | None, is_corpus_read: bool) -> None:
    """Stops all workers if the chief's folder holds this run, finished."""
    with cluster.fail_together():
        is_finished = output and output.holds_finished_run(is_corpus_read)
    if cluster.gather(is_finished)[0]:
        raise _AlreadyFinished


def _stage(
    inputs: Inputs, staged: str, output: OutputFolder | None, cluster: Cluster, importer: Importer
) -> Inputs:
    """Puts the shards into `staged`, unless they are there, and imports TensorFlow meanwhile.

    Returns the inputs, with the saved values that override this call's if the run resumes.
    """
    with ExitStack() as staging:
        draft = None
        with cluster.fail_together():
            if not (isinstance(inputs.data, Manifest) or (output and output.can_reuse_shards())):
                options = inputs.arguments.with_values(overwrite=True)
                reading = drafting(inputs.data, staged, options, inputs.start.saved.phrases)
                draft = staging.enter_context(reading)
        _stop_if_finished(cluster, output, is_corpus_read=True)

        with cluster.fail_together():
            overrides = output.resume() if output else {}
        arguments = inputs.arguments.with_values(**cluster.gather(overrides)[0])
        inputs = inputs._replace(arguments=arguments)

        with cluster.fail_together(), staging:
            job = Job(draft, arguments) if draft else None
            sizes = job.sizes if job else read_sizes(staged)
            _check_room(inputs, sizes, output)
            if output:
                output.begin(defaults_for(inputs, sizes.vocabulary.counts), job is not None)

            loaders = [importer]
            # A folder that is staged already may hold pairs for the other kernel.
            if job and arguments.step != "tensorflow" and memory_size() >= _AMPLE_MEMORY:
                loaders.append(compile_kernel)
            # Not sooner: reading needs the GIL as much as an import does.
            with preload_in_background(*loaders):
                if job:
                    job.run()
    if job:
        logger.info(summarize(staged))
    return inputs


def _check_room(inputs: Inputs, sizes: Sizes, output: OutputFolder | None) -> None:
    """Checks, before the long work, that there is memory and disk for the whole run."""
    arguments, start = inputs.arguments, inputs.start
    words = sizes.vocabulary.words
    if old := start.saved.words:  # The model keeps them too.
        check_shares_words(old, words)
        words = list({*words, *old})
    rows = _STEPS_HELD * min(arguments.rows_per_step, sizes.rows) + _ROWS_READ_AHEAD
    steps = _CODE_BYTES + 4 * rows * sizes.columns
    check_table_room((len(words), len(words)), start.vector_size, inputs.table_dir, steps)
    if not output:
        return

    tables = _TABLES_SAVED + _TABLES_MAPPED * arguments.tables_on_disk
    needed = sizes.bytes_to_write + tables * 4 * len(words) * start.vector_size
    if (checkpoint := output.unfinished / CHECKPOINT).exists():
        needed -= checkpoint.stat().st_size
    advice = "lower --vector-size, --max-final-vocab or --rows, or choose a folder on another disk"
    check_disk("the shards, the checkpoint and the result", needed, str(output.unfinished), advice)

    # Keras gathers a model's assets in the system's temporary folder, wherever it saves.
    needed = _SPARE_BYTES + len(json.dumps(words)) + _BYTES_PER_COUNT * len(words)
    if start.inherited.get("subwords") if arguments.subwords is None else arguments.subwords:
        needed += 4 * (len(words) + bucket_count_for(len(words))) * start.vector_size
    advice = "free some there, or set TMPDIR to a folder on another disk"
    check_disk("the model's temporary files", needed, tempfile.gettempdir(), advice)


def _keras_backend() -> str:
    """Returns the backend that Keras has, or will choose when it is imported."""
    with suppress(KeyError, AttributeError):  # Another thread may be importing it.
        return sys.modules["keras"].backend.backend()
    if chosen := os.getenv("KERAS_BACKEND"):
        return chosen
    with suppress(OSError, ValueError, LookupError, TypeError):
        settings = Path(os.getenv("KERAS_HOME", "~/.keras"), "keras.json").expanduser()
        return json.loads(settings.read_bytes())["backend"]
    return "tensorflow"


def find_cluster(
    importer: Importer, listen_everywhere: bool
) -> tuple[AbstractContextManager, Cluster]:
    """Returns the model's scope and the cluster. Imports TensorFlow only if there may be one."""
    if "tensorflow" not in sys.modules and not os.getenv("TF_CONFIG"):
        return nullcontext(), Cluster(Place())
    importer()
    from .._cluster.joining import scope_and_cluster

    return scope_and_cluster(listen_everywhere)


@contextmanager
def preload_in_background(*loaders: Callable[[], None]) -> Iterator[None]:
    """Runs each loader on a thread. The body must import nothing large, nor run a user's code."""
    # Numba and the imports both save and restore the warning filters. On two threads, that may
    # leave all warnings hidden, or lose the filter by which requests hides one of urllib3's.
    is_racing = "keras" not in sys.modules
    with (
        warning_filters_restored if is_racing else nullcontext(),
        ThreadPoolExecutor(len(loaders), "w2v_input-load") as pool,
    ):
        loading = [pool.submit(loader) for loader in loaders]
        yield
        for each in loading:
            each.result()
