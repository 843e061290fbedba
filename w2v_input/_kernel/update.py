"""The settings that both steps share. docs/method.md explains the two kinds of update."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

# Without `symmetric`, a context's rate is multiplied by the smaller of this and
# (the positive pairs so far for each word + 1) / (this context's positive pairs so far + 1).
MAX_CONTEXT_SCALE = 4.0
_SHRINK = 0.004


@dataclass(frozen=True)
class Update:
    negative_weight: float
    # In a step's second half: if so, the tables swap roles; if not, pairs are sorted by context.
    symmetric: bool
    # With `symmetric`: 1 for a word that learns, and 0 for one whose context vector alone does.
    word_rates: NDArray[np.float32] | float = 1.0

    @property
    def shrink(self) -> float:
        """The L2 penalty for each pair, without which both tables would overfit the same pairs."""
        return 0.0 if self.symmetric else _SHRINK


def inertia_of(columns: NDArray[np.int64]) -> NDArray[np.float64]:
    """Divides a word's rate by columns ** 0.25. Smaller moves leave a frequent word less noisy."""
    return columns**0.25 - 1
