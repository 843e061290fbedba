"""Reads the context windows around a word's occurrences, one stretch of the corpus at a time.

A *stretch* is as much of the corpus as can be indexed in memory. A word's windows are spread evenly
over its occurrences, and each is subsampled afresh. A cursor carries its random stream from one
stretch to the next, so the cuts do not change what is read.
"""

from collections.abc import Iterator
from concurrent.futures import Executor
from itertools import repeat
from typing import NamedTuple

import numpy as np
from numpy import uint32, uint64
from numpy.typing import NDArray

from .._corpus.tokens import SENTENCE_END
from .._io.arrays import edges_of, scan
from .._io.compiling import (
    LINE_BYTES,
    ROWS_AHEAD,
    address_of,
    compiled,
    helper,
    prefetch_row,
    stream,
    uniform,
)

STRETCH_BYTES = 8  # For each token: its id and its position.
MAX_STRETCH = 1 << 32
_MAX_PARTS, _TOKENS_PER_COUNTER = 32, 32  # Each part of an index counts every word.
_CELLS_PER_WINDOW = 5
DRAWN = 0  # The window size that means drawing from the sentence, in place of reading outwards.
DRAWS = 10
_LONG = 128  # The ends of a longer sentence are looked up, since each of its words needs them.


class Windows(NamedTuple):
    ids: NDArray[np.int32]  # The whole corpus. A window may reach out of its stretch.
    occurrences: NDArray[np.int64]  # (V,)
    wanted: NDArray[np.int64]  # (V,) How many windows.
    keep: NDArray[np.float32]  # (V,)
    size: int
    reach: int  # Half of the most contexts that a window gives.
    long_sentences: NDArray[np.int64]  # From `find_long_sentences`. Needed for baskets only.
    offsets: NDArray[np.int64]  # Sorted, to draw from. A basket has none, and takes any.


class Stretch(NamedTuple):
    """An index of a stretch. Word w occurs at `start + offsets[edges[w] : edges[w + 1]]`."""

    start: int
    offsets: NDArray[np.uint32]
    edges: NDArray[np.int64]


class Cursors(NamedTuple):
    """Each word's progress: its random state, and the windows and occurrences that are done."""

    states: NDArray[np.uint64]
    windows: NDArray[np.int64]
    occurrences: NDArray[np.int64]


