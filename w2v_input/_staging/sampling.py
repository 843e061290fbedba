"""Samples the matrices, one band (a range of columns) at a time.

A word's cells in the positive matrix follow the distribution of skip-gram's pairs: frequent words
are subsampled, and a context weighs less with distance, by `_distance_weights` or in a history by
`_offsets_ahead`. A word's windows are spread evenly over its occurrences, and each is subsampled
afresh. Each word has its own random stream, so its cells do not depend on which thread fills them,
or in what order.

A *stretch* is as much of the corpus as can be indexed in memory. The last one stays there, and the
contexts from those before it wait in a scratch file. So each token and each context is handled a
fixed number of times. A cursor carries a word's random stream from one stretch to the next, so the
cuts do not change what is read.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from itertools import repeat
from typing import IO, NamedTuple

import numpy as np
from numpy import uint32, uint64
from numpy.typing import NDArray

from .._corpus.tokens import SENTENCE_END
from .._io.arrays import edges_of, release, scan
from .._io.compiling import (
    LINE_BYTES,
    ROWS_AHEAD,
    address_of,
    compiled,
    helper,
    prefetch_row,
    shuffle,
    stream,
    uniform,
)
from .._io.defaults import derive_seed
from .._io.errors import InputError
from .._io.files import Spill
from .._io.limits import check_memory, memory_held, memory_size
from .plan import Plan
from .shards import Band

SAMPLER_VERSION = 2  # Goes up when a seed gives other cells, so that those are never mixed.
_CELLS_PER_WINDOW = 5
_DRAWN = 0  # The window size that means drawing from the sentence, in place of reading outwards.
_DRAWS = 10  # From each such sentence.
_BACKWARD_WEIGHT = 0.1
_RESOLUTION = 1 << 12  # Weights are counted in whole parts, of which so many make 1.
_LONG = 128  # The ends of a longer sentence are looked up, since each of its words needs them.
_MAX_PIECES = 32  # A stretch is indexed in pieces, which threads take.
_TOKENS_PER_COUNTER = 32  # At least, since each piece has a counter for every word.
_UNFILLED = -1
_FRACTION_BITS = 20
_GOLDEN = (5**0.5 - 1) / 2
# A word's progress: its random state, and how many of its windows and occurrences are done.
_CURSOR = np.dtype([("state", np.uint64), ("windows", np.int64), ("occurrences", np.int64)])

_MIN_STRETCH, _MAX_STRETCH = 1 << 20, 1 << 32
_STRETCH_BYTES = 8  # For each token: its id and its position.
_WORD_BYTES = 24  # For each word, while a stretch's index is being built.
_CELL_BYTES = 4
_USABLE = 0.8  # The share of free memory to plan with. The allocator keeps some of what is freed.
_THREADS_SHARE = 0.75  # A shorter stretch only spills a little more, and a thread gains much.


class _Windows(NamedTuple):
    """How many windows to read around each word, and what they hold."""

    seed: np.uint64
    occurrences: NDArray[np.int64]  # (V,)
    wanted: NDArray[np.int64]  # (V,) How many windows.
    keep: NDArray[np.float32]  # (V,) The chance of surviving subsampling.
    size: int  # The most contexts on each side, or `_DRAWN`.
    weights: NDArray[np.int64]  # Of the nearest context on one side, the next, and so on.
    reach: int  # Half of the most contexts that a window gives.
    long_sentences: NDArray[np.int64]  # From `_measure_sentences`. Needed for baskets only.
    offsets: NDArray[np.int64]  # Sorted, to draw from. A basket has none, and takes any.


class _Stretch(NamedTuple):
    """An index of a stretch. Word w occurs at `start + offsets[edges[w] : edges[w + 1]]`."""

    ids: NDArray[np.int32]  # The whole corpus, since a window may reach out of its stretch.
    start: int
    offsets: NDArray[np.uint32]
    edges: NDArray[np.int64]


class Budget(NamedTuple):
    """How the memory is divided between a stretch and the bands that threads are filling."""

    threads: int
    stretch: int  # In tokens.
    scratch_bytes: int


class PositiveSampler:
    """Samples the positive matrix: first `read` the corpus, then `sample` each band."""

    def __init__(
        self,
        ids: NDArray[np.int32],
        counts: NDArray[np.int64],
        plan: Plan,
        window: int | None,
        seed: int,
        direction: int = 0,
    ) -> None:
        """In a history, `direction` is 1 for the items that follow, and -1 for those before."""
        longest, long_sentences = _measure_sentences(ids, len(ids) if window else _LONG)
        if longest < 2:
            raise InputError(
                "the corpus has no pairs to learn from: no line, session or history holds two "
                "words of the vocabulary"
            )

        cells = plan.positive_rows * plan.layout.columns
        wanted = -(-cells // (_DRAWS if direction else _CELLS_PER_WINDOW))
        # Rounded up to a multiple of the occurrences, so that each of them counts equally.
        rounds = -(-wanted // np.maximum(counts, 1))
        wanted = np.where(wanted > counts, rounds * np.maximum(counts, 1), wanted)

        size, reach, offsets = _DRAWN, _DRAWS // 2, np.empty(0, np.int64)
        if window and direction:
            offsets = np.sort(direction * _offsets_ahead(min(window, longest)))
        elif window:
            size, reach = window, min(window, longest)
        self._windows = _Windows(
            seed=uint64(derive_seed(seed, "reverse" if direction < 0 else "positive")),
            occurrences=counts,
            wanted=wanted,
            keep=plan.keep.astype(np.float32),
            size=size,
            weights=_distance_weights(size or 1, reach),
            reach=reach,
            long_sentences=long_sentences,
            offsets=offsets,
        )
        self._plan, self._tokens = plan, len(ids)
        self._cumulative_noise = np.cumsum(plan.noise)
        self._cursors = np.zeros(len(counts), _CURSOR)
        self._spilled: dict[Band, list[tuple[int, int]]] = defaultdict(list)

    def budget(self, bands: Sequence[Band], band_cells: int, threads: int) -> Budget:
        """Chooses the threads and the stretch that fit. The largest band has `band_cells`."""
        tokens, vocab_size = self._tokens, len(self._cursors)
        contexts = list(map(self._most_contexts, bands)) or [np.zeros(1, np.int64)]
        most_per_word = np.array([each.max() for each in contexts])
        per_band = np.array([each.sum() for each in contexts])
        task_bytes = _CELL_BYTES * (band_cells + 2 * most_per_word)
        held = memory_held() + _WORD_BYTES * vocab_size
        spare = int(_USABLE * (memory_size() - held))

        room = spare - _STRETCH_BYTES * tokens
        if tokens <= _MAX_STRETCH and room >= task_bytes.max():
            return Budget(_tasks_that_fit(task_bytes, room, threads)[0], tokens, scratch_bytes=0)

        task_bytes += _CELL_BYTES * per_band
        # Each stretch costs a pass over the vocabulary, so shorter ones would not take linear time.
        least = _STRETCH_BYTES * min(tokens, max(_MIN_STRETCH, vocab_size))
        check_memory(
            f"this process and the sampling for {vocab_size:,} words",
            held + int((least + task_bytes.max()) / _USABLE),
            "lower --max-final-vocab, --rows or --window",
        )
        room = min(int(_THREADS_SHARE * spare), spare - least)
        threads, taken = _tasks_that_fit(task_bytes, room, threads)
        stretch = min(tokens, _MAX_STRETCH, (spare - taken) // _STRETCH_BYTES)
        return Budget(threads, stretch, int(_CELL_BYTES * per_band.sum() * (1 - stretch / tokens)))

    def read(
        self, ids: NDArray, bands: Sequence[Band], stretch_size: int, file: IO, pool: Executor
    ) -> Iterator[int]:
        """Reads the corpus, ready to `sample` these bands. Yields the size of each stretch read."""
        self._spill = Spill(file)
        # From the end, so that the stretch that is not spilled is a full one.
        for stop in reversed(range(len(ids), 0, -stretch_size)):
            start = max(0, stop - stretch_size)
            self._stretch = _index_stretch(ids, start, stop, len(self._plan.keep), pool)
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
        earlier = self._spilled_contexts(band, last - first)
        own = np.empty(len(cells) * np.diff(column_edges).max() + 1, np.int32)
        contexts = np.empty(self._most_contexts(band).max(), np.int32)
        reading = self._windows, self._stretch, self._cursors, earlier
        _fill_band(cells, first, column_edges, *reading, self._cumulative_noise, own, contexts)
        return cells

    def finds_contexts(self, ids: NDArray) -> NDArray[np.bool_]:
        """Returns whether each word gets a context, by a trial of the draws that `sample` makes."""
        cursors, found = np.zeros_like(self._cursors), np.zeros(len(self._cursors), np.int64)
        contexts = np.empty(2 * self._windows.reach * self._windows.wanted.max(), np.int32)
        size = max(_MIN_STRETCH, len(found))
        with ThreadPoolExecutor(1) as pool:
            for start in range(0, len(ids), size):
                stretch = _index_stretch(ids, start, min(start + size, len(ids)), len(found), pool)
                _count_contexts(self._windows, stretch, cursors, contexts, found)
                release(ids)
        return found > 0

    def close(self) -> None:
        """Lets go of the ids and of their index, even if an error's traceback keeps the sampler."""
        vars(self).clear()

    def _words_of(self, band: Band) -> list[int]:
        return np.searchsorted(self._plan.layout.word_edges, band).tolist()

    def _most_contexts(self, band: Band) -> NDArray[np.int64]:
        """Returns the most contexts that are read for each word of a band."""
        first, last = self._words_of(band)
        return 2 * self._windows.reach * self._windows.wanted[first:last]

    def _spill_contexts(self, band: Band) -> None:
        first, last = self._words_of(band)
        contexts = np.empty(self._most_contexts(band).sum(), np.int32)
        edges = np.zeros(last - first + 1, np.int64)
        _read_words(self._windows, self._stretch, self._cursors, first, contexts, edges)
        places = self._spill.put(edges), self._spill.put(contexts[: edges[-1]])
        self._spilled[band].append(places)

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


