"""The processes of the benchmarks that time a run's parts: TIMER CORES INPUT FOLDER MORE.

Each leaves its figures in FOLDER.
"""

import json
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from ..common.processes import VECTORS, Process, pin_to_cores, scratch_folder
from ..common.rates import medians_in_turns

IMPORTS = "Imports"
_FIGURES = "figures.json"
_STEPS, _ROUNDS, _SIDE = 8, 9, 2048
_LATER_STEP = 64  # The first steps publish every row.
# A multiply and an add for each dimension, in the score and again in the move, in both halves.
_FLOP_PER_PAIR_AND_DIMENSION = 8


class Phases(dict[str, float]):
    """Each phase's seconds."""

    @contextmanager
    def timed(self, phase: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self[phase] = time.perf_counter() - start

    def stage(self, corpus: str, staged: str) -> None:
        with self.timed(IMPORTS):
            from w2v_input._corpus.corpus import open_corpus
            from w2v_input._kernel.shared_step import compile_kernel
            from w2v_input._staging.options import StagingOptions
            from w2v_input._staging.stage import Job, drafting

            compile_kernel()  # Numba imports more at its first call.
        options = StagingOptions(corpus, progress=False)
        with ExitStack() as stack:
            with self.timed("Reading and counting"):
                reading = drafting(open_corpus(corpus, options, None), staged, options)
                job = Job(stack.enter_context(reading), options)
            with self.timed("Sampling and writing the shards"):
                job.run()
                stack.close()


def time_without_tensorflow(corpus: str, folder: Path, vector_size: str) -> dict[str, float]:
    from ..scale.numpy_epoch import train

    (phases := Phases()).stage(corpus, staged := str(folder / "staged"))
    with phases.timed("Steps"):
        vectors = train(staged, int(vector_size))
    vectors.save(folder / VECTORS)
    return {f"{name.split()[0]}, s": phases[name] for name in phases if name != IMPORTS}


def time_kernel(staged: str, _: Path) -> dict[str, float]:
    """Times the step on elements that are already in memory, in turns with a matrix product."""
    import numpy as np

    from w2v_input import Word2Vec, from_shards
    from w2v_input._kernel.dealing import ABSENT, NEGATIVES, POSITIVES, Panels
    from w2v_input._kernel.step import Workers
    from w2v_input._model.word2vec import parts_of

    model = Word2Vec.for_shards(staged)
    model.compile()
    trainer, blocks = parts_of(model)[0], list(from_shards(staged, rows_per_step=6).take(_STEPS))
    is_served = Panels(blocks[0][0][0].numpy()[0]).members != ABSENT
    pairs = _STEPS * int(POSITIVES * is_served.sum() + NEGATIVES * is_served[..., 0].sum())
    matrix = np.random.default_rng(0).random((_SIDE, _SIDE), np.float32)

    def take_steps() -> None:
        for step, block in enumerate(blocks, _LATER_STEP):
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


def in_a_process(
    timer: Callable,
    cores: int,
    given: object,
    folder: Path | None = None,
    more: Sequence[object] = (),
    **variables: str,
) -> dict[str, Any]:
    with scratch_folder() as scratch:
        folder = folder or scratch
        Process(__name__, timer.__name__, cores, given, folder, *more, **variables).wait()
        return json.loads((folder / _FIGURES).read_text())


if __name__ == "__main__":
    name, cores, given, folder, *more = sys.argv[1:]
    pin_to_cores(int(cores))
    Path(folder, _FIGURES).write_text(json.dumps(globals()[name](given, Path(folder), *more)))
