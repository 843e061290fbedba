"""The training step in TensorFlow ops, for any device.

It is the kernel's damped update in larger groups: a stack of panels where the negatives are shared,
and otherwise all of a word's pairs.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from .._kernel.layout import SharedBlock
from .._kernel.pairs import check_pairs, check_shared
from .._kernel.step import MAX_CONTEXT_SCALE, SingleWorker, Update
from .._trainer.stacks import Slices, slices_for
from .blocks import AnyBlock, Block, as_arrays
from .stacked_descent import StackedBlock, descend_stacks
from .tables import Tables, Variables

# The panels of a slice, times the dimensions. Each takes about 1 KB for its positives. So a CPU's
# slice stays in the cache, and a GPU's is large enough to outlast the launch of its kernels.
_SLICE_SIZE = {"CPU": 3200, "GPU": 51_200}


class Sums(NamedTuple):
    """Sums over the pairs of each vector that is being updated."""

    pull: tf.Tensor  # (N, D) error * frozen vector
    error: tf.Tensor  # (N,) |error|
    loss: tf.Tensor
    weight: tf.Tensor
    label: tf.Tensor


class TensorFlowStep:
    steps_between_reads = 16

    def __init__(
        self, tables: Tables, update: Update, jit_compile: bool, run_eagerly: bool = False
    ) -> None:
        self._tables, self._update = tables, update
        self._device = tf.DeviceSpec.from_string(tables.as_variables().words.device).device_type
        self._sliced: tuple[Sequence[Any], Sequence[Slices]] = (None, None), ()
        traced = partial(
            tf.function, autograph=False, reduce_retracing=True, jit_compile=jit_compile
        )
        self._train: Callable[..., Any] = self._train_on if run_eagerly else traced(self._train_on)
        self._measure: Any = self._measure_on if run_eagerly else traced(self._measure_on)

    def __str__(self) -> str:
        return f"the TensorFlow step on the {self._device}"

    def train(self, block: AnyBlock, rate: float, workers: SingleWorker) -> tf.Tensor:
        rate = tf.convert_to_tensor(rate, tf.float32)
        return self._train(self._tables.as_variables(), self._checked(block), rate)

    def measure(self, block: Block) -> tf.Tensor:
        return self._measure(self._tables.as_variables(), self._checked(block))

    def _checked(self, block: AnyBlock) -> Block | StackedBlock:
        if isinstance(block, Block):
            if not tf.executing_eagerly():
                return block  # A user's own `tf.function` has no values to look at.
            check_pairs(as_arrays(block), *self._tables.sizes)
            return Block(*map(tf.convert_to_tensor, block))
        arrays = SharedBlock(*as_arrays(block))
        check_shared(arrays, self._tables.sizes[0])
        weight = np.float32(self._update.negative_weight * arrays.rows_per_negative)
        slices = self._slices(arrays.targets, arrays.members)
        return StackedBlock(slices, block.positives, block.negatives, weight, block.reverse)

    def _slices(self, targets: NDArray, members: NDArray) -> Sequence[Slices]:
        """Returns the slices for these targets and members, which are the same at every step."""
        if not all(map(np.array_equal, (targets, members), self._sliced[0])):
            size = _SLICE_SIZE.get(self._device, _SLICE_SIZE["GPU"])
            slices = slices_for(targets, members, size // self._tables.vector_size)
            self._sliced = (targets, members), tf.nest.map_structure(tf.constant, slices)
        return self._sliced[1]

    def _measure_on(self, variables: Variables, block: Block) -> tf.Tensor:
        return _totals(self._by_target(block, variables.words, variables.contexts))

    def _train_on(
        self, variables: Variables, block: Block | StackedBlock, rate: tf.Tensor
    ) -> tf.Tensor:
        words, contexts, ratio, inertia = variables
        if self._update.symmetric:
            rate /= 1 + tf.cast(inertia, tf.float32)
        word_rate = rate * self._update.word_rates
        if isinstance(block, StackedBlock):
            totals = self._descend_stacks(block, words, contexts, word_rate, tf.ones(ratio.shape))
            self._descend_stacks(
                block._replace(positives=block.reverse), contexts, words, rate, ratio
            )
            return totals
        sums = self._summed(self._by_target, block, words, contexts)
        self._change(words, self._move, sums, word_rate)
        if self._update.symmetric:
            swapped = self._summed(self._by_target, block, contexts, words, ratio)
            self._change(contexts, self._move, swapped, rate)
        else:
            turned = self._summed(self._by_context, block, contexts, words)
            self._change(inertia, _count, turned.label)
            scale = (tf.reduce_sum(inertia) / words.shape[0] + 1) / (inertia + 1)
            rates = rate * tf.minimum(MAX_CONTEXT_SCALE, tf.cast(scale, tf.float32))
            self._change(contexts, self._move, turned, rates)
        return _totals(sums)

    # `ReplicatedStep` overrides these three.

    def _descend_stacks(self, block: StackedBlock, moving: tf.Variable, *rest: Any) -> tf.Tensor:
        moved, totals = descend_stacks(block, moving, *rest)
        moving.assign(moved)
        return totals

    def _summed(self, terms: Callable[..., Any], block: Any, *tables: Any) -> Any:
        return terms(block, *tables)

    def _change(self, variable: tf.Variable, change: Callable[..., Any], *args: Any) -> None:
        change(variable, *args)

    def _by_target(
        self, block: Block, moving: tf.Tensor, frozen: tf.Tensor, ratio: tf.Tensor | None = None
    ) -> Sums:
        targets, frozen = tf.cast(block.targets, tf.int64), tf.convert_to_tensor(frozen)
        vectors = tf.gather(moving, targets)  # (C, D)

        def add(sums: Sums, ids: tf.Tensor, truth: tf.Tensor) -> Sums:
            factor = 1 if ratio is None else tf.gather(ratio, targets) / tf.gather(ratio, ids)
            return Sums(
                *map(tf.add, sums, self._terms(vectors, tf.gather(frozen, ids), truth, factor))
            )

        by_column = _fold_rows(block, add, _zeros(vectors))
        return Sums(*(tf.math.unsorted_segment_sum(x, targets, moving.shape[0]) for x in by_column))

    def _by_context(self, block: Block, moving: tf.Tensor, frozen: tf.Tensor) -> Sums:
        moving = tf.convert_to_tensor(moving)
        words = tf.gather(frozen, tf.cast(block.targets, tf.int64))  # (C, D)

        def add(sums: Sums, ids: tf.Tensor, truth: tf.Tensor) -> Sums:
            terms = self._terms(tf.gather(moving, ids), words, truth, factor=1)
            return Sums(*map(tf.tensor_scatter_nd_add, sums, repeat(ids[:, tf.newaxis]), terms))

        return _fold_rows(block, add, _zeros(moving))

    def _terms(
        self, vectors: tf.Tensor, others: tf.Tensor, truth: tf.Tensor, factor: tf.Tensor | int
    ) -> Sums:
        """Returns each pair's terms of the sums. `factor` multiplies a negative's weight."""
        scores = tf.reduce_sum(vectors * others, axis=1)
        weights = truth + (1 - truth) * self._update.negative_weight * factor
        errors = weights * (truth - tf.sigmoid(scores))
        losses = weights * tf.nn.sigmoid_cross_entropy_with_logits(truth, scores)
        return Sums(errors[:, tf.newaxis] * others, tf.abs(errors), losses, weights, truth)

    def _move(self, table: tf.Variable, sums: Sums, rate: tf.Tensor) -> None:
        damped = rate / (1 + rate * sums.error)
        kept = 1 / (1 + damped * self._update.shrink * sums.weight)
        table.assign(kept[:, tf.newaxis] * table + damped[:, tf.newaxis] * sums.pull)


def _totals(sums: Sums) -> tf.Tensor:
    return tf.stack([tf.reduce_sum(sums.loss), tf.reduce_sum(sums.weight)])


def _count(inertia: tf.Variable, positives: tf.Tensor) -> None:
    inertia.assign_add(tf.cast(positives, tf.float64))


def _zeros(vectors: tf.Tensor) -> Sums:
    return Sums(tf.zeros_like(vectors), *[tf.zeros_like(vectors[..., 0])] * 4)


def _fold_rows(block: Block, add: Callable[..., Sums], sums: Sums) -> Sums:
    """Adds up a block row by row, so that no tensor has the size of all pairs by dimensions."""
    contexts = tf.cast(block.contexts, tf.int64)
    labels = tf.broadcast_to(tf.cast(block.labels, tf.float32), tf.shape(contexts))
    _, sums = tf.while_loop(
        lambda row, _: row < tf.shape(contexts)[0],
        lambda row, sums: (row + 1, add(sums, contexts[row], labels[row])),
        (0, sums),
        parallel_iterations=1,
    )
    return sums
