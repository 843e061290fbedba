"""A whole step on a CPU: checks a block, and divides each half among threads."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._util.arrays import release
from .checks import check_pairs
from .grouping import Pairs, grouped
from .paging import Pager, Reads, turns
from .pairs import descend
from .simd import as_rows
from .tables import Arrays
from .update import MAX_CONTEXT_SCALE, Update
from .workers import SingleWorker, Totals

# The work of one task. It depends on the block alone, so that not even the loss's rounding
# changes with the number of threads.
_TASK_PAIRS = 1 << 15


class Threads:
    def __init__(self, count: int) -> None:
        self.count, self.pool = count, ThreadPoolExecutor(count, "w2v_input")

    def run(self, calls: Sequence[Callable[[], Any]]) -> list[Any]:
        if len(calls) == 1:  # Waking a thread takes as long as a small step.
            return [calls[0]()]
        running = [self.pool.submit(call) for call in calls]
        try:
            return [each.result() for each in running]
        finally:
            wait(running)  # Even after Ctrl-C, nothing may still be writing to the tables.


class Kernel:
    """Runs steps on padded tables. A block is the three arrays of targets, contexts and labels."""

    def __init__(self, update: Update, vector_size: int, threads: Threads) -> None:
        self._update, self._width, self._threads = update, vector_size, threads
        self._pager = Pager()

    def train(
        self, weights: Arrays, block: Sequence[NDArray], rate: float, workers: SingleWorker
    ) -> Totals:
        """Updates the words and then the contexts. Returns the totals of the words' half."""
        words, contexts, ratio, inertia = weights
        pairs = _checked_pairs(block, len(words), len(contexts))
        rates = np.full(len(words), rate, np.float32)
        if self._update.symmetric:
            rates /= 1 + inertia
            totals = self._half(words, contexts, pairs, rates * self._update.word_rates)
            totals = workers.exchange_words(words[:, : self._width], totals)
            self._half(contexts, words, pairs, rates, ratio)
            workers.exchange_words(contexts[:, : self._width])
            return totals

        targets, cells, labels = workers.all_pairs(pairs)
        sort = partial(grouped, cells, targets, labels, len(inertia))
        sorted_pairs = self._threads.pool.submit(sort).result if cells.size > _TASK_PAIRS else sort
        totals = self._half(words, contexts, pairs, rates)
        totals = workers.exchange_words(words[:, : self._width], totals)
        by_context, positives = sorted_pairs()
        inertia += positives
        scale = np.minimum(MAX_CONTEXT_SCALE, (inertia.sum() / len(words) + 1) / (inertia + 1))
        own = workers.own_contexts(by_context, len(contexts))
        self._half(contexts, words, own, (rate * scale).astype(np.float32))
        workers.exchange_contexts(contexts[:, : self._width])
        return totals

    def measure(self, weights: Arrays, block: Sequence[NDArray]) -> Totals:
        words, contexts, *_ = weights
        pairs = _checked_pairs(block, len(words), len(contexts))
        return self._half(words, contexts, pairs, rates=np.zeros(len(words), np.float32))

    def _half(
        self,
        moving: NDArray,
        frozen: NDArray,
        pairs: Pairs,
        rates: NDArray,
        ratio: NDArray | None = None,
    ) -> Totals:
        """Updates `moving` against `frozen`. With a `ratio`, negatives are reweighted by it."""
        if ratio is None:
            ratio = np.ones(max(len(moving), len(frozen)), np.float32)
        target_weight = np.float32(self._update.negative_weight) * ratio
        shrink, size = np.float32(self._update.shrink), self._pager.decide(moving, frozen)
        ids, tasks = pairs.moving, _tasks(pairs)

        def work(*arguments: Any) -> Totals:
            totals = descend(*arguments)
            if size:
                release(moving)
            return totals

        totals = []
        for turn in turns(frozen, [Reads(pairs.frozen, tasks)], size, self._threads.pool):
            tables, weights = (as_rows(moving), as_rows(turn.frozen)), 1 / ratio[turn.ids]
            given = (*tables, ids, *turn.contexts, pairs.labels, target_weight, weights, rates)
            spans = tasks[turn.tasks].tolist()
            totals += self._threads.run([partial(work, *given, shrink, *span) for span in spans])
        return sum(loss for loss, _ in totals), sum(weight for _, weight in totals)


def _tasks(pairs: Pairs) -> NDArray[np.intp]:
    """Returns each task's range of columns. No two share an id."""
    ids, columns_per_task = pairs.moving, max(1, _TASK_PAIRS // len(pairs.frozen))
    edges = [*dict.fromkeys(ids.searchsorted(ids[::columns_per_task]).tolist()), len(ids)]
    return np.array([edges[:-1], edges[1:]], np.intp).T


def _checked_pairs(block: Sequence[NDArray], vocab_size: int, context_size: int) -> Pairs:
    """Ensures what the kernel assumes: ids in range, and each word's columns side by side."""
    check_pairs(block, vocab_size, context_size)
    targets, contexts, labels = block
    targets, contexts = (np.ascontiguousarray(ids, np.int32) for ids in (targets, contexts))
    pairs = Pairs(targets, contexts, np.broadcast_to(labels.astype(np.float32), contexts.shape))
    return grouped(*pairs, vocab_size)[0] if np.any(targets[1:] < targets[:-1]) else pairs
