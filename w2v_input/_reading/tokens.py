"""Holds a batch of tokens as bytes. A Python string for each would dominate the reading time."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .._util.compiling import compiled

SENTENCE_END = -1  # No window reaches across it.
CODEC = "utf-8", "surrogatepass"  # Any string comes back as it was.
BATCHES_AHEAD = 8  # For the threads of each stage of reading.
_SPACE, _LINE_FEED = b" \n"
_BATCH_TOKENS = 1 << 14


@dataclass(frozen=True)
class Tokens:
    """Token i is `letters[edges[i] : edges[i + 1]]`, unless it ends a sentence."""

    letters: NDArray[np.uint8]
    edges: NDArray[np.int64]
    is_end: NDArray[np.bool_]

    @classmethod
    def of_text(cls, text: str) -> "Tokens":
        """Splits text into tokens at spaces, and into sentences at line feeds."""
        data = np.frombuffer(text.encode(*CODEC), np.uint8)
        most = np.count_nonzero(data <= _SPACE) + np.count_nonzero(data == _LINE_FEED) + 1
        letters, edges = np.empty_like(data), np.zeros(most + 1, np.int64)
        count = _cut(data, letters, edges, is_end := np.zeros(most, np.bool_))
        return cls(letters[: edges[count]], edges[: count + 1], is_end[:count])

    @classmethod
    def of_list(cls, tokens: Sequence[str | None]) -> "Tokens":
        """Packs a list of tokens, in which None ends a sentence."""
        text = "".join(words := [token or "" for token in tokens])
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
        is_letter = (letter != _SPACE) & (letter != _LINE_FEED)
        count += in_word > is_letter
        letters[np.uint64(size)], in_word = letter, is_letter
        size += is_letter
        edges[np.uint64(count + 1)] = size
        if letter == _LINE_FEED:
            is_end[count] = True
            count += 1
    return count + in_word
