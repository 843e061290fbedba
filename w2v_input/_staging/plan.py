"""Decides the matrices' shapes and distributions, from the options and the word counts.

A `Layout` says which word owns each column, and which stored negative each column uses.
"""

import math
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._io.arrays import edges_of
from .._io.defaults import HISTORIES, TEXT, USUAL_ROWS, Recipe  # noqa: F401  # For the help.
from .._io.errors import MAX_IDS, check_choice, check_number
from .._io.options import Options, within

_NEGATIVE_ROWS_PER_POSITIVE = 2
_MIN_CELLS_PER_TOKEN = 6
FREQUENT_COUNT = 5000  # By default, words with about this count or more are subsampled.
_MAX_COHORT, _MIN_COHORTS = 128, 256
_WIDE, _WIDE_PER_WORD = 1 << 21, 4  # Columns. A matrix past both of these is narrowed.


class Effort(NamedTuple):
    sample: float
    row_multiplier: int


NORMAL, THOROUGH = Effort(3e-4, 1), Effort(1e-4, 3)
EFFORTS = {"normal": NORMAL, "thorough": THOROUGH}


@dataclass(kw_only=True)
class SamplingOptions(Options):
    """Sampling the pairs"""

    effort: Annotated[str, partial(check_choice, choices=EFFORTS)] = "normal"
    """The trade between time and quality: normal, or thorough for better vectors from
    {THOROUGH.row_multiplier} times as many pairs. It sets the defaults of `rows` and `sample`."""
    window: Annotated[int | None, within(1, MAX_IDS)] = None
    """The farthest that a context may be from its word. By default {TEXT.window}, and
    {HISTORIES.window} for events."""
    min_count: Annotated[int | None, within(0, math.inf)] = None
    """Leave out rarer words. By default {TEXT.min_count}, and 1 for items and nodes."""
    sample: Annotated[float | None, within(0, 1, check_number)] = None
    """Subsample words that make up more than about this share of the corpus; 0 keeps all. By
    default {FREQUENT_COUNT} / tokens, between {THOROUGH.sample} and {NORMAL.sample} (the first
    if thorough), or for V words 1 / V if that is more. In graphs and in events with times, all are
    kept."""
    ns_exponent: Annotated[float, within(-1, 2, check_number)] = 0.75
    """Draw negatives in proportion to the subsampled counts to this power."""
    max_final_vocab: Annotated[int | None, within(2, math.inf)] = None
    """Keep at most this many words, the most frequent."""
    rows: Annotated[int | None, within(1, MAX_IDS // 2)] = None
    """The rows of the positive matrix. By default the corpus's size and `effort` decide."""
    one_column_per_word: bool = False
    """Write the plain S x V matrix. Extra columns for frequent words give better vectors."""

    @property
    def recipe(self) -> Recipe:
        return TEXT


@dataclass(frozen=True, eq=False)
class Layout:
    """Each word owns `columns[word]` adjacent columns.

    A cohort is `cohort_size` consecutive words that share their negatives: the i-th column of
    each uses the cohort's i-th draw. So a word's own columns never share a draw.
    """

    columns: NDArray[np.int64]
    cohort_size: int

    @cached_property
    def word_edges(self) -> NDArray[np.int64]:
        """(V + 1,) Word w owns the columns from `word_edges[w]` up to `word_edges[w + 1]`."""
        return edges_of(self.columns)

    @cached_property
    def cohort_edges(self) -> NDArray[np.int64]:
        """Like `word_edges`, for the cohorts' columns in the stored negative matrix."""
        first_words = np.arange(0, len(self.columns), self.cohort_size)
        return edges_of(np.maximum.reduceat(self.columns, first_words))

    def targets(self) -> NDArray[np.int32]:
        """Returns the target word of each column, (C,)."""
        return np.repeat(np.arange(len(self.columns), dtype=np.int32), self.columns)

    def draw_of_column(self) -> NDArray[np.int32]:
        """Returns, for each column, the index of its negative in a stored negative row, (C,)."""
        words = self.targets()
        within_word = np.arange(len(words)) - self.word_edges[words]
        return (self.cohort_edges[words // self.cohort_size] + within_word).astype(np.int32)


@dataclass(frozen=True, eq=False)
class Plan:
    """The shapes of the two matrices, and the distributions that their cells follow."""

    layout: Layout
    positive_rows: int
    sample: float
    keep: NDArray[np.float64]  # (V,) The chance that an occurrence survives subsampling.
    noise: NDArray[np.float64]  # (V,) The distribution of negatives.

    @property
    def negative_rows(self) -> int:
        return _NEGATIVE_ROWS_PER_POSITIVE * self.positive_rows


def cohort_size_for(vocab_size: int) -> int:
    """Returns how many words share their negatives: at least two, or `fit` could not see it."""
    return min(_MAX_COHORT, max(2, vocab_size // _MIN_COHORTS))


def make_plan(counts: NDArray[np.int64], options: SamplingOptions) -> Plan:
    """Chooses the layout, and `sample` and `rows` unless the options have them."""
    effort = EFFORTS[options.effort]
    sample, rows = options.sample, options.rows
    if sample is None:
        sample = min(effort.sample, max(THOROUGH.sample, FREQUENT_COUNT / int(counts.sum())))
        # In a small vocabulary every word is "frequent". Subsampling them all would only
        # widen the windows, so words of average frequency are left alone.
        sample = max(sample, 1 / len(counts)) if options.recipe.subsamples else 0.0
    keep = keep_probability(counts, sample)

    columns = full_columns(counts, sample)
    # Columns grow more slowly than the corpus, so rows make up for it in a large one.
    cells = max(USUAL_ROWS * columns.sum(), _MIN_CELLS_PER_TOKEN * (counts * keep).sum())
    # `fit` holds about a hundred rows, so their width decides its memory.
    narrowing = max(1, columns.sum() / max(_WIDE, _WIDE_PER_WORD * len(counts)))
    columns = np.maximum(1, np.rint(columns / narrowing)).astype(np.int64)
    if options.one_column_per_word:
        columns = np.ones_like(columns)
    if rows is None:
        multiplier = effort.row_multiplier * options.recipe.row_multiplier
        rows = int(multiplier * 8 * math.ceil(cells / columns.sum() / 8))

    return Plan(
        layout=Layout(columns, cohort_size_for(len(counts))),
        positive_rows=rows,
        sample=sample,
        keep=keep,
        noise=noise_of(counts, sample, options.ns_exponent),
    )


def full_columns(counts: NDArray[np.int64], sample: float) -> NDArray[np.int64]:
    """Returns each word's columns in a matrix that is not narrowed."""
    expected = counts * keep_probability(counts, sample)
    return np.maximum(1, np.rint((expected / 8) ** 0.75)).astype(np.int64)


def keep_probability(counts: NDArray[np.int64], sample: float) -> NDArray[np.float64]:
    """Returns the chance that subsampling keeps each word, by gensim's and word2vec's rule."""
    if sample == 0:
        return np.ones(len(counts))
    ratio = sample * counts.sum() / counts
    return np.minimum(1, np.sqrt(ratio) + ratio)


def noise_of(counts: NDArray[np.int64], sample: float, ns_exponent: float) -> NDArray[np.float64]:
    """Returns each word's probability as a negative."""
    weights = (counts * keep_probability(counts, sample)) ** ns_exponent
    return weights / weights.sum()


def noise_ratio(
    counts: NDArray[np.int64], sample: float, ns_exponent: float
) -> NDArray[np.float64]:
    """Returns each word's probability as a negative, divided by its probability as a context."""
    return noise_of(counts, sample, ns_exponent) / noise_of(counts, sample, 1)
