"""Shows where a default run's time goes, and the kernel's rate beside a matrix product's."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Annotated, Any

import numpy as np

from ..common.options import Corpus, Rounds
from ..common.processes import VECTORS, scratch_folder
from ..common.rates import medians_in_turns
from ..common.report import Report, Table

STEPS = 8
# A multiply and an add for each dimension, in the score and again in the move, in both halves.
FLOP_PER_PAIR_AND_DIMENSION = 8


@contextmanager
def timed(table: Table, phase: str) -> Iterator[None]:
    wall, busy = time.perf_counter(), time.process_time()
    yield
    wall, busy = time.perf_counter() - wall, time.process_time() - busy
    table.add(phase, f"{wall:.1f}", f"{busy / wall:.1f}")


def seconds_of(work: Callable[[], object]) -> float:
    time.sleep(0.5)  # The other side's threads spin for a while after their work.
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def kernel_table(model: Any, dataset: Any, side: int, rounds: int) -> Table:
    """Times the step alone, on elements that are already in memory."""
    elements = list(dataset.take(STEPS))
    pairs = sum(contexts.shape.num_elements() for (_, contexts), _ in elements)
    matrix = np.random.default_rng(0).random((side, side), np.float32)
    timers = {
        "step": partial(seconds_of, lambda: [model.train_step(each) for each in elements]),
        "product": partial(seconds_of, lambda: matrix @ matrix),
    }
    step, product = medians_in_turns(timers, rounds).values()
    ours = FLOP_PER_PAIR_AND_DIMENSION * model.vector_size * pairs / step
    peak = 2 * side**3 / product
    table = Table("The step, pairs a second", "GFLOP/s", "A matrix product, GFLOP/s", "Share")
    rates = f"{pairs / step:,.0f}", f"{ours / 1e9:.0f}", f"{peak / 1e9:.0f}"
    return table.add(*rates, f"{ours / peak:.0%}")


def run(
    corpus: Corpus,
    side: Annotated[int, "of the square matrices to multiply"] = 4096,
    rounds: Rounds = 9,
) -> Report:
    phases = Table("Phase", "Seconds", "Cores busy")
    with scratch_folder() as folder:
        with timed(phases, "Imports"):
            from w2v_input import Word2Vec, from_shards, stage
        with timed(phases, "Reading, sampling and writing the shards"):
            staged = stage(corpus, folder / "staged")
        with timed(phases, "Making the model and the dataset"):
            model, dataset = Word2Vec.for_shards(staged), from_shards(staged, rows_per_step=6)
            model.compile()
        with timed(phases, "`fit`"):
            model.fit(dataset, epochs=2, verbose=0)
        with timed(phases, "Saving"):
            model.save(folder / "model.keras")
            model.vectors.save(folder / VECTORS)
        return Report({"phases": phases, "kernel": kernel_table(model, dataset, side, rounds)})
