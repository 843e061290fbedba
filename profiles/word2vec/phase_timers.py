"""The processes of the benchmarks `phases` and `kernel`: TIMER CORES INPUT FOLDER.

Each leaves its figures in FOLDER.
"""

import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from ..common.processes import VECTORS, Process, scratch_folder
from ..common.rates import medians_in_turns

IMPORTS = "Imports"
_FIGURES = "figures.json"
_STEPS, _ROUNDS, _SIDE = 8, 9, 2048
# A multiply and an add for each dimension, in the score and again in the move, in both halves.
_FLOP_PER_PAIR_AND_DIMENSION = 8


def time_phases(corpus: str, folder: Path) -> dict[str, float]:
    """Returns each phase's seconds. Here they follow each other, where `train` overlaps some."""
    seconds = {}

    @contextmanager
    def timed(phase: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        seconds[phase] = time.perf_counter() - start

    with timed(IMPORTS):
        from w2v_input import Word2Vec, from_shards
        from w2v_input._corpus.corpus import open_corpus
        from w2v_input._io.compiling import permutation
        from w2v_input._staging.options import StagingOptions
        from w2v_input._staging.stage import Job, drafting

        permutation(1, seed=0)  # Numba imports more at its first call.
    options, staged = StagingOptions(corpus, progress=False), str(folder / "staged")
    with ExitStack() as stack:
        with timed("Reading and counting"):
            reading = drafting(open_corpus(corpus, options, None), staged, options)
            job = Job(stack.enter_context(reading), options)
        with timed("Sampling and writing the shards"):
            job.run()
            stack.close()
    with timed("Making the model and the dataset"):
        model, dataset = Word2Vec.for_shards(staged), from_shards(staged, rows_per_step=6)
        model.compile()
    with timed("`fit`"):
        model.fit(dataset, verbose=0)
    with timed("Saving"):
        model.save(folder / "model.keras")
        model.vectors.save(folder / VECTORS)
    return seconds


def time_kernel(staged: str, _: Path) -> dict[str, float]:
    """Times the step on elements that are already in memory, in turns with a matrix product."""
    import numpy as np

    from w2v_input import Word2Vec, from_shards
    from w2v_input._kernel.dealing import NEGATIVES, POSITIVES
    from w2v_input._kernel.step import Workers
    from w2v_input._model.word2vec import parts_of

    model = Word2Vec.for_shards(staged)
    model.compile()
    trainer, blocks = parts_of(model)[0], list(from_shards(staged, rows_per_step=6).take(_STEPS))
    pairs = sum((POSITIVES + NEGATIVES) * targets.shape[1] for (targets, _), _ in blocks)
    matrix = np.random.default_rng(0).random((_SIDE, _SIDE), np.float32)

    def take_steps() -> None:
        # Past the first steps, which publish every row.
        for step, block in enumerate(blocks, 64):
            trainer.schedule.step = step
            trainer.train(trainer.read(block))

    timers = {
        "step": partial(_seconds_of, take_steps),
        "product": partial(_seconds_of, lambda: matrix @ matrix),
    }
    with trainer.fitting(136, 1, Workers()):
        steps, product = medians_in_turns(timers, _ROUNDS).values()
    flop = _FLOP_PER_PAIR_AND_DIMENSION * model.vector_size * pairs
    return {"seconds": steps / len(blocks), "flops": flop / steps, "peak": 2 * _SIDE**3 / product}


def _seconds_of(work: Callable[[], object]) -> float:
    time.sleep(0.2)  # The other side's threads spin for a while after their work.
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def in_a_process(timer: Callable, cores: int, given: object, **variables: str) -> dict[str, float]:
    with scratch_folder() as folder:
        Process(__name__, timer.__name__, cores, given, folder, **variables).wait()
        return json.loads((folder / _FIGURES).read_text())


if __name__ == "__main__":
    name, cores, given, folder = sys.argv[1:]
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(cores)])
    Path(folder, _FIGURES).write_text(json.dumps(globals()[name](given, Path(folder))))
