"""The frozen-context step on a CPU: checks a block and shares it among threads."""

import itertools
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cached_property
from typing import Any, SupportsFloat

import numpy as np
from numpy.typing import NDArray

from .._cluster.worker_group import SingleWorker, Sums
from .._model.blocks import Block
from .._model.tables import Tables
from .._util.arrays import release
from .._util.errors import InputError, check_ids
from .grouping import Pairs, grouped
from .kernel import descend
from .paging import Turn, buffer_rows, turns
from .simd import as_rows
from .update import MAX_CONTEXT_SCALE, Update

# The work of one task. It depends on the block alone, so that not even the loss's rounding
# changes with the number of threads.
_TASK_PAIRS = 1 << 15


class KernelStep:
    def __init__(self, tables: Tables, update: Update, threads: int) -> None:
        self._tables, self._update = tables, update
        self._pool = ThreadPoolExecutor(threads, "w2v_input")

    def train(self, block: Block, rate: SupportsFloat, team: SingleWorker) -> Sums:
        """Returns the summed loss and weight of the pairs, as the words' half met them."""
        words, contexts, ratio, inertia = self._tables.lend()
        width = self._tables.vector_size
        pairs = _checked_pairs(block, len(words), len(contexts))
        rates = np.full(len(words), float(rate), np.float32)
        if self._update.symmetric:
            rates /= 1 + inertia
            sums = team.trade_words(words[:, :width], self._half(words, contexts, pairs, rates))
            self._half(contexts, words, pairs, rates, ratio)
            team.trade_words(contexts[:, :width])
            return sums

        targets, cells, labels = team.all_pairs(pairs)
        turning = self._pool.submit(grouped, cells, targets, labels, len(inertia))
        sums = team.trade_words(words[:, :width], self._half(words, contexts, pairs, rates))
        by_context, positives = turning.result()
        inertia += positives
        scale = np.minimum(MAX_CONTEXT_SCALE, (inertia.sum() / len(words) + 1) / (inertia + 1))
        own = team.own_contexts(by_context, len(contexts))
        self._half(contexts, words, own, (float(rate) * scale).astype(np.float32))
        team.trade_contexts(contexts[:, :width])
        return sums

    def measure(self, block: Block) -> Sums:
        words, contexts, *_ = self._tables.lend()
        pairs = _checked_pairs(block, len(words), len(contexts))
        return self._half(words, contexts, pairs, rates=np.zeros(len(words), np.float32))

    @cached_property
    def _buffer_rows(self) -> int | None:
        """Found in the first step, when the input has taken its memory."""
        return buffer_rows(*self._tables.lend()[:2])

    def _half(
        self,
        moving: NDArray,
        frozen: NDArray,
        pairs: Pairs,
        rates: NDArray,
        ratio: NDArray | None = None,
    ) -> Sums:
        if ratio is None:
            ratio = np.ones(max(len(moving), len(frozen)), np.float32)
        target_weight = np.float32(self._update.negative_weight) * ratio
        shrink, rows = np.float32(self._update.shrink), self._buffer_rows
        # Cuts are moved back to an id's first column, so that no two tasks share an id.
        ids, columns_per_task = pairs.moving, max(1, _TASK_PAIRS // len(pairs.frozen))
        starts = np.unique(np.searchsorted(ids, ids[::columns_per_task]))
        tasks = list(itertools.pairwise([*starts.tolist(), len(ids)]))

        def work(*arguments: Any) -> Sums:
            sums = descend(*arguments)
            if rows:
                release(moving)
            return sums

        sums = []
        for turn in (
            turns(frozen, pairs.frozen, tasks, rows, self._pool)
            if rows
            else [Turn(tasks, frozen, pairs.frozen, slice(None))]
        ):
            tables, weights = (as_rows(moving), as_rows(turn.frozen)), 1 / ratio[turn.ids]
            given = (*tables, ids, turn.contexts, pairs.labels, target_weight, weights, rates)
            running = [self._pool.submit(work, *given, shrink, *task) for task in turn.tasks]
            try:
                sums += [task.result() for task in running]
            finally:
                wait(running)  # Even after Ctrl-C, nothing may still be writing to the tables.
        return sum(loss for loss, _ in sums), sum(weight for _, weight in sums)


def _checked_pairs(block: Block, vocab_size: int, context_size: int) -> Pairs:
    """The kernel trusts its input: ids in range, and each word's columns side by side."""
    targets, contexts, labels = (np.asarray(memoryview(part)) for part in block)
    check_ids("targets", targets, vocab_size)
    check_ids("contexts", contexts, context_size)
    if not np.all(valid := (labels >= 0) & (labels <= 1)):
        raise InputError(f"labels must be from 0 to 1, got {labels[~valid][0]}")
    targets, contexts = (np.ascontiguousarray(ids, np.int32) for ids in (targets, contexts))
    pairs = Pairs(targets, contexts, np.broadcast_to(labels.astype(np.float32), contexts.shape))
    return grouped(*pairs, vocab_size)[0] if np.any(targets[1:] < targets[:-1]) else pairs
