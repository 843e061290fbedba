"""The training step in TensorFlow ops, on one device or on those of a strategy.

It is the kernel's damped update in larger groups: a stack of panels where the negatives are shared,
and otherwise all of a word's pairs.

A *stack* is a few consecutive panels of one cohort, whose words take them in a single move. A
*slice* is a bounded number of stacks of one depth, all of different cohorts. So no word occurs
twice in a slice, and its rows can be written without adding up.

For a slice of G stacks of P panels, with D dimensions, each line is one batched matrix product:

    scores (G, 132, 16 P) = vectors (G, 132, D) @ negatives (G, 16 P, D)^T
    pulls (G, 132, D) = errors (G, 132, 16 P) @ negatives (G, 16 P, D)

No tensor of vectors is larger than a slice's positives, whatever the size of the corpus.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise, repeat
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from .._cluster.exchange import noticing_lost_workers
from .._cluster.joining import outside_strategies
from .._kernel.dealing import (
    ABSENT,
    NEGATIVES,
    POSITIVES,
    SINGLE_COLUMNS,
    SPAN,
    Panels,
    SharedBlock,
)
from .._kernel.step import MAX_CONTEXT_SCALE, Block, Update
from .weights import Variables, Weights

# A slice's panels, times their span and the dimensions. Each takes about 1 KB for its positives. A
# CPU's slice stays in the cache, and a GPU's is large enough to outlast the launch of its kernels.
SLICE_SIZE = {"CPU": 3200, "GPU": 204_800}
# From this panel of a cohort on, stacks have this depth. A deep stack is damped more, which suits
# frequent words alone. Shallow ones throughout would make their cohort a long chain of slices.
# Each range holds a whole number of its stacks.
_DEPTHS = {0: 1, 4: 4, SINGLE_COLUMNS: 2, SINGLE_COLUMNS + 10: 16}


class Slices(NamedTuple):
    """N slices of G stacks of P panels each, padded with ABSENT. It holds tensors or arrays."""

    words: Any  # (N, G, COHORT)
    columns: Any  # (N, G, COHORT, P, 1 or SPAN)
    panels: Any  # (N, G, P)


class StackedBlock(NamedTuple):
    """A `SharedBlock` with its panels in slices."""

    slices: Sequence[Slices]
    positives: tf.Tensor
    negatives: tf.Tensor
    negative_weight: tf.Tensor  # Of one pair.
    reverse: tf.Tensor


class Sums(NamedTuple):
    """Sums over the pairs of each vector that is being updated."""

    pull: tf.Tensor  # (N, D) error * frozen vector
    error: tf.Tensor  # (N,) |error|
    loss: tf.Tensor
    weight: tf.Tensor
    label: tf.Tensor


def default_device() -> tf.DeviceSpec:
    return tf.DeviceSpec.from_string(tf.Variable(0.0).device)


class TensorFlowStep:
    """`train` and `measure` take a checked block, and return its summed loss and summed weight.

    It runs on the device that was the default when it was made. On the first CPU it trains the
    layer's variables, and on any other device variables of its own.
    """

    def __init__(
        self, weights: Weights, update: Update, jit_compile: bool, run_eagerly: bool = False
    ) -> None:
        self._weights, self._update = weights, update
        self._device = default_device()
        self._variables: Variables = ()
        self._home: Variables = ()  # The same, or under a strategy the first device's.
        self._panels: Panels | None = None
        self._slices: Sequence[Slices] = ()  # Of those panels.
        traced = partial(
            tf.function, autograph=False, reduce_retracing=True, jit_compile=jit_compile
        )
        self._train: Callable[..., Any] = self._train_on if run_eagerly else traced(self._train_on)
        self._measure: Any = self._measure_on if run_eagerly else traced(self._measure_on)

    def __str__(self) -> str:
        return f"the TensorFlow step on the {self._device.device_type}"

    def train(self, block: Block | SharedBlock, rate: float) -> tf.Tensor:
        with outside_strategies(), tf.device(self._device):
            work = self._as_tensors(block)
            return self._train(self._on_device(), work, tf.constant(rate, tf.float32))

    def measure(self, block: Block) -> tf.Tensor:
        with outside_strategies(), tf.device(self._device):
            return self._measure(self._on_device(), self._as_tensors(block))

    def _on_device(self) -> Variables:
        is_first_cpu = (self._device.device_type, self._device.device_index) == ("CPU", 0)
        return self._weights.as_variables() if is_first_cpu else self._own_variables()

    def _own_variables(self) -> Variables:
        """Moves the weights into variables of the current strategy, unless they are there."""
        if self._weights.home is self._home:
            return self._variables
        if not self._variables:
            self._variables = tuple(map(tf.Variable, self._weights.read()))
        else:
            for variable, value in zip(self._variables, self._weights.read(), strict=True):
                variable.assign(value)
        local = tf.distribute.get_strategy().experimental_local_results
        self._home = tuple(local(each)[0] for each in self._variables)
        self._weights.move_to(self._home)
        return self._variables

    def _as_tensors(self, block: Block | SharedBlock) -> Block | StackedBlock:
        if isinstance(block, Block):
            return Block(*(tf.constant(part) for part in block if part is not None))
        if block.panels is not self._panels:
            size = SLICE_SIZE.get(self._device.device_type, SLICE_SIZE["GPU"])
            slices = slices_for(block.panels, size // self._weights.vector_size)
            self._panels, self._slices = block.panels, tf.nest.map_structure(tf.constant, slices)
        weight = np.float32(self._update.negative_weight * block.rows_per_negative)
        parts = block.positives, block.negatives, weight, block.reverse
        return StackedBlock(self._slices, *map(tf.constant, parts))

    def _measure_on(self, variables: Variables, block: Block) -> tf.Tensor:
        return _totals(self._by_target(block, *variables[:2]))

    def _train_on(
        self, variables: Variables, block: Block | StackedBlock, rate: tf.Tensor
    ) -> tf.Tensor:
        words, contexts, ratio, damping = variables
        if self._update.symmetric:
            rate /= 1 + tf.cast(damping, tf.float32)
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
            pairs = block.for_context_half()
            swapped = self._summed(self._by_target, pairs, contexts, words, ratio)
            self._change(contexts, self._move, swapped, rate)
        else:
            by_context = self._summed(self._by_context, block, contexts, words)
            self._change(damping, _add_counts, by_context.label)
            scale = (tf.reduce_sum(damping) / words.shape[0] + 1) / (damping + 1)
            rates = rate * tf.minimum(MAX_CONTEXT_SCALE, tf.cast(scale, tf.float32))
            self._change(contexts, self._move, by_context, rates)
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
        """Sums up each target's pairs. With a `ratio`, negatives are reweighted by it."""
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


