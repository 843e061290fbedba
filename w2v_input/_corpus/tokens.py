"""Tokens as packed bytes, their numbering, and the scratch file that holds a numbered corpus.

A Python string for each token would dominate the reading time, so none is made.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import IO, TypeVar

import numpy as np
from numpy import uint32, uint64
from numpy.typing import NDArray

from .._io.compiling import address_of, compiled, helper, load_eight, stream
from .._io.process import map_ahead

Ids = NDArray[np.int32]
Result = TypeVar("Result")

SENTENCE_END = -1  # No window reaches across it.
BATCHES_AHEAD = 4  # For the threads of each stage of reading.
_BATCH_TOKENS = 1 << 14
_PIECE_BYTES, _PIECES_AHEAD = 1 << 21, 4
CODEC = "utf-8", "surrogatepass"  # Any string comes back as it was.
SPACE, LINE_FEED = b" \n"
_FREE = -1
_ALL_BITS = ~uint64(0)


@dataclass(frozen=True)
class Tokens:
    """Token i is `letters[edges[i] : edges[i + 1]]`, unless it ends a sentence."""

    letters: NDArray[np.uint8]
    edges: NDArray[np.int64]
    is_end: NDArray[np.bool_]

    @classmethod
    def of_text(cls, text: bytearray) -> "Tokens":
        """Splits UTF-8 into tokens at spaces, and into sentences at line feeds."""
        data = np.frombuffer(text, np.uint8)
        most = np.count_nonzero(data <= SPACE) + np.count_nonzero(data == LINE_FEED) + 1
        letters, edges = np.empty_like(data), np.zeros(most + 1, np.int64)
        is_end = np.zeros(most, np.bool_)
        count = _cut(data, letters, edges, is_end)
        return cls(letters[: edges[count]], edges[: count + 1], is_end[:count])

    @classmethod
    def of_list(cls, tokens: Sequence[str | None]) -> "Tokens":
        """Packs a list of tokens, in which None ends a sentence."""
        words = [token or "" for token in tokens]
        text = "".join(words)
        spelled = words if text.isascii() else (word.encode(*CODEC) for word in words)
        edges = np.cumsum([0, *map(len, spelled)], dtype=np.int64)
        letters = np.frombuffer(bytearray(text, *CODEC), np.uint8)
        return cls(letters, edges, np.array([token is None for token in tokens], np.bool_))

    def __iter__(self) -> Iterator[str | None]:
        for start, stop, is_end in zip(self.edges, self.edges[1:], self.is_end, strict=False):
            yield None if is_end else self.letters[start:stop].tobytes().decode(*CODEC)


def batched(sentences: Iterable[Sequence[str]]) -> Iterator[Tokens]:
    batch: list[str | None] = []
    for sentence in sentences:
        batch += sentence
        batch.append(None)
        if len(batch) >= _BATCH_TOKENS:
            yield Tokens.of_list(batch)
            batch = []
    yield Tokens.of_list(batch)


@compiled
def _cut(text: NDArray, letters: NDArray, edges: NDArray, is_end: NDArray) -> int:
    """Fills in the arrays of `Tokens`, and returns the number of tokens."""
    size = count = in_word = 0
    for letter in text:
        # Always written, and kept by arithmetic: a branch would be mispredicted at every word.
        is_letter = (letter != SPACE) & (letter != LINE_FEED)
        count += in_word > is_letter
        letters[np.uint64(size)], in_word = letter, is_letter
        size += is_letter
        edges[np.uint64(count + 1)] = size
        if letter == LINE_FEED:
            is_end[count] = True
            count += 1
    return count + in_word


class Numbering:
    """A hash table that gives each distinct word a number, in order of first appearance.

    A dict scatters its words over memory, so with a million of them a look-up waits for several
    cache misses. This table packs all spellings into one array.
    """

    def __init__(self) -> None:
        self._count = 0
        self._slots = np.full(1, _FREE, np.int32)  # Numbers, by hash. At least half stay free.
        self._letters, self._edges = np.zeros(0, np.uint8), np.zeros(1, np.int64)

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, number: int) -> str:
        return self.spellings(np.array([number]))[0]

    def spellings(self, numbers: NDArray) -> list[str]:
        letters = self._letters.data
        spans = zip(self._edges[numbers].tolist(), self._edges[numbers + 1].tolist(), strict=True)
        return [str(letters[start:stop], *CODEC) for start, stop in spans]

    def numbers_of(self, tokens: Tokens) -> Ids:
        """Returns each token's number, or `SENTENCE_END`. A new word gets the next number."""
        most = self._count + len(tokens.is_end)
        self._letters = with_room(self._letters, self._edges[self._count] + len(tokens.letters))
        self._edges = with_room(self._edges, most + 1)
        if len(self._slots) < 2 * most:
            self._slots = np.full(1 << (2 * most).bit_length(), _FREE, np.int32)
            _rehash(self._slots, _hashes(self.words()))
        table = self._slots, self._letters, self._edges, self._count
        # Hashed first, so that the cache misses of the look-ups overlap.
        batch = tokens.letters, tokens.edges, tokens.is_end, _hashes(tokens)
        numbers = np.full(len(tokens.is_end), SENTENCE_END, np.int32)
        self._count = _number(*table, *batch, numbers)
        return numbers

    def words(self) -> Tokens:
        """Returns each word once, in the order of their numbers."""
        edges = self._edges[: self._count + 1]
        return Tokens(self._letters[: edges[-1]], edges, np.zeros(self._count, np.bool_))

    def tokens_of(self, numbers: Ids) -> Tokens:
        """Returns the tokens that have these numbers: the inverse of `numbers_of`."""
        is_end = numbers == SENTENCE_END
        starts = self._edges[numbers]
        sizes = np.where(is_end, 0, self._edges[numbers + 1] - starts)
        edges = np.concatenate([[0], np.cumsum(sizes)])
        places = np.arange(edges[-1]) + np.repeat(starts - edges[:-1], sizes)
        return Tokens(self._letters[places], edges, is_end)


