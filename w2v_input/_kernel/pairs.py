"""The CPU kernel for any pairs. It does half a step: updates one table while the other is frozen.

A word takes its pairs in groups of `BATCH`, column by column. It scores a group, then moves by
the sum of `rate * error * context` over it, divided by `1 + rate * sum(|error|)`. That damping
leaves small moves as they are, and keeps a large one from overshooting. `shrink` is an L2 penalty
for each pair, applied at the same damped rate.

The small groups of several words are scored in one batch, or most of its lanes would be idle.
"""

from typing import Any

import numba
import numpy as np
from numpy import float32, uint32, uint64
from numpy.typing import NDArray

from .._util.compiling import compiled
from .logistic import decay, magnitude, sigmoid, softplus
from .simd import BATCH, load, prefetch_back, prefetch_front, store, total

# How many pairs early a context's row is requested from memory. Each of a group's two loops asks
# for half of it, so that memory is kept busy during both.
_AHEAD = 32


@compiled
def descend(
    moving: NDArray,  # (V,) The table to update, `as_rows`. Only the rows of `targets` are used.
    frozen: NDArray,  # (V,) The other table, `as_rows`.
    targets: NDArray,  # (C,) Sorted.
    contexts: NDArray,  # (R, C)
    labels: NDArray,  # (R, C)
    target_weight: NDArray,  # (V,) A negative pair weighs `target_weight * context_weight`.
    context_weight: NDArray,  # (V,)
    rates: NDArray,  # (V,)
    shrink: float32,
    start: int,
    stop: int,
) -> tuple[float, float]:
    """Updates the words of columns `start` to `stop`. Returns their summed loss and weight."""
    rows = contexts.shape[0]
    ids = _by_column(contexts, start, stop, uint32)
    labelled = 1 if labels.strides[1] == 0 else stop - start  # One column may stand for all.
    truths, period = _by_column(labels, start, start + labelled, float32), rows * labelled
    scores, noise, pulls, masses = np.zeros((4, BATCH), float32)
    words, edges = np.zeros((2, BATCH + 1), np.intp)  # Of a batch's groups.
    lane = load(np.arange(BATCH).astype(float32), 0)
    loss = weight = lane * 0

    column, word, batch, word_end, end = start, 0, 0, 0, rows * (stop - start)
    while batch < end:
        groups = size = 0
        while batch + size < end:
            if batch + size == word_end:
                word = targets[column]
                while column < stop and targets[column] == word:
                    column += 1
                word_end = (column - start) * rows
            more = min(BATCH, word_end - batch - size)
            if size + more > BATCH:
                break
            vector, own_weight = load(moving, word), target_weight[word]
            for i in range(uint64(size), uint64(size + more)):
                prefetch_front(frozen, ids[uint64(batch + _AHEAD) + i])
                context = ids[uint64(batch) + i]
                scores[i] = total(vector * load(frozen, context))
                noise[i] = own_weight * context_weight[context]
            size += more
            words[groups], edges[groups + 1] = word, size
            groups += 1

        truth = load(truths, batch if batch < period else uint32(batch) % uint32(period))
        weights = (truth + (1 - truth) * load(noise, 0)) * (size > lane)
        score = load(scores, 0)
        decayed = decay(score)
        errors = weights * (truth - sigmoid(score, decayed))
        store(pulls, 0, errors)
        store(masses, 0, weights)
        loss += weights * (softplus(score, decayed) - score * truth)
        weight += weights

        for group in range(groups):
            own = range(uint64(edges[group]), uint64(edges[group + 1]))
            if len(own) == BATCH:
                error, mass = total(magnitude(errors)), total(weights)
            else:  # In order, so that the rounding does not depend on the group's lanes.
                error = mass = float32(0)
                for i in own:
                    error, mass = error + abs(pulls[i]), mass + masses[i]
            vector, rate = load(moving, words[group]), rates[words[group]]
            damped = rate / (float32(1) + rate * error)
            if shrink:
                vector *= 1 / (1 + damped * shrink * mass)
            for i in own:
                prefetch_back(frozen, ids[uint64(batch + _AHEAD) + i])
                vector += pulls[i] * damped * load(frozen, ids[uint64(batch) + i])
            store(moving, words[group], vector)
        batch += size
    return total(loss), total(weight)


@numba.njit
def _by_column(matrix: NDArray, start: int, stop: int, dtype: Any) -> NDArray:
    """Flattens these columns, and repeats their start at the end for reads that overrun."""
    rows = len(matrix)
    size = rows * (stop - start)
    cells = np.empty(size + max(BATCH, _AHEAD), dtype)
    for row in range(rows):
        for column, cell in enumerate(matrix[row, start:stop]):
            cells[uint64(column * rows + row)] = cell
    for i in range(size, len(cells)):
        cells[i] = cells[i - size]
    return cells