def _add_counts(damping: tf.Variable, positives: tf.Tensor) -> None:
    damping.assign_add(tf.cast(positives, tf.float64))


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


class ReplicatedStep(TensorFlowStep):
    """Each replica has a copy of the tables, and works out the changes from its own pairs.

    Those are added up across all replicas, and every copy takes the same move.
    """

    def __init__(
        self, weights: Weights, update: Update, strategy: tf.distribute.Strategy, jit_compile: bool
    ) -> None:
        super().__init__(weights, update, jit_compile=False)  # XLA takes each replica's part.
        self._strategy, self._jit_compile = strategy, jit_compile

    def __str__(self) -> str:
        return f"the TensorFlow step on {self._strategy.num_replicas_in_sync} devices"

    def train(self, block: Block | SharedBlock, rate: float) -> tf.Tensor:
        with outside_strategies():
            work = self._as_tensors(block)
            with self._strategy.scope(), noticing_lost_workers():
                return self._train(self._own_variables(), work, tf.constant(rate, tf.float32))

    def measure(self, block: Block) -> tf.Tensor:
        """On the CPU, since mirroring the weights would need all workers."""
        return self._measure(self._weights.as_variables(), self._as_tensors(block))

    def _descend_stacks(self, block: StackedBlock, moving: tf.Variable, *rest: Any) -> tf.Tensor:
        def change(block: StackedBlock, before: tf.Tensor, *rest: Any) -> tuple:
            after, totals = descend_stacks(block, before, *rest)
            return after - before, totals

        moves, totals = self._summed(change, block, moving, *rest)
        self._change(moving, lambda table, moves: table.assign_add(moves), moves)
        return tf.identity(totals)

    def _summed(self, terms: Callable[..., Any], block: Any, *tables: Any) -> Any:
        strategy = self._strategy
        compiled = tf.function(terms, autograph=False, jit_compile=self._jit_compile)
        count = len(strategy.extended.worker_devices)

        def own_part(block: Any) -> Any:
            index = tf.distribute.get_replica_context().replica_id_in_sync_group % count
            own = _every_nth(block, slice(index, None, count))
            return compiled(own, *map(tf.convert_to_tensor, tables))

        parts = strategy.run(tf.autograph.experimental.do_not_convert(own_part), (block,))
        sums = strategy.extended.batch_reduce_to("SUM", [(part, tables[0]) for part in parts])
        return tf.nest.pack_sequence_as(parts, sums)

    def _change(self, variable: tf.Variable, change: Callable[..., Any], *args: Any) -> None:
        self._strategy.extended.update(variable, change, args)


