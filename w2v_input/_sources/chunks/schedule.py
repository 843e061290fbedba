"""Decides which samples of which chunks come when. It reads nothing.

A chunk is a range of one file. Each rank is dealt a hand of chunks, and packs them into loads of
about one size. A window slides over the loads, a load a round, and each load gives as many samples
to every round that it is in the window. A round is planned in pieces, each drawn from every load.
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
class Buffer:
    """How the memory is spent."""

    load_bytes: int
    piece_samples: int
    window: int  # Loads to draw from.
    ahead: int  # Loads being read. Each may take twice its size meanwhile.

    @classmethod
    def divided(cls, size: int, chunk_bytes: NDArray[np.int64], largest_in: str) -> "Buffer":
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
    """Takes from each of some loads a range of its shuffled samples."""

    first_load: int
    starts: NDArray[np.int64]
    stops: NDArray[np.int64]
    before: int  # The samples of all earlier pieces.


def deal(order: NDArray, samples: NDArray[np.int64], hands: int) -> NDArray[np.intp]:
    """Gives each chunk to a hand, the largest first. The hands' sizes do not depend on `order`."""
    hand_of, sizes = np.zeros(len(samples), np.intp), [(0, hand) for hand in range(hands)]
    for chunk in order[np.argsort(-samples[order], kind="stable")]:
        size, hand_of[chunk] = sizes[0]
        heapq.heapreplace(sizes, (size + int(samples[chunk]), sizes[0][1]))
    return hand_of


def pack(chunks: Sequence[int], chunk_bytes: NDArray[np.int64], limit: int) -> list[list[int]]:
    loads: list[list[int]] = []
    room = -1
    for chunk in chunks:
        if chunk_bytes[chunk] > room:
            loads.append([])
            room = limit
        loads[-1].append(chunk)
        room -= chunk_bytes[chunk]
    return loads


def pieces(samples: NDArray[np.int64], buffer: Buffer, seed: int, skip: int) -> Iterator[Piece]:
    """Over loads of these sizes, from the piece that holds sample number `skip`."""
    window = min(buffer.window, len(samples))
    rounds, loads = len(samples) - window + 1, np.arange(len(samples))
    first_round = np.maximum(0, loads - window + 1)
    lifetime = np.minimum(loads, rounds - 1) - first_round + 1
    # Each load rounds at its own point, or loads of few samples would all wait to the end.
    phase = chances(loads, seed)
    before = 0
    for turn in range(rounds):
        live = slice(turn, turn + window)
        start, stop = (
            _part(samples[live], age - first_round[live], lifetime[live], phase[live])
            for age in (turn, turn + 1)
        )
        count = stop - start
        if before + count.sum() <= skip:
            before += int(count.sum())
            continue
        parts = 1 + int(count.sum()) // buffer.piece_samples
        for part in range(parts):
            starts, stops = (start + _part(count, p, parts, phase[live]) for p in (part, part + 1))
            after = before + int((stops - starts).sum())
            if after > skip:
                yield Piece(turn, starts, stops, before)
            before = after


def _part(
    count: NDArray, numerator: NDArray | int, whole: NDArray | int, phase: NDArray
) -> NDArray:
    return (count * numerator + (phase * whole).astype(np.int64)) // whole
