"""The CPU kernel for any pairs. Each half of a step updates one table while the other is frozen.

A word takes its pairs in groups of `BATCH`, column by column. It scores a group, then moves by
the sum of `rate * error * context` over it, divided by `1 + rate * sum(|error|)`. That damping
leaves small moves as they are, and keeps a large one from overshooting. `shrink` is an L2 penalty
for each pair, applied at the same damped rate.

The small groups of several words are scored in one batch, or most of its lanes would be idle.
"""

from functools import partial
from typing import Any

import numba
import numpy as np
from numpy import float32, uint32, uint64
from numpy.typing import NDArray

from .._io.arrays import release
from .._io.compiling import address_of, compiled
from . import simd
from .paging import Pager, Reads
from .simd import BATCH, as_rows, load, store, total
from .step import MAX_CONTEXT_SCALE, Arrays, Block, Threads, Totals, Update, Workers

# The work of one task. It depends on the block alone, so that not even the loss's rounding
# changes with the number of threads.
_TASK_PAIRS = 1 << 15
# How many pairs early a context's row is requested from memory. Each of a group's two loops asks
# for half of it, so that memory is kept busy during both.
_AHEAD = 32


class PairKernel:
    """Runs steps on padded tables, and divides each half among threads. It checks no id."""

    def __init__(self, update: Update, vector_size: int, threads: Threads) -> None:
        self._update, self._width, self._threads = update, vector_size, threads
        self._pager = Pager(threads.pool)

    def train(self, weights: Arrays, block: Block, rate: float, workers: Workers) -> Totals:
        """Updates the words and then the contexts. Returns the totals of the words' half."""
        words, contexts, ratio, damping = weights
        pairs = _by_target(block, len(words))
        rates = np.full(len(words), rate, np.float32)
        if self._update.symmetric:
            rates /= 1 + damping
            totals = self._half(words, contexts, pairs, rates * self._update.word_rates)
            totals = workers.exchange_words(words[:, : self._width], totals)
            if block.reverse is not None:
                pairs = _by_target(block.for_context_half(), len(words))
            self._half(contexts, words, pairs, rates, ratio)
            workers.exchange_words(contexts[:, : self._width])
            return totals

        targets, cells, labels, _ = workers.all_pairs(pairs)
        sort = partial(_sorted, cells, targets, labels, len(damping))
        sorted_pairs = self._threads.pool.submit(sort).result if cells.size > _TASK_PAIRS else sort
        totals = self._half(words, contexts, pairs, rates)
        totals = workers.exchange_words(words[:, : self._width], totals)
        by_context, positives = sorted_pairs()
        damping += positives
        scale = np.minimum(MAX_CONTEXT_SCALE, (damping.sum() / len(words) + 1) / (damping + 1))
        half = partial(self._half, contexts, words, rates=(rate * scale).astype(np.float32))
        workers.update_contexts(contexts[:, : self._width], by_context, half)
        return totals

    def measure(self, weights: Arrays, block: Block) -> Totals:
        """Returns the block's totals, by half a step at a rate of 0."""
        words, contexts, *_ = weights
        pairs = _by_target(block, len(words))
        return self._half(words, contexts, pairs, rates=np.zeros(len(words), np.float32))

    def gradients(
        self, words: NDArray, contexts: NDArray, block: Block, scale: float
    ) -> tuple[float, NDArray, NDArray]:
        """Returns the block's summed loss, and `scale` times its gradient for each table."""
        pairs = _by_target(block, len(words))
        targets, cells, labels, _ = pairs
        by_context = self._threads.pool.submit(_sorted, cells, targets, labels, len(contexts))
        rates = np.full(max(len(words), len(contexts)), -scale, np.float32)  # Moves go downhill.
        slopes = np.zeros_like(words), np.zeros_like(contexts)
        loss, _ = self._half(words, contexts, pairs, rates, sums=slopes[0])
        self._half(contexts, words, by_context.result()[0], rates, sums=slopes[1])
        return loss, *slopes

    def _half(
        self,
        moving: NDArray,
        frozen: NDArray,
        pairs: Block,
        rates: NDArray,
        ratio: NDArray | None = None,
        sums: NDArray | None = None,
    ) -> Totals:
        """Updates `moving` against `frozen`, or adds the undamped moves to `sums`.

        With a `ratio`, negatives are reweighted by it.
        """
        if ratio is None:
            ratio = np.ones(max(len(moving), len(frozen)), np.float32)
        target_weight = np.float32(self._update.negative_weight) * ratio
        shrink, is_paging = np.float32(self._update.shrink), self._pager.is_needed(moving, frozen)
        ids, tasks = pairs.targets, _tasks(pairs)

        def work(*arguments: Any) -> Totals:
            totals = descend(*arguments)
            if is_paging:
                release(moving)
            return totals

        totals = []
        for batch in self._pager.batches(frozen, [Reads(pairs.contexts, tasks)]):
            tables = map(as_rows, (moving, moving if sums is None else sums, batch.frozen))
            weights = 1 / ratio[batch.ids]
            given = (*tables, ids, *batch.contexts, pairs.labels, target_weight, weights, rates)
            spans = tasks[batch.tasks].tolist()
            totals += self._threads.run([partial(work, *given, shrink, *span) for span in spans])
        return sum(loss for loss, _ in totals), sum(weight for _, weight in totals)


