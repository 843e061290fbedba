"""The shuffle buffer of `ChunkedFiles`: orders the samples, and copies them out.

A *chunk* is a range of one file. Each rank gets a group of chunks, and packs them into *loads* of
about equal size. A *window* slides over the loads, advancing by one load per *round*. A load
spreads its samples evenly over the rounds that it spends in the window. To bound memory, a round is
planned in *pieces*, each of which draws from every load in the window.

Planning reads no data, so a resumed run can skip what it has served.
"""

import heapq
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import optree
from numpy.typing import NDArray

from .._io.compiling import chances
from .._io.errors import InputError
from .._io.limits import spell_bytes
from .batches import Serving
from .columns import Batch, Lines, Samples, rows_at, strings_at

Load = tuple[Samples, NDArray]  # The samples, and their indices in shuffled order.
_Copier = Callable[[slice], Batch]

CHUNKS_IN_BUFFER = 64
_PLANNING_BYTES = 128  # The memory that a piece takes for each sample, while it is served.
_MIN_PIECE_SAMPLES = 64
_MAX_PIECE_SAMPLES = 1 << 15
_ENDLESS_BATCH = slice(0, sys.maxsize // 2)  # Follows the last batch, and never fills.


class BufferPlan(NamedTuple):
    """How the memory of the shuffle buffer is divided."""

    load_bytes: int
    piece_samples: int
    window: int  # Loads to draw from.
    ahead: int  # Loads being read. Each may take twice its size meanwhile.

    @classmethod
    def for_size(cls, size: int, chunk_bytes: NDArray[np.int64], largest_in: str) -> "BufferPlan":
        largest = int(chunk_bytes.max())
        usual = size // CHUNKS_IN_BUFFER
        load_bytes = largest if 2 * largest > usual else usual
        piece_samples = min(max(_MIN_PIECE_SAMPLES, usual // _PLANNING_BYTES), _MAX_PIECE_SAMPLES)

        room = size - 2 * usual  # For the piece, and for what `malloc` keeps.
        ahead = max(1, room // load_bytes // 8)
        window = room // load_bytes - 2 * ahead
        if window < 2 and chunk_bytes.sum() <= room:
            window = len(chunk_bytes)
        elif window < 2:
            raise InputError(
                f"{largest_in!r} has a chunk of {spell_bytes(largest)} that cannot be cut, and the "
                f"buffer must hold over four; give buffer_bytes={5 * largest:_} or more"
                ", or decompress the file if it is text"
            )
        return cls(load_bytes, piece_samples, window, ahead)


class Piece(NamedTuple):
    """A part of a round: for each load in the window, a range of its shuffled samples."""

    window: range  # The loads' numbers.
    starts: NDArray[np.int64]
    stops: NDArray[np.int64]
    order: NDArray  # The order in which to serve the samples of all the ranges.


def assign_groups(order: NDArray, samples: NDArray[np.int64], groups: int) -> NDArray[np.intp]:
    """Assigns the chunks to groups, largest first. The groups' sizes do not depend on `order`."""
    group_of = np.zeros(len(samples), np.intp)
    sizes = [(0, group) for group in range(groups)]
    for chunk in order[np.argsort(-samples[order], kind="stable")]:
        size, group_of[chunk] = sizes[0]
        heapq.heapreplace(sizes, (size + int(samples[chunk]), sizes[0][1]))
    return group_of


def pack(chunks: Sequence[int], chunk_bytes: NDArray[np.int64], limit: int) -> list[list[int]]:
    """Packs consecutive chunks into loads of at most `limit` bytes."""
    loads: list[list[int]] = []
    room = -1
    for chunk in chunks:
        if chunk_bytes[chunk] > room:
            loads.append([])
            room = limit
        loads[-1].append(chunk)
        room -= chunk_bytes[chunk]
    return loads


def plan_pieces(
    samples: NDArray[np.int64], plan: BufferPlan, serving: Serving, epoch: int, skip: int
) -> Iterator[Piece]:
    """Yields the pieces for loads of these sizes, after `skip` samples."""
    window = min(plan.window, len(samples)) if serving.shuffle else 1
    rounds = len(samples) - window + 1
    loads = np.arange(len(samples))
    first_round = np.maximum(0, loads - window + 1)
    lifetime = np.minimum(loads, rounds - 1) - first_round + 1
    # Each load has its own rounding threshold, or small loads would all wait for their last round.
    phase = chances(loads, serving.seed_for(epoch, "phases", serving.rank))

    before = 0  # The samples of all earlier pieces.
    for turn in range(rounds):
        live = slice(turn, turn + window)
        age = turn - first_round[live]
        start = _portion(samples[live], age, lifetime[live], phase[live])
        count = _portion(samples[live], age + 1, lifetime[live], phase[live]) - start
        if before + count.sum() <= skip:
            before += int(count.sum())
            continue

        parts = 1 + int(count.sum()) // plan.piece_samples
        for part in range(parts):
            starts = start + _portion(count, part, parts, phase[live])
            stops = start + _portion(count, part + 1, parts, phase[live])
            size = int((stops - starts).sum())
            if before + size > skip:
                order = serving.order(size, epoch, serving.rank, "piece", before)
                unserved = order[max(0, skip - before) :]
                yield Piece(range(turn, turn + window), starts, stops, unserved)
            before += size


def _portion(count: NDArray, part: NDArray | int, whole: NDArray | int, phase: NDArray) -> NDArray:
    """Returns `count * part / whole`, rounded up or down according to `phase`."""
    return (count * part + (phase * whole).astype(np.int64)) // whole


def fill_batches(
    pieces: Iterable[Piece], loads: Iterator[Load], batches: Iterator[slice]
) -> Iterator[Batch]:
    """Yields the batches. `pieces` and `loads` must start where the first of `batches` does."""
    held: dict[int, Load] = {}
    # The samples that wait for their batch: each one's load, and its row there.
    load_of = np.empty(0, np.intp)
    rows = np.empty(0, np.intp)
    batch = next(batches)

    for window, starts, stops, order in pieces:
        oldest = int(load_of.min(initial=window.start))
        held = {number: load for number, load in held.items() if number >= oldest}
        held |= {number: _hold(*next(loads)) for number in window if number not in held}

        ranges = zip(window, starts.tolist(), stops.tolist(), strict=True)
        new_rows = np.concatenate([held[number][1][start:stop] for number, start, stop in ranges])
        new_load_of = np.arange(window.start, window.stop).repeat(stops - starts)
        load_of = np.concatenate([load_of, new_load_of[order]])
        rows = np.concatenate([rows, new_rows[order]])

        copy = _batch_copier([samples for samples, _ in held.values()], load_of - oldest, rows)
        used = 0
        while (stop := used + batch.stop - batch.start) <= len(rows):
            yield copy(slice(used, stop))
            used = stop
            batch = next(batches, _ENDLESS_BATCH)
        load_of = load_of[used:]
        rows = rows[used:]
        del copy  # It holds the loads.


class _HeldColumn:
    """A column in the shuffle buffer, with its addresses, which NumPy is slow to look up."""

    def __init__(self, column: Any) -> None:
        self.column = column  # Keeps the addresses valid.
        self.is_text = isinstance(column, Lines)
        self.rows = column.spans if self.is_text else column
        assert self.rows.flags.c_contiguous
        self.address = self.rows.ctypes.data
        self.text_address = column.data.ctypes.data if self.is_text else 0


def _hold(samples: Samples, order: NDArray) -> Load:
    return optree.tree_map(_HeldColumn, samples), order


def _batch_copier(loads: list[Samples], load_of: NDArray, rows: NDArray) -> _Copier:
    """Returns a function that copies a slice of the waiting samples into a batch."""
    copiers = optree.tree_map(partial(_column_copier, load_of, rows), *loads)
    columns, structure = optree.tree_flatten(copiers)
    return lambda part: structure.unflatten([copy(part) for copy in columns])


def _column_copier(load_of: NDArray, rows: NDArray, *columns: _HeldColumn) -> _Copier:
    """As `_batch_copier`, for the same column of every load."""
    like = columns[0].rows
    if like.dtype == np.object_:
        objects = np.empty((len(rows), *like.shape[1:]), np.object_)
        for number in np.unique(load_of):
            is_there = load_of == number
            objects[is_there] = columns[number].rows[rows[is_there]]
        return objects.__getitem__

    addresses = np.array([column.address for column in columns], np.intp)[load_of]
    addresses += rows * like[:1].nbytes
    if not columns[0].is_text:
        return lambda part: rows_at(addresses[part], like)

    starts, lengths = rows_at(addresses, like).T.copy()
    starts += np.array([column.text_address for column in columns], np.intp)[load_of]
    return lambda part: strings_at(starts[part], lengths[part])
