"""Reads a batch of sequences, and lays it out as ragged, padded or windows."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import optree
from numpy.typing import NDArray

from ..._util.arrays import edges_of
from ..columns import empty_column
from ..source import Batch, Ragged
from .contents import Contents, RowRanges
from .metadata import VALUES

LAYOUTS = ("padded", "ragged", "windows")


class BatchRequest(NamedTuple):
    ranges: RowRanges
    width: int | None  # The rows to pad to. None for ragged.
    columns: dict[str, NDArray]


@dataclass(frozen=True)
class BatchReader:
    contents: Contents
    fields: Any
    padding: np.generic

    def __call__(self, request: BatchRequest) -> Batch:
        ranges, width, columns = request
        values = self._ragged(ranges) if width is None else self._padded(ranges, width)
        by_name = columns | {VALUES: values, "length": ranges.sizes}
        return optree.tree_map(by_name.get, self.fields)

    def _ragged(self, ranges: RowRanges) -> Ragged:
        return Ragged(self.contents.read(ranges), edges_of(ranges.sizes))

    def _padded(self, ranges: RowRanges, width: int) -> NDArray:
        rows, count = self.contents.rows, len(ranges.keys)
        padded = empty_column((count, width, *(rows.shape or ())), rows.stored_dtype)
        padded[:, ranges.sizes.min() :] = self.padding
        self.contents.read_into(padded, np.arange(count) * width, ranges)
        return padded


def bucket_widths(lengths: NDArray[np.int64]) -> NDArray[np.int64]:
    """Rounds lengths up to three significant bits: few shapes, and under a fifth of padding."""
    step = np.int64(1) << np.maximum(0, np.frexp(lengths)[1] - 3)
    return np.minimum(-(-lengths // step) * step, lengths.max())
