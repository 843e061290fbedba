"""Scores vectors on word pairs and analogies, by gensim's rules."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._util.errors import check_integer
from .cosines import checked_finite, unit
from .question_files import Pair, Questions

USUAL_RESTRICTION = 300_000
_GUESSES = 5  # gensim looks no further for a word that is not in the question.
_SLICE_COSINES = 1 << 24


@dataclass(frozen=True)
class Score:
    """The result of evaluating on one test set. `value` is NaN if too few questions are covered."""

    metric: str  # "spearman" or "accuracy".
    value: float
    covered: int  # The questions whose words are all known. Only they count in the value.
    total: int
    pearson: float | None = None
    sections: Mapping[str, "Score"] = field(default_factory=dict, repr=False)

    @property
    def coverage(self) -> float:
        """The fraction of the questions whose words are all in the vocabulary."""
        return self.covered / self.total


class Scorer:
    def __init__(
        self, words: Sequence[str], vectors: Any, restrict_vocab: int | None, case_insensitive: bool
    ) -> None:
        if restrict_vocab is not None:
            check_integer("restrict_vocab", restrict_vocab)
        self._words, self._vectors = words[:restrict_vocab], vectors
        self._fold = str.upper if case_insensitive else str
        self._rows: dict[str, int] = {}
        # For each word, the first row with the same word after case folding.
        self._first_alike = np.array(
            [self._rows.setdefault(self._fold(word), row) for row, word in enumerate(self._words)]
        )

    def score(self, questions: Questions) -> Score:
        rows = np.array([[self._rows.get(self._fold(w), -1) for w in q.words] for q in questions])
        is_covered = rows.min(axis=1) >= 0
        if isinstance(questions[0], Pair):
            ratings = np.array([pair.rating for pair in questions])
            return self._correlate(rows[is_covered], ratings[is_covered], len(questions))

        is_right = np.zeros(len(questions), bool)
        is_right[is_covered] = self._answers(rows[is_covered]) == rows[is_covered, 3]
        members = defaultdict(list)
        for index, analogy in enumerate(questions):
            members[analogy.section].append(index)
        sections = {
            name: _accuracy(is_right[own], is_covered[own], {})
            for name, own in members.items()
            if name
        }
        return _accuracy(is_right, is_covered, sections)

    @cached_property
    def _units(self) -> NDArray[np.float32]:
        return unit(checked_finite(self._words, self._vectors[: len(self._words)]))

    def _correlate(self, rows: NDArray, ratings: NDArray, total: int) -> Score:
        cosines = np.einsum("ij,ij->i", self._units[rows[:, 0]], self._units[rows[:, 1]])
        spearman = _pearson(_ranks(ratings), _ranks(cosines))
        return Score("spearman", spearman, len(rows), total, _pearson(ratings, cosines))

    def _answers(self, rows: NDArray) -> NDArray:
        """Answers analogies: the word nearest to b + c - a, other than those three in any case."""
        units, answers = self._units, np.empty(len(rows), np.int64)
        step = 1 + _SLICE_COSINES // (1 + len(units))
        for start in range(0, len(rows), step):
            asked = rows[start : start + step, :3]
            a, b, c = units[asked.T]
            cosines = (b + c - a) @ units.T
            np.put_along_axis(cosines, asked, -np.inf, axis=1)
            best = cosines.argmax(axis=1)
            for _ in range(_GUESSES - 1):
                again = np.flatnonzero((self._first_alike[best, np.newaxis] == asked).any(axis=1))
                cosines[again, best[again]] = -np.inf
                best[again] = cosines[again].argmax(axis=1)
            answers[start : start + step] = self._first_alike[best]
        return answers


def _accuracy(is_right: NDArray, is_covered: NDArray, sections: Mapping[str, Score]) -> Score:
    covered = int(is_covered.sum())
    value = int(is_right.sum()) / covered if covered else math.nan
    return Score("accuracy", value, covered, len(is_covered), sections=sections)


def _ranks(values: NDArray) -> NDArray:
    """Returns the rank of each value. Ties share their mean rank."""
    _, group, sizes = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(sizes) - (sizes - 1) / 2)[group]


def _pearson(first: NDArray, second: NDArray) -> float:
    if len(first) < 2 or not np.ptp(first) or not np.ptp(second):
        return math.nan
    return float(np.corrcoef(first, second)[0, 1])
