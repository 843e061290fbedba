"""Samples the stored negative matrix."""

import numpy as np
from numpy.typing import NDArray

from .._util.compiling import compiled
from .._util.seeds import derive_seed
from .plan import Plan
from .positive import Band


def sample_negatives(plan: Plan, seed: int, band: Band) -> NDArray[np.int32]:
    """Draws one band of the stored negative matrix from the noise distribution."""
    start, stop = band
    rng = np.random.default_rng(derive_seed(seed, "negative", start))
    cumulative = np.cumsum(plan.noise)
    cumulative /= cumulative[-1]
    cells = np.empty((plan.negative_rows, stop - start), np.int32)
    parts = 1 << len(cumulative).bit_length()  # A power of two, so that dividing by it is exact.
    guide = cumulative.searchsorted(np.arange(parts) / parts, side="right")
    for row in cells:
        _search(cumulative, guide, rng.random(len(row)), row)
    return cells


@compiled
def _search(cumulative: NDArray, guide: NDArray, chances: NDArray, found: NDArray) -> None:
    """As `searchsorted`, but `guide` has the answer at the start of equal parts of 0 to 1."""
    for i, chance in enumerate(chances):
        word = guide[int(chance * len(guide))]
        while cumulative[word] <= chance:
            word += 1
        found[i] = word
