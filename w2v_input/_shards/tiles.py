"""Cuts a matrix into tiles and writes them as TFRecord shards."""

import itertools
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from .._matrices.arrays import narrowest_dtype
from .._progress import progress_bar
from .._storage.names import shard_name
from .._storage.paths import gfile
from .contents import describe_file
from .manifest import Matrix, Shard

TILE_BYTES = 1 << 20  # TFRecordDataset is at full speed with records of this size.
_MIN_TILE_ROWS = 8  # A reader holds one row of tiles, so wide matrices get flat tiles.
_TILES_PER_SHARD = 16


def write_matrix(
    folder: str,
    name: str,
    band_of: Callable[[int, int], NDArray],
    *,
    rows: int,
    edges: NDArray[np.int64],
    context_size: int,
    threads: int = 1,
    progress: bool = False,
) -> Matrix:
    """Writes a matrix band by band.

    `band_of(start, stop)` gives all rows of those columns. `edges` lists, from 0 to the
    matrix's width, the columns at which a band may begin or end.
    """
    dtype, width = narrowest_dtype(context_size), int(edges[-1])
    tile_cells = TILE_BYTES // dtype.itemsize
    tile_rows = min(rows, max(_MIN_TILE_ROWS, tile_cells // width))
    even_cuts = np.linspace(0, width, math.ceil(width * tile_rows / tile_cells) + 1)
    bands = list(itertools.pairwise(np.unique(edges[np.searchsorted(edges, even_cuts)]).tolist()))

    def write_band(index: int) -> list[Shard]:
        band, shards = band_of(*bands[index]), []
        for group, row_range in enumerate(_ranges(0, rows, tile_rows * _TILES_PER_SHARD)):
            file = shard_name(name, group, index)
            with tf.io.TFRecordWriter(gfile.join(folder, file)) as writer:
                for start, stop in _ranges(*row_range, tile_rows):
                    writer.write(band[start:stop].astype(dtype, copy=False).tobytes())
            described = asdict(describe_file(folder, file))
            shards.append(Shard(**described, rows=row_range, columns=bands[index]))
        return shards

    shards: list[Shard] = []
    with (
        progress_bar(f"{name}s", rows * width, " cells", progress) as bar,
        ThreadPoolExecutor(threads) as pool,
    ):
        for (start, stop), written in zip(
            bands, pool.map(write_band, range(len(bands))), strict=True
        ):
            shards += written
            bar.update(rows * (stop - start))
    shards.sort(key=lambda shard: (shard.rows, shard.columns))
    return Matrix((rows, width), dtype.name, tile_rows, shards)


def _ranges(start: int, stop: int, step: int) -> list[tuple[int, int]]:
    return [(first, min(first + step, stop)) for first in range(start, stop, step)]
