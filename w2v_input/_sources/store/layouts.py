"""Reads a batch of sequences, and lays it out as ragged, padded or windows."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numba
import numpy as np
import optree
from numpy.typing import NDArray

from ..._matrices.layout import edges_of
from ..source import Batch, Ragged
from .contents import Contents
from .metadata import VALUES

LAYOUTS = ("padded", "ragged", "windows")


class Wanted(NamedTuple):
    keys: NDArray[np.int64]
    lengths: NDArray[np.int64]
    starts: NDArray[np.int64] | None  # Of the windows.
    width: int | None  # The rows to pad or cut to. None for ragged.
    columns: dict[str, NDArray]


@dataclass(frozen=True)
class BatchReader:
    contents: Contents
    fields: Any
    padding: NDArray

    def __call__(self, wanted: Wanted) -> Batch:
        keys, lengths, starts, width, columns = wanted
        if starts is None or width is None:
            sizes, values = lengths, self.contents.whole(keys, lengths)
        else:
            sizes = np.minimum(lengths, width)
            values = self.contents.parts(keys, lengths, starts, sizes)
        laid_out = (
            Ragged(values, edges_of(sizes)) if width is None else self._padded(values, sizes, width)
        )
        return optree.tree_map((columns | {VALUES: laid_out, "length": sizes}).get, self.fields)

    def _padded(self, values: NDArray, sizes: NDArray, width: int) -> NDArray:
        shape = (len(sizes), width, *values.shape[1:])
        if (sizes == width).all():
            return values.reshape(shape)
        padded = np.empty(shape, values.dtype)
        bits = f"u{values.itemsize}"  # Numba has no float16, and needs none to copy.
        _pad(
            padded.reshape(len(sizes), -1).view(bits),
            values.reshape(-1).view(bits),
            sizes * values[0].size,
            self.padding.view(bits)[0],
        )
        return padded


def bucket_widths(lengths: NDArray[np.int64]) -> NDArray[np.int64]:
    """Rounds up to three binary digits. That wastes under a fifth, and leaves few shapes."""
    step = np.int64(1) << np.maximum(0, np.frexp(lengths)[1] - 3)
    return np.minimum(-(-lengths // step) * step, lengths.max())


@numba.njit(cache=True, nogil=True)
def _pad(padded: NDArray, values: NDArray, sizes: NDArray, padding: int) -> None:
    at = 0
    for i, size in enumerate(sizes):
        row, sequence = padded[i], values[at : at + size]
        for j in range(size):
            row[j] = sequence[j]
        row[size:] = padding
        at += size
