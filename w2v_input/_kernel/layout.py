"""Arranges a step on staged text so that its negatives can be scored by matrix products.

A *panel* is 16 negatives. It serves the i-th column of each word in a cohort, together with two
positives of each such column. A step of more than two positive rows has several *rounds* of panels.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._staging.plan import Layout

NEGATIVES, POSITIVES = 16, 2  # For a column, in each round.
COHORT = 132  # The words that share a panel. The kernel takes them six at a time.
ABSENT = -1


class SharedBlock(NamedTuple):
    """A step whose negatives are not expanded. It holds tensors or arrays."""

    targets: Any  # (C,) Sorted.
    positives: Any  # (P, C)
    members: Any  # (K, COHORT) The columns that a panel serves, at `word % COHORT`; or ABSENT.
    negatives: Any  # (rounds * NEGATIVES, K)
    rows_per_negative: Any  # How many of the step's negative rows each of these stands for.
    reverse: Any  # (P, C) The positives of the contexts' half. They differ only for histories.

    def for_context_half(self) -> "SharedBlock":
        """Returns the block for the contexts' half."""
        return self._replace(positives=self.reverse, reverse=self.positives)


class Panels(NamedTuple):
    total: int  # Of the whole matrix.
    numbers: NDArray[np.int32]  # (K,) Those that serve the chosen columns.
    members: NDArray[np.int32]  # As in `SharedBlock`, counted from the first chosen column.


def panels_for(columns_per_word: NDArray[np.int64], chosen: slice) -> Panels:
    layout = Layout(columns_per_word, COHORT)
    numbers, panel_of_column = np.unique(layout.draw_of_column()[chosen], return_inverse=True)
    members = np.full((len(numbers), COHORT), ABSENT, np.int32)
    members[panel_of_column, layout.targets()[chosen] % COHORT] = np.arange(len(panel_of_column))
    return Panels(int(layout.cohort_edges[-1]), numbers, members)


def cohorts_of_panels(targets: NDArray, members: NDArray) -> NDArray:
    return targets[members.max(axis=1)] // COHORT
