"""Arranges a step's panels for batched matrix products.

A *stack* is a few consecutive panels of one cohort, whose words take them in a single move. A
*slice* is a bounded number of stacks of one depth, all of different cohorts. So no word occurs
twice in a slice, and its rows can be written without adding up.
"""

import itertools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._kernel.layout import ABSENT, COHORT, cohorts_of_panels

# From this panel of a cohort on, stacks have this depth. A deep stack is damped more, which suits
# frequent words alone. Shallow ones throughout would make their cohort a long chain of slices.
_DEPTHS = {0: 1, 4: 4, 36: 32}


class Slices(NamedTuple):
    """N slices of G stacks of P panels each, padded with ABSENT. It holds tensors or arrays."""

    words: Any  # (N, G, COHORT)
    columns: Any  # (N, G, COHORT, P)
    panels: Any  # (N, G, P)


def slices_for(targets: NDArray, members: NDArray, most_panels: int) -> list[Slices]:
    """Returns the slices of each depth, for the `targets` and `members` of a `SharedBlock`.

    A word's moves, and their order, do not depend on `most_panels` or on the other words.
    """
    cohorts = cohorts_of_panels(targets, members)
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
