"""Half a step with shared negatives, in TensorFlow's batched matrix products.

A *stack* is a few consecutive panels of one cohort, whose words take them in a single move. A
*slice* is a bounded number of stacks of one depth, all of different cohorts. So no word occurs
twice in a slice, and its rows can be written without adding up.

For a slice of G stacks of P panels, with D dimensions, each line is one batched matrix product:

    scores (G, 132, 16 P) = vectors (G, 132, D) @ negatives (G, 16 P, D)^T
    pulls (G, 132, D) = errors (G, 132, 16 P) @ negatives (G, 16 P, D)

No tensor of vectors is larger than a slice's positives, whatever the size of the corpus.
"""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from .._kernel.layout import ABSENT, COHORT, NEGATIVES, POSITIVES, Panels

# From this panel of a cohort on, stacks have this depth. A deep stack is damped more, which suits
# frequent words alone. Shallow ones throughout would make their cohort a long chain of slices.
_DEPTHS = {0: 1, 4: 4, 36: 32}


class Slices(NamedTuple):
    """N slices of G stacks of P panels each, padded with ABSENT. It holds tensors or arrays."""

    words: Any  # (N, G, COHORT)
    columns: Any  # (N, G, COHORT, P)
    panels: Any  # (N, G, P)


def slices_for(served: Panels, most_panels: int) -> list[Slices]:
    """Returns the slices of each depth.

    A word's moves, and their order, do not depend on `most_panels` or on the other words.
    """
    targets, members, cohorts = served.targets, served.members, served.cohorts
    first, counts = np.unique(cohorts, return_index=True, return_counts=True)[1:]
    places = np.arange(len(cohorts)) - first.repeat(counts)
    members = np.vstack([members, np.full(COHORT, ABSENT, members.dtype)])  # For index ABSENT.
    slices = []
    for start, stop in itertools.pairwise([*_DEPTHS, len(places)]):
        depth = _DEPTHS[start]
        tops = np.flatnonzero((start <= places) & (places < stop) & ((places - start) % depth == 0))
        if len(tops):
            grid = _spread(tops, cohorts[tops], max(1, most_panels // depth))[..., np.newaxis]
            panels = grid + np.arange(depth)
            ends = (first + counts).repeat(counts)[grid]
            panels[(grid == ABSENT) | (panels >= ends)] = ABSENT
            columns = members[panels].swapaxes(2, 3)
            words = np.where(columns[..., 0] == ABSENT, ABSENT, targets[columns[..., 0]])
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


class StackedBlock(NamedTuple):
    """A `SharedBlock` with its panels in slices."""

    slices: Sequence[Slices]
    positives: tf.Tensor
    negatives: tf.Tensor
    negative_weight: tf.Tensor  # Of one pair.
    reverse: tf.Tensor


class _Round(NamedTuple):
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
    is_served = tf.cast(columns != ABSENT, tf.float32)[..., tf.newaxis]
    positive_ids = _flat(_look_up(cells.positives, columns))
    negative_ids = _flat(_look_up(cells.negatives, panels))
    positive_weights = _flat(is_served * cells.is_there)
    negative_weights = (
        _flat(is_served * tf.ones(NEGATIVES))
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
