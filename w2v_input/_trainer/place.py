"""A worker's place in its cluster, and the rows of an array that it owns."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Place(NamedTuple):
    """This worker's rank, and the number of workers in its cluster."""

    rank: int = 0
    size: int = 1


class Shared(NamedTuple):
    """An array that all workers hold. Worker w owns the rows `edges[w] : edges[w + 1]`."""

    array: NDArray  # 2-D.
    edges: tuple[int, ...]

    @classmethod
    def row_each(cls, place: Place, own: NDArray) -> "Shared":
        """Returns an array with one row per worker, where this worker's row is `own`."""
        return cls(np.tile(own, (place.size, 1)), tuple(range(place.size + 1)))
