"""Decides the order in which the samples of all chunks are served. It reads no data.

A chunk is a range of one file. Each rank gets a group of chunks, and packs them into *loads* of
about equal size. A window slides over the loads, advancing by one load per *round*. A load spreads
its samples evenly over the rounds that it spends in the window. To bound memory, a round is planned
in *pieces*, each of which draws from every load in the window.
"""

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._util.errors import InputError
from ..._util.limits import spell_bytes
from ..._util.random import chances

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
