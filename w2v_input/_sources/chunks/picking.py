"""Copies each sample once, from its load to its place in a batch."""

import itertools
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import optree
from numpy.typing import NDArray

from ..columns import empty_column
from ..gathering import copy_rows
from ..source import Batch
from .lines import Lines, strings_at
from .loading import ORDER_DTYPE, Load
from .schedule import Piece

_NEVER = slice(sys.maxsize, sys.maxsize)


class Held:
    """A load, with where its columns are in this process's memory."""

    def __init__(self, load: Load) -> None:
        self.order = load.order
        self.columns: list[Any]
        self.columns, self.structure = optree.tree_flatten(load.samples)
        # Of each column: the address of its rows, and for lines that of their bytes.
        self.addresses = [
            (each.spans.ctypes.data, each.data.ctypes.data)
            if isinstance(each, Lines)
            else (each.ctypes.data, 0)
            for each in self.columns
        ]


class Picks(NamedTuple):
    """Some whole batches. Sample i is row `rows[i]` of `loads[which[i]]`."""

    loads: list[Held]
    which: NDArray[np.intp]
    rows: NDArray
    sizes: list[int]


def plan_picks(
    pieces: Iterable[Piece],
    loads: Iterator[Load],
    order_of: Callable[[Piece], NDArray],
    batches: Iterator[slice],
) -> Iterator[Picks]:
    """`pieces` and `loads` begin with the piece, and its first load, in which `batches` begin."""
    held: dict[int, Held] = {}
    which, rows = np.empty(0, np.intp), np.empty(0, ORDER_DTYPE)  # Waiting for a whole batch.
    batch = next(batches)
    for piece in pieces:
        window = range(piece.first_load, piece.first_load + len(piece.starts))
        oldest = int(which.min(initial=window.start))
        held = {number: load for number, load in held.items() if number >= oldest}
        held |= {number: Held(next(loads)) for number in window if number not in held}

        ranges = map(slice, piece.starts.tolist(), piece.stops.tolist())
        new_rows = [held[number].order[part] for number, part in zip(window, ranges, strict=True)]
        new_which = np.arange(window.start, window.stop).repeat(piece.stops - piece.starts)
        order = order_of(piece)[max(0, batch.start - piece.before) :]
        which = np.concatenate([which, new_which[order]])
        rows = np.concatenate([rows, np.concatenate(new_rows)[order]])

        sizes, start = [], batch.start
        while batch.stop - start <= len(rows):
            sizes.append(batch.stop - batch.start)
            batch = next(batches, _NEVER)
        if sizes:
            used = sum(sizes)
            yield Picks(list(held.values()), which[:used] - min(held), rows[:used], sizes)
            which, rows = which[used:], rows[used:]


def picked(picks: Picks) -> list[Batch]:
    first = picks.loads[0]
    addresses = np.array([load.addresses for load in picks.loads], np.intp)  # (loads, columns, 2)
    columns = []
    for index, column in enumerate(first.columns):
        starts = addresses[:, index, 0][picks.which]
        if isinstance(column, Lines):
            spans = _copied(column.spans, starts, picks.rows)
            texts = addresses[:, index, 1][picks.which]
            columns.append(strings_at(texts + spans[:, 0], spans[:, 1].copy()))
        elif column.dtype == np.object_:
            columns.append(_objects(picks, index))
        else:
            columns.append(_copied(column, starts, picks.rows))
    edges = itertools.pairwise([0, *itertools.accumulate(picks.sizes)])
    return [
        first.structure.unflatten(each[start:stop] for each in columns) for start, stop in edges
    ]


def _copied(like: NDArray, starts: NDArray[np.intp], rows: NDArray) -> NDArray:
    out = empty_column((len(rows), *like.shape[1:]), like.dtype)
    copy_rows(starts + rows.astype(np.intp) * out[:1].nbytes, out.reshape(-1).view(np.uint8))
    return out


def _objects(picks: Picks, index: int) -> NDArray[np.object_]:
    out = np.empty((len(picks.rows), *picks.loads[0].columns[index].shape[1:]), np.object_)
    for number in np.unique(picks.which):
        is_here = picks.which == number
        out[is_here] = picks.loads[number].columns[index][picks.rows[is_here]]
    return out