def _tasks(pairs: Block) -> NDArray[np.intp]:
    """Returns each task's range of columns. No two share an id."""
    ids, columns_per_task = pairs.targets, max(1, _TASK_PAIRS // len(pairs.contexts))
    edges = [*dict.fromkeys(ids.searchsorted(ids[::columns_per_task]).tolist()), len(ids)]
    return np.array([edges[:-1], edges[1:]], np.intp).T


def _by_target(block: Block, vocab_size: int) -> Block:
    """Returns the pairs as `descend` takes them: each word's columns side by side."""
    targets, contexts = (np.ascontiguousarray(ids, np.int32) for ids in block[:2])
    labels = block.labels.astype(np.float32)
    if (targets[1:] < targets[:-1]).any():
        return _sorted(targets, contexts, labels, vocab_size)[0]
    return Block(targets, contexts, np.broadcast_to(labels, contexts.shape))


def _sorted(
    moving: NDArray, frozen: NDArray, labels: NDArray, id_count: int
) -> tuple[Block, NDArray[np.float64]]:
    """Returns the pairs as one row sorted by `moving`, and the sum of each moving id's labels.

    The three arrays are broadcast together. An id's pairs stay in order, column by column.
    """
    by_column = [part.flatten("F") for part in np.broadcast_arrays(moving, frozen, labels)]
    moving, frozen, labels = ordered = tuple(map(np.empty_like, by_column))
    _counting_sort(*by_column, *ordered, label_sums := np.zeros(id_count))
    return Block(moving, frozen[np.newaxis], labels[np.newaxis]), label_sums


@compiled
def _counting_sort(
    keys: NDArray,
    ids: NDArray,
    labels: NDArray,
    new_keys: NDArray,
    new_ids: NDArray,
    new_labels: NDArray,
    label_sums: NDArray,
) -> None:
    sizes = np.zeros(len(label_sums), np.int64)
    for i, key in enumerate(keys):
        sizes[key] += 1
        label_sums[key] += labels[i]
    slots = np.cumsum(sizes) - sizes
    for i, key in enumerate(keys):
        slot = slots[key]
        slots[key] += 1
        new_keys[slot], new_ids[slot], new_labels[slot] = key, ids[i], labels[i]


@compiled
def descend(
    moving: NDArray,  # (V,) The table to update, `as_rows`. Only the rows of `targets` are used.
    moved: NDArray,  # What the moves are added to: `moving` itself, except for a gradient.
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
    rows, is_gradient = contexts.shape[0], address_of(moved) != address_of(moving)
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
                simd.prefetch_front(frozen, ids[uint64(batch + _AHEAD) + i])
                context = ids[uint64(batch) + i]
                scores[i] = total(vector * load(frozen, context))
                noise[i] = own_weight * context_weight[context]
            size += more
            words[groups], edges[groups + 1] = word, size
            groups += 1

        truth = load(truths, batch if batch < period else uint32(batch) % uint32(period))
        weights = (truth + (1 - truth) * load(noise, 0)) * (size > lane)
        score = load(scores, 0)
        decayed = simd.decay(score)
        errors = weights * (truth - simd.sigmoid(score, decayed))
        store(pulls, 0, errors)
        store(masses, 0, weights)
        loss += weights * (simd.softplus(score, decayed) - score * truth)
        weight += weights

        for group in range(groups):
            own = range(uint64(edges[group]), uint64(edges[group + 1]))
            if len(own) == BATCH:
                error, mass = total(simd.magnitude(errors)), total(weights)
            else:  # In order, so that the rounding does not depend on the group's lanes.
                error = mass = float32(0)
                for i in own:
                    error, mass = error + abs(pulls[i]), mass + masses[i]
            vector, rate = load(moved, words[group]), rates[words[group]]
            damped = rate if is_gradient else rate / (float32(1) + rate * error)
            if shrink and not is_gradient:
                vector *= 1 / (1 + damped * shrink * mass)
            for i in own:
                simd.prefetch_back(frozen, ids[uint64(batch + _AHEAD) + i])
                vector += pulls[i] * damped * load(frozen, ids[uint64(batch) + i])
            store(moved, words[group], vector)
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
