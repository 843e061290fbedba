"""Reads a batch of sequences, and lays it out as ragged, padded or windows."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import optree
from numpy.typing import NDArray

from ..._util.arrays import edges_of
from ..columns import empty_column
from ..source import Batch, Ragged
from .contents import Contents, Parts
from .metadata import VALUES

LAYOUTS = ("padded", "ragged", "windows")


class Wanted(NamedTuple):
    parts: Parts
    width: int | None  # The rows to pad to. None for ragged.
    columns: dict[str, NDArray]


@dataclass(frozen=True)
class BatchReader:
    contents: Contents
    fields: Any
    padding: np.generic

    def __call__(self, wanted: Wanted) -> Batch:
        parts, width, columns = wanted
        values = self._ragged(parts) if width is None else self._padded(parts, width)
        return optree.tree_map((columns | {VALUES: values, "length": parts.sizes}).get, self.fields)

    def _ragged(self, parts: Parts) -> Ragged:
        return Ragged(self.contents.end_to_end(parts), edges_of(parts.sizes))

    def _padded(self, parts: Parts, width: int) -> NDArray:
        rows, count = self.contents.rows, len(parts.keys)
        padded = empty_column((count, width, *(rows.shape or ())), rows.stored_dtype)
        padded[:, parts.sizes.min() :] = self.padding
        self.contents.read_into(padded, np.arange(count) * width, parts)
        return padded


def bucket_widths(lengths: NDArray[np.int64]) -> NDArray[np.int64]:
    """Rounds up to three binary digits. That wastes under a fifth, and leaves few shapes."""
    step = np.int64(1) << np.maximum(0, np.frexp(lengths)[1] - 3)
    return np.minimum(-(-lengths // step) * step, lengths.max())
