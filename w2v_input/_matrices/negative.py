"""Samples the stored negative matrix."""

import numpy as np
from numpy.typing import NDArray

from .._seeds import derive_seed
from .plan import Plan


def sample_negatives(plan: Plan, seed: int, start: int, stop: int) -> NDArray[np.int64]:
    """The draws from `start` up to `stop` of every row."""
    rng = np.random.default_rng(derive_seed(seed, "negative", start))
    shape = (plan.negative_rows, stop - start)
    return rng.choice(len(plan.noise), shape, p=plan.noise)
