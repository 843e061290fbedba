"""Samples the positive matrix, one band (a range of columns) at a time.

A word's cells follow the distribution of skip-gram's pairs: frequent words are subsampled,
and a context at distance d has the weight `window + 1 - d`. In a history, `offsets.py` has the
weights. Each word has its own random stream, so its cells do not depend on which thread fills them,
or in what order.

Only one stretch of the corpus is in memory. The last one stays there, and the contexts from those
before it wait in a scratch file. So each token and each context is handled a fixed number of times.

Samples the stored negative matrix.

Divides the memory for sampling between a stretch of the corpus and the bands being filled.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from typing import IO, NamedTuple

import numpy as np
from numpy import uint64
from numpy.typing import NDArray

from .._io.arrays import edges_of, release
from .._io.compiling import compiled, helper, shuffle, skip, uniform
from .._io.defaults import derive_seed
from .._io.errors import InputError
from .._io.files import Spill
from .._io.limits import check_memory, memory_held, memory_size
from .plan import Plan, offsets_ahead
from .windows import (
    DRAWN,
    DRAWS,
    MAX_STRETCH,
    STRETCH_BYTES,
    Cursors,
    Stretch,
    Windows,
    find_long_sentences,
    index_stretch,
    longest_sentence,
    new_cursors,
    read_word,
    read_words,
    windows_wanted,
)

Band = tuple[int, int]  # A range of columns, (start, stop). It never splits a word's columns.
_UNFILLED = -1


class PositiveSampler:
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
        if (longest := longest_sentence(ids)) < 2:
            raise InputError(
                "the corpus has no pairs to learn from: no line, session or history holds two "
                "words of the vocabulary"
            )
        wanted = windows_wanted(plan.positive_rows * plan.layout.columns, counts, direction != 0)
        keep = plan.keep.astype(np.float32)
        size, reach, offsets = DRAWN, DRAWS // 2, np.empty(0, np.int64)
        if window and direction:
            offsets = np.sort(direction * offsets_ahead(min(window, longest)))
        elif window:
            size, reach = window, min(window, longest)
        long_sentences = np.empty((0, 2), np.int64) if window else find_long_sentences(ids)
        self.windows = Windows(ids, counts, wanted, keep, size, reach, long_sentences, offsets)
        self._plan, self._cumulative_noise = plan, np.cumsum(plan.noise)
        purpose = "reverse" if direction < 0 else "positive"
        self._cursors = new_cursors(np.uint64(derive_seed(seed, purpose)), len(counts))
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
        most_cells, most = len(cells) * np.diff(column_edges).max(), self.contexts_read(band).max()
        scratch = np.empty(most_cells + 1, np.int32), np.empty(most, np.int32)
        _fill_band(cells, first, column_edges, *reading, *earlier, self._cumulative_noise, *scratch)
        return cells

    def close(self) -> None:
        """Lets go of the ids and of their index, even if an error's traceback keeps the sampler."""
        vars(self).clear()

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
    cells: NDArray,  # Scratch for one word, as is the next.
    contexts: NDArray,
) -> None:
    for i in range(len(column_edges) - 1):
        word, first, width = first_word + i, column_edges[i], column_edges[i + 1] - column_edges[i]
        size = _join(earlier, earlier_edges, i, contexts)
        state, _, found = read_word(windows, stretch, cursors, word, contexts[size:])
        own = cells[: len(band) * width]
        if size + found == 0:
            # The word never has a context. Contexts drawn from the noise teach it nothing.
            state = _draw_noise(state, cumulative_noise, own)
        else:
            window = max(1, windows.size)
            state = _draw_contexts(state, contexts[: size + found], window, cells, len(own))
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
    state: np.uint64, contexts: NDArray, window: int, cells: NDArray, count: int
) -> np.uint64:
    """Fills `count` cells by weight, stratified: one from each of equal parts of the total.

    A marked context weighs `window`, and each after it one less. Each context goes into the first
    cell that draws it or a later one, so no search is needed, whose branches would be mispredicted.
    """
    total = weight = 0
    for context in contexts:
        weight = window if context < 0 else weight - 1
        total += weight
    for cell in range(count):
        cells[cell] = _UNFILLED
    stride, parts_per_weight, before = total / count, count / total, 0
    for context in contexts:
        part = min(int(before * parts_per_weight), count - 1)
        _, jitter = uniform(skip(state, part))
        cells[uint64(part + ((part + jitter) * stride < before))] = max(context, ~context)
        weight = window if context < 0 else weight - 1
        before += weight
    latest = cells[0]
    for cell in range(count):
        latest += (cells[cell] != _UNFILLED) * (cells[cell] - latest)
        cells[cell] = latest
    return skip(state, count)


