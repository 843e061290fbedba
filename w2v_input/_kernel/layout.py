"""Finds that a step's negatives are shared, and deals them out for matrix products.

In a staged corpus's negative row, neighbouring words have the same *draws*. A *panel* is 16 of a
step's draws. It serves the i-th column of each word in a cohort, together with two positives of
each such column. A step of more than two positive rows has several *rounds* of panels.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._staging.plan import Layout, cohort_size_for
from .step import Block

NEGATIVES, POSITIVES = 16, 2  # For a column, in each round.
COHORT = 132  # The words that share a panel. The kernel takes them six at a time.
ABSENT = -1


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
        members: (K, COHORT) The own columns that a panel serves, at `word % COHORT`, or ABSENT.
        cohorts: (K,) The cohort of each panel.
    """

    def __init__(self, all_targets: NDArray, own: slice = slice(None)) -> None:
        columns = np.bincount(all_targets.astype(np.intp))
        self.targets, self._own = all_targets[own].astype(np.int32), own
        own_panels = Layout(columns, COHORT).draw_of_column()[own]
        self._numbers, panel_of_column = np.unique(own_panels, return_inverse=True)
        self.members = np.full((len(self._numbers), COHORT), ABSENT, np.int32)
        self.members[panel_of_column, self.targets % COHORT] = np.arange(len(self.targets))
        self.cohorts = self.targets[self.members.max(axis=1)] // COHORT

        stored = Layout(columns, cohort_size_for(len(columns)))
        self._draw_of_column = stored.draw_of_column().astype(np.intp)
        self._column_of_draw = np.empty(stored.cohort_edges[-1], np.intp)
        self._column_of_draw[self._draw_of_column] = np.arange(len(all_targets))

    def deal(self, rows: Block) -> SharedBlock | None:
        """Returns whole rows as a `SharedBlock`, or None if their negatives are not shared."""
        is_positive, draws = rows.labels[:, 0] == 1, []
        for index in np.flatnonzero(~is_positive):
            draws.append(rows.contexts[index].take(self._column_of_draw))
            if not np.array_equal(draws[-1].take(self._draw_of_column), rows.contexts[index]):
                return None
        # The draws are independent, so any may go anywhere. They go to the panels in turn, so a
        # word meets one twice only if it has met them all, and workers deal as one process does.
        height = NEGATIVES * max(1, math.ceil(is_positive.sum() / POSITIVES))
        pool = np.concatenate(draws or [[0]]).astype(np.int32)
        places = height * self._numbers.astype(np.intp) + np.arange(height)[:, np.newaxis]
        positives = reverse = self._own_part(rows.contexts, is_positive)
        if rows.reverse is not None:
            reverse = self._own_part(rows.reverse, is_positive)
        negatives = pool[places % len(pool)]
        return SharedBlock(self, positives, reverse, negatives, np.float32(len(draws) / height))

    def _own_part(self, cells: NDArray, is_wanted: NDArray) -> NDArray[np.int32]:
        return np.ascontiguousarray(cells[is_wanted, self._own], np.int32)
