"""`Rehearsal`: adds to a new log's pairs those that the old log would have given.

An item is ranked against all others. On the new pairs alone, an old item would forget what followed
it, and a new one would never meet the items that the new log lacks.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from .._kernel.dealing import SharedBlock
from .._staging.plan import noise_of

_DRAWS = 128  # For each item.
_PARTNERS = 1 << 14  # Only the most frequent, so that the work is linear.
_ITEMS_AT_ONCE = 256
_NEW_PAIR = -1


class Rehearsal:
    """Draws old positives from the old model, and negatives from the items of both logs.

    Args:
        tables: The old words and contexts. The new log's items come first.
        before: Each item's count in the old log.
        now: The counts of the new log's items.
        sample, exponent: As in staging.
    """

    def __init__(
        self,
        tables: Sequence[NDArray],
        before: NDArray,
        now: NDArray,
        sample: float,
        exponent: float,
    ) -> None:
        both, old = before + np.pad(now, (0, len(before) - len(now))), before + 1e-9
        shares = before[: len(now)] / both[: len(now)]
        self._ahead = _draw(tables[0], tables[1], noise_of(old, sample, exponent), shares)
        self._behind = _draw(tables[1], tables[0], noise_of(old, sample, 1), shares)
        self._noise_edges = np.cumsum(noise_of(np.maximum(both, 1), sample, exponent))[:-1]

    def mixed_into(self, block: SharedBlock, step: int) -> SharedBlock:
        """What a cell becomes does not depend on how the columns are divided among workers."""
        # The strides 49 and sqrt(2) spread neighbouring columns and ids evenly.
        rng, targets = np.random.default_rng(step), block.panels.targets
        within_word = np.arange(len(targets)) - targets.searchsorted(targets)
        places = (rng.integers(_DRAWS, size=(len(block.positives), 1)) + 49 * within_word) % _DRAWS
        ahead, behind = self._ahead[targets, places], self._behind[targets, places]
        quantiles = (rng.random((len(block.negatives), 1)) + math.sqrt(2) * block.negatives) % 1
        return block._replace(
            positives=np.where(ahead == _NEW_PAIR, block.positives, ahead),
            reverse=np.where(behind == _NEW_PAIR, block.reverse, behind),
            negatives=self._noise_edges.searchsorted(quantiles).astype(np.int32),
        )


def _draw(own: NDArray, other: NDArray, weights: NDArray, shares: NDArray) -> NDArray[np.int32]:
    """Fills each item's share of its draws with partners, by `exp(logit) * weight`."""
    partners = np.argsort(-weights, kind="stable")[:_PARTNERS]
    choices, vectors = np.array([*partners, _NEW_PAIR], np.int32), other[partners].T
    quantiles, draws = (np.arange(_DRAWS) + 0.5) / _DRAWS, []
    for start in range(0, len(shares), _ITEMS_AT_ONCE):
        some = shares[start : start + _ITEMS_AT_ONCE]
        odds = np.exp(own[start : start + len(some)] @ vectors) * weights[partners]
        for edges, share in zip(odds.cumsum(axis=1), some, strict=True):
            draws.append(choices[(share * edges).searchsorted(quantiles * edges[-1])])
    return np.array(draws)