def _tasks_that_fit(task_bytes: NDArray[np.int64], room: int, threads: int) -> tuple[int, int]:
    """Returns how many of the largest tasks fit in `room` (at least one), and their bytes."""
    largest = np.sort(task_bytes)[::-1]
    # Padded, since the negative matrix may have more bands than the positive one.
    taken = np.cumsum(np.pad(largest, (0, threads), "edge")[:threads])
    count = max(1, int(np.searchsorted(taken, room, "right")))
    return count, int(taken[count - 1])


def sample_negatives(plan: Plan, seed: int, band: Band) -> NDArray[np.int32]:
    """Draws one band of the stored negative matrix from the noise distribution.

    A row has evenly spaced quantiles in a random order, and later rows fill the gaps between them.
    Independent draws would leave a rare word's share of the noise off by half, for the whole run.
    """
    start, stop = band
    rng = np.random.default_rng(derive_seed(seed, "negative", start))
    cumulative = np.cumsum(plan.noise)
    cumulative /= cumulative[-1]
    cells = np.empty((plan.negative_rows, stop - start), np.int32)
    for row, phase in zip(cells, (rng.random() + _GOLDEN * np.arange(len(cells))) % 1, strict=True):
        row[:] = cumulative[:-1].searchsorted((np.arange(len(row)) + phase) / len(row), "right")
    return rng.permuted(cells, axis=1, out=cells)


