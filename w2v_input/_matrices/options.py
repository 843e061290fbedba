"""The options that decide which pairs are sampled."""

from dataclasses import dataclass
from functools import partial
from math import inf
from typing import Annotated, NamedTuple

from .._util.errors import MAX_IDS, check_choice, check_number
from .._util.options import Options, within
from .._util.recipes import HISTORIES, TEXT, Recipe  # noqa: F401  # For the help.


class Effort(NamedTuple):
    sample: float
    times_the_rows: int


NORMAL, THOROUGH = Effort(3e-4, 1), Effort(1e-4, 3)
EFFORTS = {"normal": NORMAL, "thorough": THOROUGH}


@dataclass(kw_only=True)
class SamplingOptions(Options):
    """Sampling the pairs"""

    effort: Annotated[str, partial(check_choice, choices=EFFORTS)] = "normal"
    """The trade between time and quality: normal, or thorough for better vectors from
    {THOROUGH.times_the_rows} times as many pairs. It sets the defaults of `rows` and `sample`."""
    window: Annotated[int | None, within(1, MAX_IDS)] = None
    """The farthest that a context may be from its word. By default {TEXT.window}, and
    {HISTORIES.window} for events."""
    min_count: Annotated[int | None, within(0, inf)] = None
    """Leave out rarer words. By default {TEXT.min_count}, and 1 for items and nodes."""
    sample: Annotated[float | None, within(0, 1, check_number)] = None
    """Subsample words that make up more than about this share of the corpus; 0 keeps all. By
    default {NORMAL.sample} ({THOROUGH.sample} if thorough), or for V words 1 / V if that is
    more. In graphs and in events with times, all are kept."""
    ns_exponent: Annotated[float, within(-1, 2, check_number)] = 0.75
    """Draw negatives in proportion to the subsampled counts to this power."""
    max_final_vocab: Annotated[int | None, within(2, inf)] = None
    """Keep at most this many words, the most frequent."""
    rows: Annotated[int | None, within(1, MAX_IDS // 2)] = None
    """The rows of the positive matrix. By default the corpus's size and `effort` decide."""
    one_column_per_word: bool = False
    """Write the plain S x V matrix. Extra columns for frequent words give better vectors."""

    @property
    def recipe(self) -> Recipe:
        return TEXT
