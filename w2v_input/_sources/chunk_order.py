"""Holds `Samples` in memory: a column, or tuples and dicts of columns of one length.

Decides the order in which the samples of all chunks are served. It reads no data.

A chunk is a range of one file. Each rank gets a group of chunks, and packs them into *loads* of
about equal size. A window slides over the loads, advancing by one load per *round*. A load spreads
its samples evenly over the rounds that it spends in the window. To bound memory, a round is planned
in *pieces*, each of which draws from every load in the window.

Copies each sample once, from its load to its place in a batch.
"""

import codecs
import heapq
import itertools
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numba
import numpy as np
import optree
from numpy.typing import NDArray

from .._io.compiling import (
    ROWS_AHEAD,
    address_of,
    chances,
    compiled,
    copy_bytes,
    memchr,
    prefetch_row,
)
from .._io.errors import InputError
from .._io.limits import spell_bytes
from .source import Batch, Empty, Spec, copy_rows, empty_column

Samples = Any

_LF, _CR, _SPACE = b"\n\r "
_MARK = tuple(codecs.BOM_UTF8)
_STRING_BYTES = 80  # Python's header, and what its allocator rounds up.


@dataclass(frozen=True)
class Lines:
    """A column of text as UTF-8 bytes, which are compact and can be copied without the GIL."""

    data: NDArray[np.uint8]
    spans: NDArray[np.int64]  # (lines, 2) Start and length, without the line end.

    @classmethod
    def of(cls, data: NDArray[np.uint8], empty: Empty) -> "Lines":
        """Finds the lines in `data`. Skips blank ones, and a byte-order mark at a line's start."""
        found = _find_lines(data)
        spans = empty(found.shape, found.dtype)
        spans[:] = found
        return cls(data, spans)

    @classmethod
    def joined(cls, parts: Sequence["Lines"], empty: Empty) -> "Lines":
        sizes, counts = [len(part.data) for part in parts], list(map(len, parts))
        data, spans = empty((sum(sizes),), np.uint8), empty((sum(counts), 2), np.int64)
        np.concatenate([part.data for part in parts], out=data)
        np.concatenate([part.spans for part in parts], out=spans)
        spans[:, 0] += (np.cumsum(sizes) - sizes).repeat(counts)
        return cls(data, spans)

    def __len__(self) -> int:
        return len(self.spans)

    @property
    def nbytes(self) -> int:
        return self.data.nbytes + self.spans.nbytes


Column = NDArray | Lines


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


def strings_at(addresses: NDArray[np.intp], lengths: NDArray[np.int64]) -> NDArray[np.object_]:
    text = str(_pack(addresses, lengths).data, "utf-8")
    return np.fromiter(text.split("\n"), np.object_, len(lengths))


@compiled
def _find_lines(data: NDArray) -> NDArray:
    spans, count = np.empty((1024, 2), np.int64), 0
    start, feed, carriage_return = 0, -1, -1
    while start < len(data):
        if feed < start:
            feed = _find_next(data, start, _LF)
        if carriage_return < start:
            carriage_return = _find_next(data, start, _CR)
        end = min(feed, carriage_return)
        while start + 2 < end and (data[start], data[start + 1], data[start + 2]) == _MARK:
            start += 3
        visible = start
        while visible < end and data[visible] <= _SPACE:
            visible += 1
        if visible < end:
            if count == len(spans):
                spans = np.concatenate((spans, np.empty_like(spans)))
            spans[count, 0], spans[count, 1] = start, end - start
            count += 1
        start = end + 1
    return spans[:count]


@numba.njit(inline="always")
def _find_next(data: NDArray, start: int, byte: int) -> int:
    found = memchr(address_of(data) + start, byte, len(data) - start)
    return found - address_of(data) if found else len(data)


@compiled
def _pack(addresses: NDArray, lengths: NDArray) -> NDArray:
    """Copies lines end to end, with a line feed after each."""
    packed, at = np.empty(lengths.sum() + len(lengths), np.uint8), 0
    for i, length in enumerate(lengths):
        later = min(i + ROWS_AHEAD, len(lengths) - 1)
        prefetch_row(addresses[later], lengths[later])
        copy_bytes(address_of(packed) + at, addresses[i], length)
        packed[at + length] = _LF
        at += length + 1
    return packed


CHUNKS_IN_BUFFER = 64
_PLANNING_BYTES = 128  # What a piece takes for each sample, while it is being served.
_MIN_PIECE_SAMPLES, _MAX_PIECE_SAMPLES = 64, 1 << 15


@dataclass(frozen=True)
class BufferPlan:
    """How the memory of the shuffle buffer is divided."""

    load_bytes: int
    piece_samples: int
    window: int  # Loads to draw from.
    ahead: int  # Loads being read. Each may take twice its size meanwhile.

    @classmethod
    def for_size(cls, size: int, chunk_bytes: NDArray[np.int64], largest_in: str) -> "BufferPlan":
        largest, usual = int(chunk_bytes.max()), size // CHUNKS_IN_BUFFER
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

    first_load: int
    starts: NDArray[np.int64]
    stops: NDArray[np.int64]
    before: int  # The samples of all earlier pieces.


def assign_groups(order: NDArray, samples: NDArray[np.int64], groups: int) -> NDArray[np.intp]:
    """Assigns the chunks to groups, largest first. The groups' sizes do not depend on `order`."""
    group_of, sizes = np.zeros(len(samples), np.intp), [(0, group) for group in range(groups)]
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


def pieces(samples: NDArray[np.int64], plan: BufferPlan, seed: int, skip: int) -> Iterator[Piece]:
    """Yields the pieces for loads of these sizes, from the one that holds sample number `skip`."""
    window = min(plan.window, len(samples))
    rounds, loads = len(samples) - window + 1, np.arange(len(samples))
    first_round = np.maximum(0, loads - window + 1)
    lifetime = np.minimum(loads, rounds - 1) - first_round + 1
    # Each load has its own rounding threshold, or small loads would all wait for their last round.
    phase = chances(loads, seed)
    before = 0
    for turn in range(rounds):
        live = slice(turn, turn + window)
        start, stop = (
            _portion(samples[live], age - first_round[live], lifetime[live], phase[live])
            for age in (turn, turn + 1)
        )
        count = stop - start
        if before + count.sum() <= skip:
            before += int(count.sum())
            continue
        parts = 1 + int(count.sum()) // plan.piece_samples
        for part in range(parts):
            starts = start + _portion(count, part, parts, phase[live])
            stops = start + _portion(count, part + 1, parts, phase[live])
            after = before + int((stops - starts).sum())
            if after > skip:
                yield Piece(turn, starts, stops, before)
            before = after


def _portion(count: NDArray, part: NDArray | int, whole: NDArray | int, phase: NDArray) -> NDArray:
    """Returns `count * part / whole`, rounded up or down according to `phase`."""
    return (count * part + (phase * whole).astype(np.int64)) // whole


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