@helper
def _draw_noise(state: np.uint64, cumulative: NDArray, drawn: NDArray) -> np.uint64:
    """Draws indices by weight, stratified: one from each of equal parts of the total."""
    stride, index = cumulative[-1] / len(drawn), 0
    for k in range(len(drawn)):
        state, jitter = uniform(state)
        while index < len(cumulative) - 1 and cumulative[uint64(index)] <= (k + jitter) * stride:
            index += 1
        drawn[k] = index
    return state


def sample_negatives(plan: Plan, seed: int, band: Band) -> NDArray[np.int32]:
    """Draws one band of the stored negative matrix from the noise distribution."""
    start, stop = band
    rng = np.random.default_rng(derive_seed(seed, "negative", start))
    cumulative = np.cumsum(plan.noise)
    cumulative /= cumulative[-1]
    cells = np.empty((plan.negative_rows, stop - start), np.int32)
    parts = 1 << len(cumulative).bit_length()  # A power of two, so that dividing by it is exact.
    guide = cumulative.searchsorted(np.arange(parts) / parts, side="right")
    for row in cells:
        _search(cumulative, guide, rng.random(len(row)), row)
    return cells


@compiled
def _search(cumulative: NDArray, guide: NDArray, chances: NDArray, found: NDArray) -> None:
    """As `searchsorted`, but `guide` has the answer at the start of equal parts of 0 to 1."""
    for i, chance in enumerate(chances):
        word = guide[int(chance * len(guide))]
        while cumulative[word] <= chance:
            word += 1
        found[i] = word


_USABLE = 0.8  # The allocator holds on to some of what is freed.
_THREADS_SHARE = 0.75  # A shorter stretch only spills a little more, and a thread gains much.
_WORD_BYTES = 24  # Per word, while a stretch's index is being built.
_MIN_STRETCH = 1 << 20
_CELL_BYTES = 4


class Budget(NamedTuple):
    threads: int
    stretch: int  # In tokens.
    scratch_bytes: int


def make_budget(
    sampler: PositiveSampler, bands: Sequence[Band], band_cells: int, threads: int
) -> Budget:
    """Chooses the threads and stretch that fit. `band_cells` is the size of the largest band."""
    tokens, vocab_size = len(sampler.windows.ids), len(sampler.windows.occurrences)
    contexts = [sampler.contexts_read(band) for band in bands] or [np.zeros(1, np.int64)]
    most_per_word, per_band = (np.array(list(map(total, contexts))) for total in (np.max, np.sum))
    task_bytes = _CELL_BYTES * (band_cells + 2 * most_per_word)
    held = memory_held() + _WORD_BYTES * vocab_size
    spare = int(_USABLE * (memory_size() - held))

    if tokens <= MAX_STRETCH and (room := spare - STRETCH_BYTES * tokens) >= task_bytes.max():
        return Budget(_tasks_that_fit(task_bytes, room, threads)[0], tokens, scratch_bytes=0)

    task_bytes += _CELL_BYTES * per_band
    # Each stretch costs a pass over the vocabulary, so shorter ones would not take linear time.
    least = STRETCH_BYTES * min(tokens, max(_MIN_STRETCH, vocab_size))
    check_memory(
        f"this process and the sampling for {vocab_size:,} words",
        held + int((least + task_bytes.max()) / _USABLE),
        "lower --max-final-vocab, --rows or --window",
    )
    room = min(int(_THREADS_SHARE * spare), spare - least)
    threads, taken = _tasks_that_fit(task_bytes, room, threads)
    stretch = min(tokens, MAX_STRETCH, (spare - taken) // STRETCH_BYTES)
    return Budget(threads, stretch, int(_CELL_BYTES * per_band.sum() * (1 - stretch / tokens)))


def _tasks_that_fit(task_bytes: NDArray[np.int64], room: int, threads: int) -> tuple[int, int]:
    """Returns how many of the largest tasks fit in `room` (at least one), and their bytes."""
    largest = np.sort(task_bytes)[::-1]
    # Padded, since the negative matrix may have more bands than the positive one.
    taken = np.cumsum(np.pad(largest, (0, threads), "edge")[:threads])
    count = max(1, int(np.searchsorted(taken, room, "right")))
    return count, int(taken[count - 1])
