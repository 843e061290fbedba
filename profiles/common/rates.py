"""Compares rates on a machine whose speed drifts."""

import os
import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

Key = TypeVar("Key")


def medians_in_turns(runs: Mapping[Key, Callable[[], float]], rounds: int) -> dict[Key, float]:
    """The runs take turns, so that drift affects them alike. A first round is not counted."""
    _, *counted = ({name: run() for name, run in runs.items()} for _ in range(1 + rounds))
    return {name: statistics.median(each[name] for each in counted) for name in runs}


def median_rates(
    runs: Mapping[Key, Callable[[], int]], rounds: int, before: Callable[[], object] = lambda: None
) -> dict[Key, float]:
    """Each run returns how much it did. `before` is called before each, and is not timed."""

    def rate(run: Callable[[], int]) -> float:
        before()
        start = time.perf_counter()
        return run() / (time.perf_counter() - start)

    return medians_in_turns({name: partial(rate, run) for name, run in runs.items()}, rounds)


def count_samples(batches: Iterable) -> int:
    def size(batch: Any) -> int:
        has_columns = isinstance(batch, tuple | list) and not isinstance(batch[-1], str)
        return len(batch[-1] if has_columns else batch)

    return sum(map(size, batches))


def drained_in_graph(dataset: Iterable) -> Callable[[], int]:
    """As `fit` takes batches: with no eager tensors in between."""
    import tensorflow as tf

    @tf.function
    def drain() -> tf.Tensor:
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
