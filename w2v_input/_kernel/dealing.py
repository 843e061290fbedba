"""Recognises shared negatives in a step's rows, and deals them out to panels.

In a staged corpus's negative row, neighbouring words have the same *draws*. A *panel* is 16 of a
step's draws. It serves the next one or two columns of each word in a cohort, together with two
positives of each such column. A step of more than two positive rows has several *rounds* of panels.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._io.arrays import edges_of
from .._io.compiling import compiled
from .._staging.plan import Layout, cohort_size_for
from .step import Block

NEGATIVES, POSITIVES = 16, 2  # In each round: for a panel, and for a column.
# A word's first columns have a panel each. By then it has so many that `SPAN` can share one.
SINGLE_COLUMNS, SPAN = 16, 2
COHORT = 132  # The words that share a panel. The kernel takes them six at a time.
ABSENT = -1
_DEVIATIONS_OF_NOISE = 10  # How far chance may take the test in `_depend_on_cohort`.


class SharedBlock(NamedTuple):
    """A step whose negatives are dealt out to panels."""

    panels: "Panels"
    positives: Any  # (P, C)
    reverse: Any  # (P, C) The positives of the contexts' half. They differ only for histories.
    negatives: Any  # (rounds * NEGATIVES, K)
    rows_per_negative: Any  # How many of the step's negative rows each of these stands for.


class Panels:
    """The K panels that serve a staged matrix, or a worker's `own` columns of it.

    Attributes:
        targets: (C,) The word of each own column.
        members: (K, COHORT, SPAN) The own columns that a panel serves, at `word % COHORT`. Those
            that are ABSENT come last.
        cohorts: (K,) The cohort of each panel.
    """

    def __init__(self, all_targets: NDArray, own: slice = slice(None)) -> None:
        columns = np.bincount(all_targets.astype(np.intp))
        self.targets, self._own = all_targets[own].astype(np.int32), own
        cohort_edges = Layout(_panel_and_place(columns - 1)[0] + 1, COHORT).cohort_edges
        within_word = np.arange(len(all_targets))[own] - edges_of(columns)[self.targets]
        panel, place = _panel_and_place(within_word)
        panel += cohort_edges[self.targets // COHORT]
        self._numbers, own_panel = np.unique(panel, return_inverse=True)
        self.members = np.full((len(self._numbers), COHORT, SPAN), ABSENT, np.int32)
        self.members[own_panel, self.targets % COHORT, place] = np.arange(len(self.targets))
        self.cohorts = self.targets[self.members.max(axis=(1, 2))] // COHORT

        # The shards have cohorts of their own, which are smaller.
        stored = Layout(columns, cohort_size_for(len(columns)))
        self._draw_of_column = stored.draw_of_column().astype(np.uint32)
        self._draw_edges = stored.cohort_edges
        self._column_of_draw = np.empty(stored.cohort_edges[-1], np.intp)
        self._column_of_draw[self._draw_of_column] = np.arange(len(all_targets))

    def deal(self, rows: Block) -> SharedBlock | None:
        """Returns rows as a `SharedBlock`, or None unless their negatives are shared noise."""
        is_positive = rows.labels[:, 0] == 1
        draws = rows.contexts.take(self._column_of_draw, axis=1)[~is_positive].astype(np.int32)
        for own, index in zip(draws, np.flatnonzero(~is_positive), strict=True):
            cells = np.ascontiguousarray(rows.contexts[index], np.int32).view()
            cells.flags.writeable = False  # As a tensor's are. To Numba, that is another type.
            if _count_differences(cells, own, self._draw_of_column):
                return None
        if _depend_on_cohort(draws, self._draw_edges):
            return None
        # The draws are shuffled, so any may go anywhere. They go to the panels in turn, so a
        # word meets one twice only if it has met them all, and workers deal as one process does.
        height = NEGATIVES * max(1, math.ceil(is_positive.sum() / POSITIVES))
        pool = draws.ravel() if draws.size else np.zeros(1, np.int32)
        places = height * self._numbers.astype(np.intp) + np.arange(height)[:, np.newaxis]
        positives = reverse = self._own_part(rows.contexts, is_positive)
        if rows.reverse is not None:
            reverse = self._own_part(rows.reverse, is_positive)
        negatives = pool[places % len(pool)]
        return SharedBlock(self, positives, reverse, negatives, np.float32(len(draws) / height))

    def _own_part(self, cells: NDArray, is_wanted: NDArray) -> NDArray[np.int32]:
        return np.ascontiguousarray(cells[is_wanted, self._own], np.int32)


def _panel_and_place(within_word: NDArray) -> tuple[NDArray, NDArray]:
    """Returns which of a word's panels serves each of these columns, and its place in the span."""
    singles = np.minimum(within_word, SINGLE_COLUMNS)
    spans, place = np.divmod(within_word - singles, SPAN)
    return singles + spans, place


def _depend_on_cohort(draws: NDArray, edges: NDArray) -> bool:
    """Whether cohorts have negatives of their own, as after a `map` that picks them by category.

    It is an analysis of variance of the ids. For noise, the two variances below are about equal.
    """
    cohorts, counts = len(edges) - 1, len(draws) * np.diff(edges)
    if not 1 < cohorts < draws.size:
        return False
    centred = draws - draws.mean()
    between = (np.add.reduceat(centred.sum(axis=0), edges[:-1]) ** 2 / counts).sum()
    within = np.square(centred).sum() - between
    deviation = math.sqrt(2 / (cohorts - 1) + 2 / (draws.size - cohorts))
    limit = (1 + _DEVIATIONS_OF_NOISE * deviation) * within / (draws.size - cohorts)
    return bool(between / (cohorts - 1) > limit)


@compiled
def _count_differences(row: NDArray, draws: NDArray, draw_of_column: NDArray) -> int:
    count = 0
    for column in range(len(row)):
        count += row[column] != draws[draw_of_column[column]]
    return count
