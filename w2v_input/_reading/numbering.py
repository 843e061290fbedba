"""Gives each distinct word a number, in order of first appearance.

A dict would do, but it scatters each word over memory. With a million of them, a look-up waits for
several cache misses. This hash table packs all spellings into one array.
"""

import numba
import numpy as np
from numpy.typing import NDArray

from .._util.compiling import compiled, compiled_off_main_thread
from .._util.random import stream
from .tokens import CODEC, SENTENCE_END, Tokens

_FREE = -1
_FNV_START, _FNV_PRIME = np.uint64(0xCBF29CE484222325), np.uint64(0x100000001B3)


class Numbering:
    def __init__(self) -> None:
        self._count = 0
        self._slots = np.full(1, _FREE, np.int32)  # Numbers, by hash. At least half stay free.
        self._letters, self._edges = np.zeros(0, np.uint8), np.zeros(1, np.int64)

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, number: int) -> str:
        spelled = self._letters[self._edges[number] : self._edges[number + 1]]
        return spelled.tobytes().decode(*CODEC)

    def numbers_of(self, tokens: Tokens) -> NDArray[np.int32]:
        most = self._count + len(tokens.is_end)
        self._letters = with_room(self._letters, self._edges[self._count] + len(tokens.letters))
        self._edges = with_room(self._edges, most + 1)
        if len(self._slots) < 2 * most:
            self._slots = np.full(1 << (2 * most).bit_length(), _FREE, np.int32)
            _rehash(self._slots, self._letters, self._edges, self._count)
        state = self._slots, self._letters, self._edges, self._count
        numbers, self._count = _number(*state, tokens.letters, tokens.edges, tokens.is_end)
        return numbers

    def words(self) -> Tokens:
        """Returns each word once, in the order of their numbers."""
        edges = self._edges[: self._count + 1]
        return Tokens(self._letters[: edges[-1]], edges, np.zeros(self._count, np.bool_))

    def tokens_of(self, numbers: NDArray[np.int32]) -> Tokens:
        """Returns the tokens that have these numbers: the inverse of `numbers_of`."""
        is_end = numbers == SENTENCE_END
        starts = self._edges[numbers]
        sizes = np.where(is_end, 0, self._edges[numbers + 1] - starts)
        edges = np.concatenate([[0], np.cumsum(sizes)])
        places = np.arange(edges[-1]) + np.repeat(starts - edges[:-1], sizes)
        return Tokens(self._letters[places], edges, is_end)


def with_room(array: NDArray, size: int) -> NDArray:
    return array if size <= len(array) else np.pad(array, (0, size + size // 2 - len(array)))


@compiled_off_main_thread
def _number(
    slots: NDArray,
    letters: NDArray,
    edges: NDArray,
    count: int,
    text: NDArray,
    cuts: NDArray,
    is_end: NDArray,
) -> tuple[NDArray, int]:
    """Returns the tokens' numbers and the new count of words, adding unknown words as it goes."""
    # Hashed first, so that the cache misses of the look-ups overlap.
    hashes = _hashes(text, cuts)
    numbers = np.full(len(is_end), SENTENCE_END, np.int32)
    for i in np.flatnonzero(~is_end):
        start, size, slot = cuts[i], cuts[i + 1] - cuts[i], hashes[i] & (len(slots) - 1)
        while slots[slot] != _FREE:
            known, known_end = edges[slots[slot]], edges[slots[slot] + 1]
            if known_end - known == size and _are_same(letters, known, text, start, size):
                break
            slot = (slot + 1) & (len(slots) - 1)
        if slots[slot] == _FREE:
            for j in range(size):
                letters[edges[count] + j] = text[start + j]
            slots[slot], edges[count + 1] = count, edges[count] + size
            count += 1
        numbers[i] = slots[slot]
    return numbers, count


@numba.njit(inline="always")
def _are_same(one: NDArray, at: int, other: NDArray, other_at: int, size: int) -> bool:
    same = 0
    while same < size and one[at + same] == other[other_at + same]:
        same += 1
    return same == size


@compiled
def _rehash(slots: NDArray, letters: NDArray, edges: NDArray, count: int) -> None:
    for number, slot in enumerate(_hashes(letters, edges[: count + 1])):
        while slots[slot & (len(slots) - 1)] != _FREE:
            slot += 1
        slots[slot & (len(slots) - 1)] = number


@numba.njit
def _hashes(letters: NDArray, edges: NDArray) -> NDArray:
    """Hashes each word with FNV-1a, scrambled because only the low bits are used."""
    hashes = np.empty(len(edges) - 1, np.int64)
    for i in range(len(hashes)):
        bits = _FNV_START
        for j in range(edges[i], edges[i + 1]):
            bits = (bits ^ np.uint64(letters[j])) * _FNV_PRIME
        hashes[i] = stream(bits, 0)
    return hashes
