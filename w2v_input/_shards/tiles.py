"""Cuts a matrix into tiles and writes them as TFRecord shards."""

import itertools
import math
from collections.abc import Iterable
from dataclasses import asdict

import numpy as np
from numpy.typing import NDArray

from .._util.arrays import narrowest_dtype
from .._util.storage.names import shard_name
from .manifest import Matrix, Shard
from .records import write_records

TILE_BYTES = 1 << 20  # TFRecordDataset is at full speed with records of this size.
_MIN_TILE_ROWS = 8  # A reader holds one row of tiles, so wide matrices get flat tiles.
_TILES_PER_SHARD = 16


class Tiling:
    """Cuts a matrix into bands (ranges of columns), which can be written in any order.

    `edges` lists, from 0 to the matrix's width, the columns at which a band may begin or end.
    """

    def __init__(self, name: str, rows: int, edges: NDArray[np.int64], context_size: int) -> None:
        self.name, self.rows, self._width = name, rows, int(edges[-1])
        self._dtype = narrowest_dtype(context_size)
        tile_cells = TILE_BYTES // self._dtype.itemsize
        self._tile_rows = min(rows, max(_MIN_TILE_ROWS, tile_cells // self._width))
        count = math.ceil(self._width * self._tile_rows / tile_cells)
        cuts = edges[np.searchsorted(edges, np.linspace(0, self._width, count + 1))]
        self.bands = list(itertools.pairwise(np.unique(cuts).tolist()))

    def cells(self, index: int) -> int:
        start, stop = self.bands[index]
        return self.rows * (stop - start)

    def write_band(self, folder: str, index: int, band: NDArray) -> list[Shard]:
        shards = []
        for group, rows in enumerate(_ranges(0, self.rows, self._tile_rows * _TILES_PER_SHARD)):
            tiles = (band[start:stop] for start, stop in _ranges(*rows, self._tile_rows))
            records = (tile.astype(self._dtype, copy=False).tobytes() for tile in tiles)
            file = write_records(folder, shard_name(self.name, group, index), records)
            shards.append(Shard(**asdict(file), rows=rows, columns=self.bands[index]))
        return shards

    def matrix(self, bands: Iterable[list[Shard]]) -> Matrix:
        shards = sorted(itertools.chain(*bands), key=lambda shard: (shard.rows, shard.columns))
        return Matrix((self.rows, self._width), self._dtype.name, self._tile_rows, shards)


def _ranges(start: int, stop: int, step: int) -> list[tuple[int, int]]:
    return [(first, min(first + step, stop)) for first in range(start, stop, step)]
