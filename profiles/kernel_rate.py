"""Shows where a default run's time goes, and the kernel's rate beside a matrix product's."""

import argparse
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from processes import pin_to_cores
from tables import print_header, print_row, print_setting

CORES, ROUNDS, STEPS, SIDE = 2, 9, 8, 4096
# A multiply and an add for each dimension, in the score and again in the move, in both halves.
FLOP_PER_PAIR_AND_DIMENSION = 8


@contextmanager
def timed(phase: str) -> Iterator[None]:
    wall, busy = time.perf_counter(), time.process_time()
    yield
    wall, busy = time.perf_counter() - wall, time.process_time() - busy
    print_row(phase, f"{wall:.1f}", f"{busy / wall:.1f}")


def seconds_of(work: Callable[[], object]) -> float:
    time.sleep(0.5)  # The other side's threads spin for a while after their work.
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def print_rates(model: Any, dataset: Any) -> None:
    """The step alone, on elements that are already in memory."""
    elements = list(dataset.take(STEPS))
    pairs = sum(contexts.shape.num_elements() for (_, contexts), _ in elements)
    matrix = np.random.default_rng(0).random((SIDE, SIDE), np.float32)
    sides = lambda: [model.train_step(each) for each in elements], lambda: matrix @ matrix
    rounds = [[seconds_of(side) for side in sides] for _ in range(ROUNDS)]
    step, product = map(median, zip(*rounds, strict=True))
    ours = FLOP_PER_PAIR_AND_DIMENSION * model.vector_size * pairs / step
    peak = 2 * SIDE**3 / product
    print_header("The step, pairs a second", "GFLOP/s", "A matrix product, GFLOP/s", "Share")
    rates = f"{pairs / step:,.0f}", f"{ours / 1e9:.0f}", f"{peak / 1e9:.0f}"
    print_row(*rates, f"{ours / peak:.0%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    corpus = parser.parse_args().corpus
    pin_to_cores(CORES)
    print_setting(corpus.name, CORES, "tensorflow", "numba", "numpy")
    print_header("Phase", "Seconds", "Cores busy")
    with tempfile.TemporaryDirectory() as folder:
        with timed("Imports"):
            from w2v_input import Word2Vec, from_shards, stage
        with timed("Reading, sampling and writing the shards"):
            staged = stage(corpus, Path(folder, "staged"))
        with timed("Making the model and the dataset"):
            model, dataset = Word2Vec.for_shards(staged), from_shards(staged, rows_per_step=6)
            model.compile()
        with timed("`fit`"):
            model.fit(dataset, epochs=2, verbose=0)
        with timed("Saving"):
            model.save(Path(folder, "model.keras"))
            model.vectors.save(Path(folder, "vectors.bin"))
        print()
        print_rates(model, dataset)


if __name__ == "__main__":
    main()