def _distance_weights(window: int, count: int) -> NDArray[np.int64]:
    """Returns the weights of the nearest contexts: 1 / d at distance d, in a window of 5.

    Another window stretches that curve, so that it still decides how far a typical context is.
    """
    return _RESOLUTION * window // (window + 5 * np.arange(count))


def _offsets_ahead(window: int) -> NDArray[np.int64]:
    """Returns offsets from an item, sorted, each repeated in proportion to its weight.

    The item d places later weighs 1 / d, and the one d places earlier a tenth of that.
    """
    distances = np.arange(1, window + 1)
    offsets = np.concatenate([-distances[::-1], distances])
    cumulative = np.cumsum(np.where(offsets < 0, -_BACKWARD_WEIGHT, 1) / offsets)
    quantiles = (np.arange(_RESOLUTION) + 0.5) / _RESOLUTION
    return offsets[cumulative.searchsorted(quantiles * cumulative[-1])]


def _measure_sentences(ids: NDArray[np.int32], long: int) -> tuple[int, NDArray[np.int64]]:
    """Returns the greatest length, and the first and last position of each `long` sentence."""
    longest = start = 0
    ends = np.array([-1], np.int64)
    found = []
    for tokens in scan(ids):
        # The first sentence of this slice began after the last end before it.
        ends = np.append(ends[-1], start + np.flatnonzero(tokens == SENTENCE_END))
        start += len(tokens)
        lengths = np.diff(ends) - 1
        longest = max(longest, int(lengths.max(initial=0)))
        rows = np.flatnonzero(lengths >= long)
        found.append(np.column_stack([ends[rows] + 1, ends[rows + 1] - 1]))
    return longest, np.concatenate(found)


