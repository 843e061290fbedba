"""The options that decide which pairs are sampled."""

from dataclasses import dataclass
from math import inf
from typing import Annotated

from .._util.errors import MAX_IDS, check_number
from .._util.options import Options, within

USUAL_WINDOW, USUAL_MIN_COUNT, USUAL_SAMPLE = 5, 5, 3e-4


@dataclass(kw_only=True)
class SamplingOptions(Options):
    """Sampling the pairs"""

    window: Annotated[int | None, within(1, MAX_IDS)] = None
    """The farthest that a context may be from its word. By default {USUAL_WINDOW}."""
    min_count: Annotated[int | None, within(0, inf)] = None
    """Leave out rarer words. By default {USUAL_MIN_COUNT}, and 1 for baskets and edges."""
    sample: Annotated[float | None, within(0, 1, check_number)] = None
    """Subsample words that make up more than about this share of the corpus; 0 keeps all. By
    default {USUAL_SAMPLE}, or for V words 1 / V if that is more."""
    ns_exponent: Annotated[float, within(-1, 2, check_number)] = 0.75
    """Draw negatives in proportion to the subsampled counts to this power."""
    max_final_vocab: Annotated[int | None, within(2, inf)] = None
    """Keep at most this many words, the most frequent."""
    rows: Annotated[int | None, within(1, MAX_IDS // 2)] = None
    """The rows of the positive matrix. By default the corpus's size decides."""
    one_column_per_word: bool = False
    """Write the plain S x V matrix. Extra columns for frequent words give better vectors."""