def with_room(array: NDArray, size: int) -> NDArray:
    """Returns the array, or a padded copy if it is shorter than `size`."""
    return array if size <= len(array) else np.pad(array, (0, size + size // 2 - len(array)))


@compiled
def _number(
    slots: NDArray,
    letters: NDArray,
    edges: NDArray,
    count: int,
    text: NDArray,
    cuts: NDArray,
    is_end: NDArray,
    hashes: NDArray,
    numbers: NDArray,
) -> int:
    """Fills in the tokens' numbers, adding unknown words as it goes. Returns the count of words."""
    mask = uint64(len(slots) - 1)
    for i in range(len(numbers)):
        if is_end[i]:
            continue
        start, size, slot = cuts[i], cuts[i + 1] - cuts[i], hashes[i] & mask
        while slots[slot] != _FREE:
            known, known_end = edges[uint32(slots[slot])], edges[uint32(slots[slot] + 1)]
            if known_end - known == size and _are_same(letters, known, text, start, size):
                break
            slot = (slot + uint64(1)) & mask
        if slots[slot] == _FREE:
            for j in range(size):
                letters[edges[count] + j] = text[start + j]
            slots[slot], edges[count + 1] = count, edges[count] + size
            count += 1
        numbers[i] = slots[slot]
    return count


@helper
def _are_same(one: NDArray, at: int, other: NDArray, other_at: int, size: int) -> bool:
    for j in range(0, size, 8):
        if _eight(one, at + j, size - j) != _eight(other, other_at + j, size - j):
            return False
    return True


@helper
def _eight(letters: NDArray, at: int, size: int) -> uint64:
    """Returns the first `size` letters from `at`, up to eight, as one number."""
    if at + 8 <= len(letters):
        return load_eight(address_of(letters) + at) & _ALL_BITS >> uint64(8 * max(0, 8 - size))
    bits = uint64(0)
    for j in range(min(size, 8)):
        bits |= uint64(letters[at + j]) << uint64(8 * j)
    return bits


@compiled
def _rehash(slots: NDArray, hashes: NDArray) -> None:
    mask = uint64(len(slots) - 1)
    for number in range(len(hashes)):
        slot = hashes[number] & mask
        while slots[slot] != _FREE:
            slot = (slot + uint64(1)) & mask
        slots[slot] = number


def _hashes(tokens: Tokens) -> NDArray[np.uint64]:
    hashes = np.empty(len(tokens.is_end), np.uint64)
    _hash_into(hashes, tokens.letters, tokens.edges)
    return hashes


@compiled
def _hash_into(hashes: NDArray, letters: NDArray, edges: NDArray) -> None:
    for i in range(len(hashes)):
        bits = uint64(0)
        for at in range(edges[i], edges[i + 1], 8):
            bits = stream(bits, _eight(letters, at, edges[i + 1] - at))
        hashes[i] = bits


def map_pieces(
    function: Callable[[Ids], Result], file: IO[bytes], threads: int
) -> Iterator[Result]:
    """Yields the result for each piece of a file of ids. With one thread, calls are in order."""

    def read(start: int) -> Ids:
        file.seek(start)
        return np.frombuffer(file.read(_PIECE_BYTES), np.int32)

    starts = range(0, file.seek(0, os.SEEK_END), _PIECE_BYTES)
    return map_ahead(function, map(read, starts), _PIECES_AHEAD, threads)


def rewrite(function: Callable[[Ids], Ids], file: IO[bytes], threads: int) -> None:
    """Replaces each piece in place. No piece may grow, or writing would overtake reading."""
    size = 0
    for ids in map_pieces(function, file, threads):
        file.seek(size)
        size += file.write(ids.data)
    file.truncate(size)
