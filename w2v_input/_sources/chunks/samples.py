"""Moves samples about. They are a column, or tuples and dicts of columns of one length."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import optree
from numpy.typing import NDArray

from ..source import Batch, Spec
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


def joined(parts: Sequence[Samples]) -> Samples:
    return parts[0] if len(parts) == 1 else optree.tree_map(_join, *parts)


def mixed(parts: Sequence[tuple[Samples, NDArray]], order: NDArray) -> Batch:
    """Takes the given rows of each part, and puts them all in `order`."""

    def mix(*columns: Any) -> NDArray:
        pairs = zip(columns, (rows for _, rows in parts), strict=True)
        if isinstance(columns[0], Lines):
            return Lines.joined([column.take(rows) for column, rows in pairs]).strings(order)
        taken, at = np.empty((len(order), *columns[0].shape[1:]), columns[0].dtype), 0
        for column, rows in pairs:
            # In its default mode, `take` would go through a buffer.
            column.take(rows, axis=0, out=taken[at : (at := at + len(rows))], mode="clip")
        return taken.take(order, axis=0)

    return optree.tree_map(mix, *(samples for samples, _ in parts))


def _join(*columns: Any) -> Column:
    return Lines.joined(columns) if isinstance(columns[0], Lines) else np.concatenate(columns)


def _column_bytes(column: Column) -> int:
    if isinstance(column, Lines) or column.dtype != np.object_:
        return column.nbytes
    sizes = (len(text) * (1 if text.isascii() else 4) for text in column.flat)
    return column.nbytes + column.size * _STRING_BYTES + sum(sizes)