def _every_nth(block: Block | StackedBlock, own: slice) -> Block | StackedBlock:
    """Deals out columns, or each cohort's words, so that all have as many of the frequent ones."""
    if isinstance(block, Block):
        labels = tf.broadcast_to(block.labels, tf.shape(block.contexts))
        return block._replace(labels=labels).columns(own)
    slices = [Slices(s.words[:, :, own], s.columns[:, :, own], s.panels) for s in block.slices]
    return block._replace(slices=slices)


def slices_for(served: Panels, most_panels: int) -> list[Slices]:
    """Returns the slices of each depth.

    A word's moves, and their order, do not depend on `most_panels` or on the other words.
    """
    targets, members, cohorts = served.targets, served.members, served.cohorts
    first, counts = np.unique(cohorts, return_index=True, return_counts=True)[1:]
    places = np.arange(len(cohorts)) - first.repeat(counts)
    members = np.vstack([members, np.full_like(members[:1], ABSENT)])  # For index ABSENT.
    slices = []
    for start, stop in pairwise([*_DEPTHS, len(places)]):
        depth, span = _DEPTHS[start], 1 if start < SINGLE_COLUMNS else SPAN
        tops = np.flatnonzero((start <= places) & (places < stop) & ((places - start) % depth == 0))
        if len(tops):
            most = max(1, most_panels // (depth * span))
            grid = _spread(tops, cohorts[tops], most)[..., np.newaxis]
            panels = grid + np.arange(depth)
            ends = (first + counts).repeat(counts)[grid]
            panels[(grid == ABSENT) | (panels >= ends)] = ABSENT
            columns = members[panels, :, :span].swapaxes(2, 3)
            words = np.where(columns[..., 0, 0] == ABSENT, ABSENT, targets[columns[..., 0, 0]])
            slices.append(Slices(*(np.int32(each) for each in (words, columns, panels))))
    return slices


def _spread(stacks: NDArray, cohorts: NDArray, most: int) -> NDArray:
    """Returns (N, G) stacks, with G up to `most`. Each cohort's are in order, in different rows."""
    height = max(-(-len(stacks) // most), np.bincount(cohorts).max())
    columns, rows = np.divmod(np.arange(len(stacks)), height)
    order = np.lexsort([rows, cohorts])  # For a cohort that runs on into the next column.
    grid = np.full((height, columns[-1] + 1), ABSENT)
    grid[rows[order], columns[order]] = stacks
    return grid


class _Round(NamedTuple):
    """The cells that one round of panels reads."""

    positives: tf.Tensor  # (C, POSITIVES)
    is_there: tf.Tensor  # (POSITIVES,) The last round may lack some.
    negatives: tf.Tensor  # (K, NEGATIVES)
    negative_weight: tf.Tensor


def descend_stacks(
    block: StackedBlock, moving: tf.Tensor, frozen: tf.Tensor, rates: tf.Tensor, ratio: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns `moving` after the update, and the summed loss and weight of the pairs."""
    moving, frozen, ratio = map(tf.convert_to_tensor, (moving, frozen, ratio))
    rounds, given = tf.shape(block.negatives)[0] // NEGATIVES, tf.shape(block.positives)[0]
    positives = tf.pad(block.positives, [[0, rounds * POSITIVES - given], [0, 0]])

    def take_round(state: tuple[tf.Tensor, tf.Tensor], index: tf.Tensor) -> tuple:
        rows = index * POSITIVES + tf.range(POSITIVES)
        cells = _Round(
            tf.transpose(tf.gather(positives, rows)),
            tf.cast(rows < given, tf.float32),
            tf.transpose(tf.gather(block.negatives, index * NEGATIVES + tf.range(NEGATIVES))),
            block.negative_weight,
        )
        for slices in block.slices:
            take_slice = partial(_take_slice, slices, cells, frozen, rates, ratio)
            state = _repeat(take_slice, state, tf.shape(slices.words)[0])
        return state

    return _repeat(take_round, (moving, tf.zeros(2)), rounds)


def _take_slice(
    slices: Slices,
    cells: _Round,
    frozen: tf.Tensor,
    rates: tf.Tensor,
    ratio: tf.Tensor,
    state: tuple[tf.Tensor, tf.Tensor],
    index: tf.Tensor,
) -> tuple[tf.Tensor, tf.Tensor]:
    """Axes: g is a stack, w a word, p a positive, n a negative, and d a dimension."""
    table, totals = state
    words, columns, panels = (tf.gather(each, index) for each in slices)
    is_served = tf.cast(columns != ABSENT, tf.float32)
    positive_ids = _flat(_look_up(cells.positives, _flat(columns)))
    negative_ids = _flat(_look_up(cells.negatives, panels))
    positive_weights = _flat(_flat(is_served)[..., tf.newaxis] * cells.is_there)
    negative_weights = (
        _flat(tf.reduce_sum(is_served, -1, keepdims=True) * tf.ones(NEGATIVES))
        * (cells.negative_weight * _look_up(ratio, words))[..., tf.newaxis]
        / tf.gather(ratio, negative_ids)[:, tf.newaxis]
    )

    vectors = _look_up(table, words)
    positives, negatives = tf.gather(frozen, positive_ids), tf.gather(frozen, negative_ids)
    # A positive is a negative with the opposite score.
    positive_scores = -tf.einsum("gwd,gwpd->gwp", vectors, positives)
    negative_scores = tf.einsum("gwd,gnd->gwn", vectors, negatives)
    pulls = positive_weights * tf.sigmoid(positive_scores)
    pushes = negative_weights * tf.sigmoid(negative_scores)
    moves = tf.einsum("gwp,gwpd->gwd", pulls, positives)
    moves -= tf.einsum("gwn,gnd->gwd", pushes, negatives)
    rate = _look_up(rates, words)
    damped = rate / (1 + rate * (tf.reduce_sum(pulls, 2) + tf.reduce_sum(pushes, 2)))
    moved = vectors + damped[..., tf.newaxis] * moves

    for weights, scores in (positive_weights, positive_scores), (negative_weights, negative_scores):
        totals += [tf.reduce_sum(weights * tf.nn.softplus(scores)), tf.reduce_sum(weights)]
    rows = tf.where(words == ABSENT, tf.shape(table)[0], words)[..., tf.newaxis]
    table = tf.raw_ops.TensorScatterUpdate(  # It skips those rows, as they are out of range.
        tensor=table, indices=rows, updates=moved, bad_indices_policy="IGNORE"
    )
    return table, totals


def _repeat(step: Callable, state: tuple[tf.Tensor, tf.Tensor], count: tf.Tensor) -> tuple:
    """A loop whose length XLA knows, so that a GPU need not report back after each turn."""
    return tf.while_loop(
        lambda index, _: index < count,
        lambda index, state: (index + 1, step(state, index)),
        (0, state),
        parallel_iterations=1,
    )[1]


def _look_up(table: tf.Tensor, ids: tf.Tensor) -> tf.Tensor:
    return tf.gather(table, tf.maximum(ids, 0))  # What ABSENT gets has no weight.


def _flat(tensor: tf.Tensor) -> tf.Tensor:
    """Merges the last two axes."""
    return tf.reshape(tensor, tf.concat([tf.shape(tensor)[:-2], [-1]], 0))