def _index_stretch(
    ids: NDArray, start: int, stop: int, vocab_size: int, pool: Executor
) -> _Stretch:
    """Indexes `ids[start:stop]`: sorts the positions by word, with a counting sort in pieces."""
    count = np.clip((stop - start) // (_TOKENS_PER_COUNTER * vocab_size), 1, _MAX_PIECES)
    pieces = np.array_split(ids[start:stop], count)
    slots = np.zeros((count, vocab_size), np.int64)
    list(pool.map(_count_words, pieces, slots))
    edges = edges_of(slots.sum(axis=0))
    firsts = edges_of(np.array([len(piece) for piece in pieces])).tolist()
    np.cumsum(slots, axis=0, out=slots)
    slots += edges[:-1]  # Where each piece's share of a word ends.
    offsets = np.empty(edges[-1], np.uint32)
    list(pool.map(_place_words, pieces, firsts, slots, repeat(offsets)))
    return _Stretch(ids, start, offsets, edges)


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
def _read_words(
    windows: _Windows, stretch: _Stretch, cursors: NDArray, first: int, out: NDArray, edges: NDArray
) -> None:
    """Reads the contexts of word `first + i` into `out[edges[i] : edges[i + 1]]`, for each i."""
    for i in range(len(edges) - 1):
        _, found = _read_word(windows, stretch, cursors, first + i, out[edges[i] :])
        edges[i + 1] = edges[i] + found


@compiled
def _count_contexts(
    windows: _Windows, stretch: _Stretch, cursors: NDArray, scratch: NDArray, found: NDArray
) -> None:
    for word in range(len(found)):
        found[word] += _read_word(windows, stretch, cursors, word, scratch)[1]


@helper
def _read_word(
    windows: _Windows, stretch: _Stretch, cursors: NDArray, word: int, contexts: NDArray
) -> tuple[np.uint64, int]:
    """Fills `contexts` from the centre outwards. The nearest on each side is marked, as `~id`.

    Moves the word's cursor, and returns its random state and the number of contexts found.
    """
    ids, keep, cursor = stretch.ids, windows.keep, cursors[word]
    count, wanted = windows.occurrences[word], windows.wanted[word]
    offsets = stretch.offsets[stretch.edges[word] : stretch.edges[word + 1]]
    done, passed = cursor.windows, cursor.occurrences
    state = cursor.state if done else stream(windows.seed, word)
    stride = count / max(wanted, 1)
    found = 0

    # A rare word's occurrences are followed by the next word's, which are needed next.
    upcoming = stretch.offsets[stretch.edges[word] :]
    while done < wanted:
        next_state, jitter = uniform(state)
        occurrence = min(int((done + jitter) * stride), count - 1) - passed
        if occurrence >= len(offsets):
            break
        soon = stretch.start + upcoming[min(occurrence + ROWS_AHEAD, len(upcoming) - 1)]
        prefetch_row(address_of(ids) + 4 * soon - LINE_BYTES // 2, 2 * LINE_BYTES)
        state = next_state
        done += 1
        centre = stretch.start + offsets[occurrence]

        if windows.size == _DRAWN:
            state, taken = _draw_from_sentence(state, ids, windows, centre, contexts[found:])
            found += taken
            continue
        for direction in (-1, 1):
            position = centre + direction
            taken = 0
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

    cursor.state, cursor.windows = state, done
    cursor.occurrences += len(offsets)
    return state, found


@helper
def _draw_from_sentence(
    state: np.uint64, ids: NDArray, windows: _Windows, centre: int, contexts: NDArray
) -> tuple[np.uint64, int]:
    """Draws contexts from the rest of the sentence, all marked so that they weigh the same.

    Every sentence gives the same number of draws. So a basket's weight grows with its items, not
    with its pairs, which would let a few large baskets drown all others.
    """
    keep, offsets = windows.keep, windows.offsets
    if len(offsets):
        start, stop = _sentence_within(ids, centre, centre + offsets[0], centre + offsets[-1])
    else:
        start, stop = _sentence_around(ids, windows.long_sentences, centre)

    state, jitter = uniform(state)
    choices = len(offsets) or stop - start
    taken = 0
    for draw in range(_DRAWS if choices else 0):
        choice = min(int((draw + jitter) * choices / _DRAWS), choices - 1)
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
def _sentence_around(ids: NDArray, long_sentences: NDArray, position: int) -> tuple[int, int]:
    """Returns the positions of the first and the last word of the sentence at `position`."""
    row = np.searchsorted(long_sentences[:, 1], position)
    if row < len(long_sentences) and long_sentences[row, 0] <= position:
        return long_sentences[row, 0], long_sentences[row, 1]
    return _sentence_within(ids, position, 0, len(ids))


@helper
def _sentence_within(ids: NDArray, position: int, least: int, most: int) -> tuple[int, int]:
    """As `_sentence_around`, but by reading outwards, no farther than `least` and `most`."""
    first = last = position
    while first > least and ids[uint64(first - 1)] != SENTENCE_END:
        first -= 1
    while last < most and ids[uint64(last + 1)] != SENTENCE_END:
        last += 1
    return first, last


@compiled
def _fill_band(
    band: NDArray,
    first_word: int,
    column_edges: NDArray,
    windows: _Windows,
    stretch: _Stretch,
    cursors: NDArray,
    earlier: tuple[NDArray, NDArray],  # From `_spilled_contexts`.
    cumulative_noise: NDArray,
    cells: NDArray,  # Scratch for one word, as is the next.
    contexts: NDArray,
) -> None:
    """Fills each word's columns with a shuffled sample of its contexts from all stretches."""
    for i in range(len(column_edges) - 1):
        word, first = first_word + i, column_edges[i]
        width = column_edges[i + 1] - first
        if width == 0:
            continue
        size = _join(earlier[0], earlier[1], i, contexts)
        state, found = _read_word(windows, stretch, cursors, word, contexts[size:])
        own = cells[: len(band) * width]
        if size + found == 0:
            # The word never has a context. Contexts drawn from the noise teach it nothing.
            state = _draw_noise(state, cumulative_noise, own)
        else:
            found += size
            _draw_contexts(state, contexts[:found], windows.weights, cells, len(own))
        shuffle(state, own)
        for row in range(len(band)):
            for column in range(width):
                band[row, uint64(first + column)] = own[uint64(row * width + column)]


@helper
def _join(contexts: NDArray, edges: NDArray, word: int, joined: NDArray) -> int:
    """Concatenates a word's contexts from all earlier stretches, and returns their number."""
    size = 0
    for stretch in range(len(edges)):
        for i in range(edges[stretch, word], edges[stretch, word + 1]):
            joined[size] = contexts[i]
            size += 1
    return size


@helper
def _draw_contexts(
    state: np.uint64, contexts: NDArray, weights: NDArray, cells: NDArray, count: int
) -> None:
    """Fills `count` cells by weight, stratified: one from each of equal parts of the total.

    A marked context has the first of the `weights`, and each after it the next. Each context goes
    into the first cell that draws it or a later one, so no search is needed, whose branches would
    be mispredicted.
    """
    total = place = 0
    for context in contexts:
        place = 0 if context < 0 else place + 1
        total += weights[uint64(place)]

    for cell in range(count):
        cells[cell] = _UNFILLED
    scale, before = count / total * (1 << _FRACTION_BITS), 0
    for context in contexts:
        part, fraction = divmod(uint64(int(before * scale)), uint64(1 << _FRACTION_BITS))
        jitter = stream(state, part) >> uint64(64 - _FRACTION_BITS)  # Where that part is drawn.
        cells[part + uint64(jitter < fraction)] = max(context, ~context)
        place = 0 if context < 0 else place + 1
        before += weights[uint64(place)]

    latest = cells[0]
    for cell in range(count):
        latest += (cells[cell] != _UNFILLED) * (cells[cell] - latest)
        cells[cell] = latest


@helper
def _draw_noise(state: np.uint64, cumulative: NDArray, drawn: NDArray) -> np.uint64:
    """Draws indices by weight, stratified: one from each of equal parts of the total."""
    stride = cumulative[-1] / len(drawn)
    index = 0
    for k in range(len(drawn)):
        state, jitter = uniform(state)
        while index < len(cumulative) - 1 and cumulative[uint64(index)] <= (k + jitter) * stride:
            index += 1
        drawn[k] = index
    return state
