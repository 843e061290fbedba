"""Draws the inputs of a batch of examples, and fetches their vectors."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from ..._random import permuted, shuffle, stream, uniform
from ..cache import File
from ..npy import for_random_reads, map_npy
from ..shares import Serving
from .lists import Lists


@dataclass
class Fetcher:
    lists: Lists
    table: File
    k: int
    mean: bool
    serving: Serving

    def __call__(self, task: tuple[int, slice]) -> tuple[NDArray, NDArray]:
        """Takes an epoch and a slice of this rank's share."""
        epoch, batch = task
        serving, (starts, rows, vectors) = self.serving, self._mapped
        examples = serving.rank + serving.world_size * np.arange(batch.start, batch.stop)
        if serving.shuffle:
            examples = permuted(examples, self.lists.examples, serving.seed_for(epoch, "order"))
        seed = np.uint64(serving.seed_for(epoch, "draws"))
        inputs, targets = _draw(starts, rows, examples, self.k, seed)
        return (_average if self.mean else _gather)(vectors, inputs), _gather(vectors, targets)

    @cached_property
    def _mapped(self) -> list[NDArray]:
        files = [self.lists.starts, self.lists.rows, self.table]
        mapped = [for_random_reads(map_npy(file.path)) for file in files]
        for file in files:
            file.check_unchanged()
        return mapped

    def __getstate__(self) -> dict[str, Any]:
        """A pickled mapping would be a copy of the file."""
        return {name: value for name, value in vars(self).items() if name != "_mapped"}


def dtype_of_mean(dtype: np.dtype) -> np.dtype:
    return np.dtype(np.float64 if dtype == np.float64 else np.float32)


def _gather(vectors: NDArray, rows: NDArray) -> NDArray:
    # `take` is quicker, but would first copy a table that is stored column by column.
    found = vectors.take(rows, axis=0) if vectors.flags.c_contiguous else vectors[rows]
    return np.ascontiguousarray(found, found.dtype.newbyteorder("="))


def _average(vectors: NDArray, rows: NDArray) -> NDArray:
    if vectors.dtype in (np.float32, np.float64):
        return _average_rows(vectors, rows)
    found = _gather(vectors, rows)  # Numba has no float16.
    return found.mean(axis=1, dtype=dtype_of_mean(found.dtype))


@numba.njit(cache=True, nogil=True)
def _average_rows(vectors: NDArray, rows: NDArray) -> NDArray:
    means = np.zeros((len(rows), vectors.shape[1]), vectors.dtype)
    for i, mean in enumerate(means):
        for row in rows[i]:
            for j, value in enumerate(vectors[row]):
                mean[j] += value
        mean /= rows.shape[1]
    return means


@numba.njit(cache=True, nogil=True)
def _draw(
    starts: NDArray, rows: NDArray, examples: NDArray, k: int, seed: np.uint64
) -> tuple[NDArray, NDArray]:
    """The rows of each example's inputs, (B, k), and of its target, (B,)."""
    inputs, targets = np.empty((len(examples), k), np.intp), np.empty(len(examples), np.intp)
    firsts, counts = starts[examples] + 1, starts[examples + 1] - starts[examples] - 1
    is_taken = np.zeros(counts.max(), np.bool_)
    for i, example in enumerate(examples):
        state, drawn, count = stream(seed, example), inputs[i], counts[i]
        # A short list is used whole as often as it fits. Floyd's algorithm draws the rest.
        whole = k - k % count
        for j in range(whole):
            drawn[j] = j % count
        for j in range(whole, k):
            last = count - (k - j)
            state, chance = uniform(state)
            choice = int(chance * (last + 1))
            drawn[j] = last if is_taken[choice] else choice
            is_taken[drawn[j]] = True
        shuffle(state, drawn)
        for j in range(k):
            is_taken[drawn[j]] = False
            drawn[j] = rows[firsts[i] + drawn[j]]
        targets[i] = rows[firsts[i] - 1]
    return inputs, targets
