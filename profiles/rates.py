"""Compares rates on a machine whose speed drifts."""

import os
import statistics
import time
from collections.abc import Callable, Iterable
from pathlib import Path


def median_rates(
    runs: dict[str, Callable[[], int]], rounds: int, before: Callable[[], object] = lambda: None
) -> dict[str, float]:
    """Each run returns how much it did. They take turns, and a first round is not counted."""
    rates: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(1 + rounds):
        for name, run in runs.items():
            before()
            start = time.perf_counter()
            done = run()
            rates[name].append(done / (time.perf_counter() - start))
    return {name: statistics.median(each[1:]) for name, each in rates.items()}


def count_samples(batches: Iterable) -> int:
    def size(batch) -> int:
        has_columns = isinstance(batch, tuple | list) and not isinstance(batch[-1], str)
        return len(batch[-1] if has_columns else batch)

    return sum(map(size, batches))


def drained_in_graph(dataset) -> Callable[[], int]:
    """As `fit` takes batches: with no eager tensors in between."""
    import tensorflow as tf

    @tf.function
    def drain():
        total = 0
        for batch in dataset:
            total += tf.shape(tf.nest.flatten(batch)[-1])[0]
        return total

    return lambda: int(drain())


def evict(paths: Iterable[Path]) -> None:
    """Drops files from the system's cache, so that the next read comes from the disk."""
    for path in paths:
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