def windows_wanted(
    cells: NDArray[np.int64], occurrences: NDArray[np.int64], is_ordered: bool
) -> NDArray[np.int64]:
    """Returns how many windows to read for each word, to fill its `cells`."""
    windows = -(-cells // (DRAWS if is_ordered else _CELLS_PER_WINDOW))
    # Rounded up, so that every occurrence counts equally.
    return np.where(windows > occurrences, windows - windows % -occurrences, windows)


def longest_sentence(ids: NDArray[np.int32]) -> int:
    return max(int(np.diff(ends).max(initial=1)) - 1 for ends in _sentence_ends(ids))


def find_long_sentences(ids: NDArray[np.int32]) -> NDArray[np.int64]:
    """Returns a row for each long sentence, with the positions of its first and its last word."""
    found = []
    for ends in _sentence_ends(ids):
        long = np.flatnonzero(np.diff(ends) > _LONG)
        found.append(np.column_stack([ends[long] + 1, ends[long + 1] - 1]))
    return np.concatenate(found)


def _sentence_ends(ids: NDArray[np.int32]) -> Iterator[NDArray[np.int64]]:
    """Yields the ends' positions, a slice at a time. Each slice starts with the end before it."""
    ends, start = np.array([-1], np.int64), 0
    for tokens in scan(ids):
        ends = np.append(ends[-1], start + np.flatnonzero(tokens == SENTENCE_END))
        start += len(tokens)
        yield ends


def new_cursors(seed: np.uint64, vocab_size: int) -> Cursors:
    cursors = Cursors(np.empty(vocab_size, np.uint64), *np.zeros((2, vocab_size), np.int64))
    _seed_streams(seed, cursors.states)
    return cursors


@compiled
def _seed_streams(seed: np.uint64, states: NDArray) -> None:
    for word in range(len(states)):
        states[word] = stream(seed, word)


def index_stretch(ids: NDArray, start: int, stop: int, vocab_size: int, pool: Executor) -> Stretch:
    """Indexes `ids[start:stop]`: sorts the positions by word, with a counting sort in parts."""
    count = np.clip((stop - start) // (_TOKENS_PER_COUNTER * vocab_size), 1, _MAX_PARTS)
    parts = np.array_split(ids[start:stop], count)
    slots = np.zeros((count, vocab_size), np.int64)
    list(pool.map(_count_words, parts, slots))
    edges, sizes = edges_of(slots.sum(axis=0)), edges_of(np.array([*map(len, parts)], np.int64))
    np.cumsum(slots, axis=0, out=slots)
    slots += edges[:-1]  # Where each part's share of a word ends.
    offsets = np.empty(edges[-1], np.uint32)
    list(pool.map(_place_words, parts, sizes.tolist(), slots, repeat(offsets)))
    return Stretch(start, offsets, edges)


@compiled
def _count_words(ids: NDArray, counts: NDArray) -> None:
    for word in ids:
        if word != SENTENCE_END:
            counts[word] += 1


@compiled
def _place_words(ids: NDArray, first: int, ends: NDArray, offsets: NDArray) -> None:
    for i in range(len(ids) - 1, -1, -1):
        if ids[i] != SENTENCE_END:
            ends[ids[i]] -= 1
            offsets[ends[ids[i]]] = first + i


@compiled
def read_words(
    windows: Windows, stretch: Stretch, cursors: Cursors, first: int, last: int
) -> tuple[NDArray, NDArray]:
    """Returns these words' contexts, concatenated, and the edges between them. Moves `cursors`."""
    room = sum([most_contexts(windows, stretch, word) for word in range(first, last)])
    contexts, edges = np.empty(room, np.int32), np.zeros(last - first + 1, np.int64)
    for i, word in enumerate(range(first, last)):
        state, done, found = read_word(windows, stretch, cursors, word, contexts[edges[i] :])
        cursors.states[word], cursors.windows[word] = state, done
        cursors.occurrences[word] += stretch.edges[word + 1] - stretch.edges[word]
        edges[i + 1] = edges[i] + found
    return contexts[: edges[-1]], edges


@helper
def most_contexts(windows: Windows, stretch: Stretch, word: int) -> int:
    """Returns an upper bound on the contexts that `read_word` finds in this stretch."""
    share = (stretch.edges[word + 1] - stretch.edges[word]) / windows.occurrences[word]
    return 2 * windows.reach * (int(share * windows.wanted[word]) + 3) if share else 0


@helper
def read_word(
    windows: Windows, stretch: Stretch, cursors: Cursors, word: int, contexts: NDArray
) -> tuple[np.uint64, int, int]:
    """Fills `contexts` from the centre outwards. The nearest on each side is marked, as `~id`.

    Returns the random state, the windows that are now done, and the contexts found.
    """
    ids, keep, count, wanted = windows.ids, windows.keep, windows.occurrences[word], windows.wanted
    offsets = stretch.offsets[stretch.edges[word] : stretch.edges[word + 1]]
    state, done, found = cursors.states[word], cursors.windows[word], 0
    stride, passed = count / wanted[word], cursors.occurrences[word]
    # A rare word's occurrences are followed by the next word's, which are needed next.
    upcoming = stretch.offsets[stretch.edges[word] :]
    while done < wanted[word]:
        next_state, jitter = uniform(state)
        occurrence = min(int((done + jitter) * stride), count - 1) - passed
        if occurrence >= len(offsets):
            break
        soon = stretch.start + upcoming[min(occurrence + ROWS_AHEAD, len(upcoming) - 1)]
        prefetch_row(address_of(ids) + 4 * soon - LINE_BYTES // 2, 2 * LINE_BYTES)
        state, done = next_state, done + 1
        centre = stretch.start + offsets[occurrence]
        if windows.size == DRAWN:
            state, taken = _draw_from_sentence(state, windows, centre, contexts[found:])
            found += taken
            continue
        for direction in (-1, 1):
            position, taken = centre + direction, 0
            # Unsigned indices spare Numba's test for negative ones.
            while taken < windows.size and ids[uint64(position)] != SENTENCE_END:
                state, chance = uniform(state)
                # Always written, and kept by arithmetic: a branch here would be mispredicted.
                contexts[uint64(found + taken)] = ids[uint64(position)]
                taken += chance < keep[uint32(ids[uint64(position)])]
                position += direction
            if taken:
                contexts[found] = ~contexts[found]
            found += taken
    return state, done, found


@helper
def _draw_from_sentence(
    state: np.uint64, windows: Windows, centre: int, contexts: NDArray
) -> tuple[np.uint64, int]:
    """Draws contexts from the rest of the sentence, all marked so that they weigh the same.

    Every sentence gives the same number of draws. So a basket's weight grows with its items, not
    with its pairs, which would let a few large baskets drown all others.
    """
    ids, keep, offsets = windows.ids, windows.keep, windows.offsets
    if len(offsets):
        start, stop = _sentence_within(ids, centre, centre + offsets[0], centre + offsets[-1])
    else:
        start, stop = sentence_around(ids, windows.long_sentences, centre)
    state, jitter = uniform(state)
    choices, taken = len(offsets) or stop - start, 0
    for draw in range(DRAWS if choices else 0):
        choice = min(int((draw + jitter) * choices / DRAWS), choices - 1)
        if len(offsets):
            position = centre + offsets[uint64(choice)]
            context = ids[uint64(min(max(position, start), stop))]
            is_context = (start <= position) & (position <= stop)
        else:
            context = ids[uint64(start + choice + (start + choice >= centre))]
            is_context = context != ids[centre]  # An item with a weight has several copies.
        state, chance = uniform(state)
        contexts[uint64(taken)] = ~context
        taken += is_context & (chance < keep[uint32(context)])
    return state, taken


@helper
def sentence_around(ids: NDArray, long_sentences: NDArray, position: int) -> tuple[int, int]:
    """Returns the positions of the first and the last word of the sentence at `position`."""
    row = np.searchsorted(long_sentences[:, 1], position)
    if row < len(long_sentences) and long_sentences[row, 0] <= position:
        return long_sentences[row, 0], long_sentences[row, 1]
    return _sentence_within(ids, position, 0, len(ids))


@helper
def _sentence_within(ids: NDArray, position: int, least: int, most: int) -> tuple[int, int]:
    first = last = position
    while first > least and ids[uint64(first - 1)] != SENTENCE_END:
        first -= 1
    while last < most and ids[uint64(last + 1)] != SENTENCE_END:
        last += 1
    return first, last
