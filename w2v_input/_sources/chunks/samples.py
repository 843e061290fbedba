"""Measures and joins `Samples`: a column, or tuples and dicts of columns of one length."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import optree
from numpy.typing import NDArray

from ..source import Batch, Spec
from .buffers import Empty
from .lines import Lines

Samples = Any
Column = NDArray | Lines

_STRING_BYTES = 80  # Python's header, and what its allocator rounds up.


def count_of(samples: Samples) -> int:
    return len(optree.tree_leaves(samples)[0])


def bytes_of(samples: Samples) -> int:
    return sum(map(_column_bytes, optree.tree_leaves(samples)))


def spec_of(samples: Samples) -> Batch:
    def spec(column: Column) -> Spec:
        return Spec((None,), "object") if isinstance(column, Lines) else Spec.of(column)

    return optree.tree_map(spec, samples)


def joined(parts: Sequence[Samples], empty: Empty) -> Samples:
    def join(*columns: Any) -> Column:
        if isinstance(columns[0], Lines):
            return Lines.joined(columns, empty)
        out = empty((sum(map(len, columns)), *columns[0].shape[1:]), columns[0].dtype)
        return np.concatenate(columns, out=out)

    return optree.tree_map(join, *parts)


def _column_bytes(column: Column) -> int:
    if isinstance(column, Lines) or column.dtype != np.object_:
        return column.nbytes
    sizes = (len(text) * (1 if text.isascii() else 4) for text in column.flat)
    return column.nbytes + column.size * _STRING_BYTES + sum(sizes)
