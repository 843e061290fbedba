"""The settings that both steps share. docs/method.md explains the two kinds of update."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

# A context's rate is scaled by how much rarer it is than a word, up to this factor.
MAX_CONTEXT_SCALE = 4.0
_SHRINK = 0.004


@dataclass(frozen=True)
class Update:
    negative_weight: float
    # If so, the tables swap roles for a step's second half. If not, the pairs are turned round.
    symmetric: bool

    @property
    def shrink(self) -> float:
        """The L2 penalty of a pair. Both tables would otherwise learn the same pairs by heart."""
        return 0.0 if self.symmetric else _SHRINK


def inertia_of(columns: NDArray[np.int64]) -> NDArray[np.float64]:
    """A word with many columns gets there anyway, and smaller moves leave less noise in it."""
    return columns**0.25 - 1
