"""Samples the positive matrix, one band (a range of columns) at a time.

A word's cells follow the distribution of skip-gram's pairs: frequent words are subsampled,
and a context at distance d has the weight `window + 1 - d`. Each word has its own random
stream, so its cells do not depend on which thread fills them, or in what order.

Only one stretch of the corpus is in memory. The last one stays there, and the contexts from those
before it wait in a scratch file. So each token and each context is handled a fixed number of times.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from typing import IO

import numba
import numpy as np
from numpy.typing import NDArray

from .._util.arrays import edges_of, release
from .._util.compiling import compiled
from .._util.errors import InputError
from .._util.random import shuffle, uniform
from .._util.seeds import derive_seed
from .._util.storage.files import Spill
from .plan import Plan
from .windows import (
    DRAWS_FROM_WHOLE,
    WHOLE,
    Cursors,
    Stretch,
    Windows,
    index_stretch,
    longest_sentence,
    most_contexts,
    new_cursors,
    read_word,
    read_words,
    windows_wanted,
)

Band = tuple[int, int]  # A range of columns, (start, stop). It never splits a word's columns.


class PositiveSampler:
    def __init__(
        self,
        ids: NDArray[np.int32],
        counts: NDArray[np.int64],
        plan: Plan,
        window: int | None,
        seed: int,
    ) -> None:
        if (longest := longest_sentence(ids)) < 2:
            raise InputError(
                "the corpus has no pairs to learn from: no line holds two words of the vocabulary"
            )
        wanted = windows_wanted(plan.positive_rows * plan.layout.columns, counts)
        keep = plan.keep.astype(np.float32)
        size, reach = (window, min(window, longest)) if window else (WHOLE, DRAWS_FROM_WHOLE // 2)
        self.windows = Windows(ids, counts, wanted, keep, size, reach)
        self._plan, self._cumulative_noise = plan, np.cumsum(plan.noise)
        self._cursors = new_cursors(np.uint64(derive_seed(seed, "positive")), len(counts))
        self._spilled: dict[Band, list[tuple[int, int]]] = defaultdict(list)

    def contexts_read(self, band: Band) -> NDArray[np.int64]:
        """Returns the most contexts that are read for each word of a band."""
        return 2 * self.windows.reach * self.windows.wanted[slice(*self._words_of(band))]

    def read(
        self, bands: Sequence[Band], stretch_size: int, scratch: IO[bytes], pool: Executor
    ) -> Iterator[int]:
        """Reads the corpus, ready to `sample` these bands. Yields the size of each stretch read."""
        ids, self._spill = self.windows.ids, Spill(scratch)
        # From the end, so that the stretch that is not spilled is a full one.
        for stop in reversed(range(len(ids), 0, -stretch_size)):
            start = max(0, stop - stretch_size)
            self._stretch = index_stretch(ids, start, stop, len(self._plan.keep), pool)
            if stop < len(ids):
                list(pool.map(self._spill_contexts, bands))
                del self._stretch
                release(ids)
            yield stop - start

    def sample(self, band: Band) -> NDArray[np.int32]:
        """Returns one band of the positive matrix."""
        first, last = self._words_of(band)
        cells = np.empty((self._plan.positive_rows, band[1] - band[0]), np.int32)
        column_edges = self._plan.layout.word_edges[first : last + 1] - band[0]
        reading = self.windows, self._stretch, self._cursors
        earlier = self._spilled_contexts(band, last - first)
        _fill_band(cells, first, column_edges, *reading, *earlier, self._cumulative_noise)
        return cells

    def _words_of(self, band: Band) -> list[int]:
        return np.searchsorted(self._plan.layout.word_edges, band).tolist()

    def _spill_contexts(self, band: Band) -> None:
        first, last = self._words_of(band)
        contexts, edges = read_words(self.windows, self._stretch, self._cursors, first, last)
        self._spilled[band].append((self._spill.put(edges), self._spill.put(contexts)))

    def _spilled_contexts(self, band: Band, words: int) -> tuple[NDArray, NDArray]:
        """Reads spilled contexts back. Word i of stretch s has `edges[s, i] : edges[s, i + 1]`."""
        places = self._spilled[band]
        edges = np.empty((len(places), words + 1), np.int64)
        for row, (place, _) in zip(edges, places, strict=True):
            self._spill.get(place, row)
        starts = edges_of(edges[:, -1])
        contexts = np.empty(starts[-1], np.int32)
        for i, (_, place) in enumerate(places):
            self._spill.get(place, contexts[starts[i] : starts[i + 1]])
        return contexts, edges + starts[:-1, np.newaxis]


# Numba's cache notices changes to this file alone. After editing `windows.py`, touch this one.
@compiled
def _fill_band(
    band: NDArray,
    first_word: int,
    column_edges: NDArray,
    windows: Windows,
    stretch: Stretch,
    cursors: Cursors,
    earlier: NDArray,
    earlier_edges: NDArray,
    cumulative_noise: NDArray,
) -> None:
    for i in range(len(column_edges) - 1):
        word, own_cells = first_word + i, band[:, column_edges[i] : column_edges[i + 1]]
        contexts = _joined(earlier, earlier_edges, i, most_contexts(windows, stretch, word))
        size = len(contexts) - most_contexts(windows, stretch, word)
        state, _, found = read_word(windows, stretch, cursors, word, contexts[size:])
        if size + found == 0:
            # The word never has a context. Contexts drawn from the noise teach it nothing.
            state, cells = _draw(state, cumulative_noise, own_cells.size)
        else:
            cumulative = _cumulative_weights(contexts[: size + found], max(1, windows.size))
            state, cells = _draw(state, cumulative, own_cells.size)
            for j in range(len(cells)):
                cells[j] = max(contexts[cells[j]], ~contexts[cells[j]])
        shuffle(state, cells)
        for row in range(own_cells.shape[0]):
            for column in range(own_cells.shape[1]):
                own_cells[row, column] = cells[row * own_cells.shape[1] + column]


@numba.njit
def _joined(contexts: NDArray, edges: NDArray, word: int, room: int) -> NDArray:
    """Concatenates a word's contexts from all earlier stretches, and leaves `room` after them."""
    for row in edges:
        room += row[word + 1] - row[word]
    joined, size = np.empty(room, np.int32), 0
    for row in edges:
        for context in contexts[row[word] : row[word + 1]]:
            joined[size] = context
            size += 1
    return joined


@numba.njit
def _cumulative_weights(contexts: NDArray, window: int) -> NDArray:
    """Returns cumulative weights: `window` for a marked context, and one less for each after it."""
    cumulative = np.empty(len(contexts))
    total = weight = 0
    for i, context in enumerate(contexts):
        weight = window if context < 0 else weight - 1
        total += weight
        cumulative[i] = total
    return cumulative


@numba.njit
def _draw(state: np.uint64, cumulative: NDArray, count: int) -> tuple[np.uint64, NDArray]:
    """Draws indices by weight, stratified: one from each of `count` equal parts of the total."""
    drawn = np.empty(count, np.int32)
    stride, index = cumulative[-1] / count, 0
    for k in range(count):
        state, jitter = uniform(state)
        while index < len(cumulative) - 1 and cumulative[index] <= (k + jitter) * stride:
            index += 1
        drawn[k] = index
    return state, drawn
