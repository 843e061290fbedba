"""Copies each sample once, from its load to its place in a batch."""

import itertools
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import optree
from numpy.typing import NDArray

from ..columns import copy_rows, empty_column
from ..source import Batch
from .samples import Lines, Samples, strings_at
from .schedule import Piece

# Chunks that enter the shuffle buffer together: their samples, and the shuffled indices of those.
Load = tuple[Samples, NDArray]

_ENDLESS_BATCH = slice(0, sys.maxsize // 2)
_SPAN_BYTES = 16


class _HeldLoad:
    """A load in the shuffle buffer, with the memory addresses of its columns."""

    def __init__(self, samples: Samples, order: NDArray) -> None:
        self.order = order
        self.columns: list[Any]
        self.columns, self.structure = optree.tree_flatten(samples)
        # Rows are found by address, with no bounds checked.
        assert all(isinstance(each, Lines) or each.flags.c_contiguous for each in self.columns)
        # For each column: the address of its rows and, for `Lines`, that of their bytes.
        self.addresses = [
            (each.spans.ctypes.data, each.data.ctypes.data)
            if isinstance(each, Lines)
            else (each.ctypes.data, 0)
            for each in self.columns
        ]


def pick(
    pieces: Iterable[Piece],
    loads: Iterator[Load],
    order_of: Callable[[Piece], NDArray],
    batches: Iterator[slice],
) -> Iterator[Batch]:
    """Yields the batches. `pieces` and `loads` must start where the first of `batches` does."""
    held: dict[int, _HeldLoad] = {}
    # The samples that wait for their batch: each one's load, and its row there.
    load_of, rows = np.empty(0, np.intp), np.empty(0, np.intp)
    batch = next(batches)
    for piece in pieces:
        window = range(piece.first_load, piece.first_load + len(piece.starts))
        oldest = int(load_of.min(initial=window.start))
        held = {number: load for number, load in held.items() if number >= oldest}
        held |= {number: _HeldLoad(*next(loads)) for number in window if number not in held}

        parts = zip(window, piece.starts.tolist(), piece.stops.tolist(), strict=True)
        new_rows = np.concatenate([held[number].order[start:stop] for number, start, stop in parts])
        new_load_of = np.arange(window.start, window.stop).repeat(piece.stops - piece.starts)
        order = order_of(piece)[max(0, batch.start - piece.before) :]
        load_of = np.concatenate([load_of, new_load_of[order]])
        rows = np.concatenate([rows, new_rows[order]])

        copy, used = _copier(list(held.values()), load_of - oldest, rows), 0
        while (stop := used + batch.stop - batch.start) <= len(rows):
            yield copy(slice(used, stop))
            used, batch = stop, next(batches, _ENDLESS_BATCH)
        load_of, rows = load_of[used:], rows[used:]
        del copy  # It holds the loads.


def _copier(loads: list[_HeldLoad], load_of: NDArray, rows: NDArray) -> Callable[[slice], Batch]:
    """Returns a function that copies a slice of the waiting samples into a batch."""
    addresses = np.array([load.addresses for load in loads], np.intp)  # (loads, columns, 2)

    def for_column(index: int, like: Any) -> Callable[[slice], NDArray]:
        if isinstance(like, Lines):
            spans = _copied(like.spans, addresses[:, index, 0][load_of] + rows * _SPAN_BYTES)
            starts, lengths = addresses[:, index, 1][load_of] + spans[:, 0], spans[:, 1].copy()
            return lambda part: strings_at(starts[part], lengths[part])
        if like.dtype == np.object_:
            return _objects([load.columns[index] for load in loads], load_of, rows).__getitem__
        places = addresses[:, index, 0][load_of] + rows * like[:1].nbytes
        return lambda part: _copied(like, places[part])

    columns = list(itertools.starmap(for_column, enumerate(loads[0].columns)))
    return lambda part: loads[0].structure.unflatten([column(part) for column in columns])


def _copied(like: NDArray, addresses: NDArray[np.intp]) -> NDArray:
    out = empty_column((len(addresses), *like.shape[1:]), like.dtype)
    if out.size:
        copy_rows(addresses, out.reshape(-1).view(np.uint8))
    return out


def _objects(columns: list[NDArray], load_of: NDArray, rows: NDArray) -> NDArray[np.object_]:
    out = np.empty((len(rows), *columns[0].shape[1:]), np.object_)
    for number in np.unique(load_of):
        out[load_of == number] = columns[number][rows[load_of == number]]
    return out
