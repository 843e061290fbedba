"""Which word owns each column, and which stored negative each column uses."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from .._arrays import edges_of


@dataclass(frozen=True, eq=False)
class Layout:
    """Each word owns `columns[word]` adjacent columns.

    Words go in runs of `run` neighbours that share their negatives: the i-th column of every
    word in a run uses the run's i-th draw. So a word's own columns never share a draw.
    """

    columns: NDArray[np.int64]
    run: int

    @cached_property
    def word_edges(self) -> NDArray[np.int64]:
        """(V + 1,) Word w owns the columns from `word_edges[w]` up to `word_edges[w + 1]`."""
        return edges_of(self.columns)

    @cached_property
    def run_edges(self) -> NDArray[np.int64]:
        """The same for runs and their draws in the stored negative matrix."""
        return edges_of(
            np.maximum.reduceat(self.columns, np.arange(0, len(self.columns), self.run))
        )

    def targets(self) -> NDArray[np.int32]:
        """(C,) The word of each column."""
        return np.repeat(np.arange(len(self.columns), dtype=np.int32), self.columns)

    def draw_of_column(self) -> NDArray[np.int32]:
        """(C,) Where in a stored negative row each column finds its negative."""
        words = self.targets()
        within_word = np.arange(len(words)) - self.word_edges[words]
        return (self.run_edges[words // self.run] + within_word).astype(np.int32)
