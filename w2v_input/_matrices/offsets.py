"""Where an item's contexts lie in a history, whose order matters."""

import numpy as np
from numpy.typing import NDArray

_BACKWARD_WEIGHT = 0.1
_RESOLUTION = 1 << 12


def offsets_ahead(window: int) -> NDArray[np.int64]:
    """Returns offsets from an item, sorted, each repeated in proportion to its weight.

    The item d places later weighs 1 / d, and the one d places earlier a tenth of that.
    """
    distances = np.arange(1, window + 1)
    offsets = np.concatenate([-distances[::-1], distances])
    cumulative = np.cumsum(np.where(offsets < 0, -_BACKWARD_WEIGHT, 1) / offsets)
    quantiles = (np.arange(_RESOLUTION) + 0.5) / _RESOLUTION
    return offsets[cumulative.searchsorted(quantiles * cumulative[-1])]
