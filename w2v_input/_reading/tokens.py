"""Holds a batch of tokens as bytes. A Python string for each would dominate the reading time."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .._util.compiling import compiled_off_main_thread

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
        return cls(*_cut(np.frombuffer(text.encode(*CODEC), np.uint8)))

    @classmethod
    def of_list(cls, tokens: Sequence[str | None]) -> "Tokens":
        """Packs a list of tokens, in which None ends a sentence."""
        spelled = [(token or "").encode(*CODEC) for token in tokens]
        letters = np.frombuffer(bytearray().join(spelled), np.uint8)
        edges = np.cumsum([0, *map(len, spelled)], dtype=np.int64)
        return cls(letters, edges, np.array([token is None for token in tokens], np.bool_))

    def __iter__(self) -> Iterator[str | None]:
        for start, stop, is_end in zip(self.edges, self.edges[1:], self.is_end, strict=False):
            yield None if is_end else self.letters[start:stop].tobytes().decode(*CODEC)


def batched(sentences: Iterable[list[str]]) -> Iterator[Tokens]:
    batch: list[str | None] = []
    for sentence in sentences:
        batch += sentence
        batch.append(None)
        if len(batch) >= _BATCH_TOKENS:
            yield Tokens.of_list(batch)
            batch = []
    yield Tokens.of_list(batch)


@compiled_off_main_thread
def _cut(text: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    letters, size = np.empty(len(text), np.uint8), 0
    edges, is_end, count = np.zeros(len(text) + 1, np.int64), np.zeros(len(text), np.bool_), 0
    for i in range(len(text) + 1):
        letter = text[i] if i < len(text) else _SPACE
        if letter != _SPACE and letter != _LINE_FEED:
            letters[size] = letter
            size += 1
            continue
        if size > edges[count]:
            count += 1
            edges[count] = size
        if letter == _LINE_FEED:
            is_end[count] = True
            count += 1
            edges[count] = size
    return letters[:size], edges[: count + 1], is_end[:count]
