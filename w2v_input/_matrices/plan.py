"""Decides the matrices' shapes and distributions from the word counts."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .._util.defaults import USUAL_ROWS
from .layout import Layout
from .options import EFFORTS, SamplingOptions

_NEGATIVE_ROWS_PER_POSITIVE = 2
_MIN_CELLS_PER_TOKEN = 6
_MAX_COHORT = 128
_MIN_COHORTS = 256


@dataclass(frozen=True, eq=False)
class Plan:
    layout: Layout
    positive_rows: int
    negative_rows: int
    sample: float
    keep: NDArray[np.float64]  # (V,) The chance that an occurrence survives subsampling.
    noise: NDArray[np.float64]  # (V,) The distribution of negatives.


def make_plan(counts: NDArray[np.int64], options: SamplingOptions) -> Plan:
    sample, rows, effort = options.sample, options.rows, EFFORTS[options.effort]
    if sample is None:
        # In a small vocabulary every word is "frequent". Subsampling them all would only
        # widen the windows, so words of average frequency are left alone.
        sample = max(effort.sample, 1 / len(counts)) if options.recipe.subsamples else 0.0
    keep = keep_probability(counts, sample)
    expected = counts * keep

    columns = np.maximum(1, np.rint((expected / 8) ** 0.75)).astype(np.int64)
    # Columns grow more slowly than the corpus, so rows make up for it in a large one.
    cells = max(USUAL_ROWS * columns.sum(), _MIN_CELLS_PER_TOKEN * expected.sum())
    if options.one_column_per_word:
        columns = np.ones_like(columns)
    if rows is None:
        times = effort.times_the_rows * options.recipe.times_the_rows
        rows = int(times * 8 * math.ceil(cells / columns.sum() / 8))

    # Sharing negatives keeps their vectors in cache. A small table is in cache anyway.
    cohort_size = min(_MAX_COHORT, max(1, len(counts) // _MIN_COHORTS))
    return Plan(
        layout=Layout(columns, cohort_size),
        positive_rows=rows,
        negative_rows=_NEGATIVE_ROWS_PER_POSITIVE * rows,
        sample=sample,
        keep=keep,
        noise=_normalized(expected**options.ns_exponent),
    )


def keep_probability(counts: NDArray[np.int64], sample: float) -> NDArray[np.float64]:
    """Returns the chance that subsampling keeps each word, by gensim's and word2vec's rule."""
    if sample == 0:
        return np.ones(len(counts))
    ratio = sample * counts.sum() / counts
    return np.minimum(1, np.sqrt(ratio) + ratio)


def noise_ratio(
    counts: NDArray[np.int64], sample: float, ns_exponent: float
) -> NDArray[np.float64]:
    """Returns each word's probability as a negative, divided by its probability as a context."""
    expected = counts * keep_probability(counts, sample)
    return _normalized(expected**ns_exponent) / _normalized(expected)


def _normalized(weights: NDArray[np.float64]) -> NDArray[np.float64]:
    return weights / weights.sum()
