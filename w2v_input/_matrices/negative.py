"""Samples the stored negative matrix."""

import numpy as np
from numpy.typing import NDArray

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
    for row in cells:
        row[:] = cumulative.searchsorted(rng.random(len(row)), side="right")
    return cells
