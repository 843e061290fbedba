"""Which word owns each column, and which stored negative each column uses."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from .._util.arrays import edges_of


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
