"""Samples the positive matrix, a word at a time.

A word's cells follow the distribution of skip-gram's pairs: frequent words are thinned out,
and a context at distance d has the weight `window + 1 - d`. Each word has its own random
stream, so its cells do not depend on which thread fills them, or in what order.
"""

from typing import IO

import numba
import numpy as np
from numpy.typing import NDArray

from .._errors import InputError
from .._random import shuffle, stream, uniform
from .._seeds import derive_seed
from .._storage.files import scratch_array
from .._text.word_ids import SENTENCE_END
from .layout import edges_of
from .plan import Plan

POSITION_BYTES = 8
# Windows read for a word, as a share of its cells. Each is subsampled afresh.
_CELLS_PER_WINDOW = 5


class PositiveSampler:
    def __init__(
        self,
        ids: NDArray[np.int32],
        counts: NDArray[np.int64],
        plan: Plan,
        window: int,
        seed: int,
        scratch: IO[bytes],
    ) -> None:
        self._ids, self._plan = ids, plan
        self._keep, self._cumulative_noise = plan.keep.astype(np.float32), np.cumsum(plan.noise)
        self._seed = np.uint64(derive_seed(seed, "positive"))
        self._edges = edges_of(counts)
        self._positions = scratch_array(scratch, int(self._edges[-1]))
        self._window = window
        self._longest_sentence = _group_positions(ids, self._edges, self._positions)
        if self._longest_sentence < 2:
            raise InputError(
                "the corpus has no pairs to learn from: no line holds two words of the vocabulary"
            )

    def sample(self, start: int, stop: int) -> NDArray[np.int32]:
        """The columns from `start` up to `stop` of every row. Both must lie between words."""
        plan = self._plan
        first, last = np.searchsorted(plan.layout.word_edges, [start, stop])
        band = np.empty((plan.positive_rows, stop - start), np.int32)
        _fill_band(
            band,
            first,
            plan.layout.word_edges[first : last + 1] - start,
            self._ids,
            self._positions,
            self._edges,
            self._keep,
            self._cumulative_noise,
            self._window,
            min(self._window, self._longest_sentence),
            self._seed,
        )
        return band


@numba.njit(cache=True, nogil=True)
def _group_positions(ids: NDArray, edges: NDArray, positions: NDArray) -> int:
    """Counting-sorts positions by word, and returns the length of the longest sentence."""
    slot = edges[:-1].copy()
    longest = length = 0
    for position, word in enumerate(ids):
        if word == SENTENCE_END:
            length = 0
        else:
            positions[slot[word]] = position
            slot[word] += 1
            length += 1
            longest = max(longest, length)
    return longest


@numba.njit(cache=True, nogil=True)
def _fill_band(
    band: NDArray,
    first_word: int,
    column_edges: NDArray,
    ids: NDArray,
    positions: NDArray,
    edges: NDArray,
    keep: NDArray,
    cumulative_noise: NDArray,
    window: int,
    reach: int,
    seed: np.uint64,
) -> None:
    for i in range(len(column_edges) - 1):
        word = first_word + i
        state = stream(seed, word)
        block = band[:, column_edges[i] : column_edges[i + 1]]
        occurrences = positions[edges[word] : edges[word + 1]]
        windows = -(-block.size // _CELLS_PER_WINDOW)
        state, contexts, weights = _read_windows(
            state, ids, occurrences, windows, keep, window, reach
        )
        if len(contexts) == 0:
            # A word that is always alone says nothing, and neither do contexts drawn as noise.
            state, cells = _draw(state, cumulative_noise, block.size)
        else:
            state, cells = _draw(state, weights, block.size)
            for j in range(len(cells)):
                cells[j] = contexts[cells[j]]
        shuffle(state, cells)
        for row in range(block.shape[0]):
            for column in range(block.shape[1]):
                block[row, column] = cells[row * block.shape[1] + column]


@numba.njit
def _read_windows(
    state: np.uint64,
    ids: NDArray,
    occurrences: NDArray,
    windows: int,
    keep: NDArray,
    window: int,
    reach: int,
) -> tuple[np.uint64, NDArray, NDArray]:
    """The contexts in windows spread evenly over the occurrences, with cumulative weights."""
    if windows > len(occurrences):
        windows -= windows % -len(occurrences)  # Round up: every occurrence counts equally.
    contexts = np.empty(2 * reach * windows, np.int32)
    cumulative = np.empty(len(contexts), np.float64)
    found = total = 0
    stride = len(occurrences) / windows
    for k in range(windows):
        state, jitter = uniform(state)
        centre = occurrences[min(int((k + jitter) * stride), len(occurrences) - 1)]
        for direction in (-1, 1):
            position, weight = centre + direction, window
            while weight > 0 and ids[position] != SENTENCE_END:
                state, chance = uniform(state)
                # Written always and kept by arithmetic: a branch here is a coin toss.
                kept = chance < keep[ids[position]]
                contexts[found], cumulative[found] = ids[position], total + weight
                found += kept
                total += kept * weight
                weight -= kept
                position += direction
    return state, contexts[:found], cumulative[:found]


@numba.njit
def _draw(state: np.uint64, cumulative: NDArray, count: int) -> tuple[np.uint64, NDArray]:
    """Draws indices by weight, one from each of `count` equal slices of the total."""
    drawn = np.empty(count, np.int32)
    stride, index = cumulative[-1] / count, 0
    for k in range(count):
        state, jitter = uniform(state)
        while index < len(cumulative) - 1 and cumulative[index] <= (k + jitter) * stride:
            index += 1
        drawn[k] = index
    return state, drawn
