"""The version, the seeds, and the defaults that `train` shares with the model.

They load without TensorFlow. docs/method.md says why they differ between kinds of data.
"""

import hashlib
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

__version__ = "0.4.0"

DEFAULT_SEED = 1
DEFAULT_VECTOR_SIZE = 100
MAX_VECTOR_SIZE = 4096  # The kernel is unrolled over a vector, and takes ever longer to compile.
USUAL_ROWS = 272  # Of the positive matrix.
LENGTH_POWER = 0.75  # By which the rate for staged text falls in a run of more rows.
TEXT_LEARNING_RATE = 0.12  # For one epoch of the usual rows.
TEXT_ROWS_PER_STEP = 6  # Two positive rows and four negative ones.
TEXT_NEGATIVE_WEIGHT = 5
STEPS = ("auto", "numba", "tensorflow")
RATE_AT_ONE_PAIR, MAX_RATE = 5.5, 0.2  # For pairs other than staged text.


class Recipe(NamedTuple):
    """The defaults for one kind of data."""

    window: int | None  # None stands for the whole sentence.
    min_count: int = 1  # A rare word is often a typo, but every item is meant.
    subsamples: bool = True
    row_multiplier: float = 1  # Scales the default number of rows.
    smoothing: float = 0.0
    average_tables: bool = False
    is_ordered: bool = False  # Whether a word's contexts are mainly those that come after it.


TEXT = Recipe(window=5, min_count=5)
BASKETS = Recipe(window=None, average_tables=True)
HISTORIES = Recipe(20, subsamples=False, row_multiplier=2, average_tables=True, is_ordered=True)
GRAPH = Recipe(window=5, subsamples=False, row_multiplier=0.5, smoothing=0.95)
RECIPES = {"text": TEXT, "baskets": BASKETS, "histories": HISTORIES, "graph": GRAPH}
_KINDS = {"baskets": "baskets", "histories": "histories", "edges": "graph", "adjacency": "graph"}


def derive_seed(seed: int, *purpose: str | int) -> int:
    """Returns a 63-bit seed, unrelated to that of any other seed or purpose."""
    digest = hashlib.sha256("/".join(map(str, (seed, *purpose))).encode()).digest()
    return int.from_bytes(digest[:8], "little") >> 1


def text_learning_rate(positive_rows: float) -> float:
    """Returns the default rate for staged text, by the positive rows of all epochs together."""
    return TEXT_LEARNING_RATE / max(1, positive_rows / USUAL_ROWS) ** LENGTH_POWER


def own_pairs_learning_rate(pairs_per_word: float) -> float:
    return min(MAX_RATE, RATE_AT_ONE_PAIR / math.sqrt(pairs_per_word))


def is_same_setting(given: object, default: object) -> bool:
    """Whether a given value equals a default. A fraction need only match in six digits."""
    if isinstance(given, float) and isinstance(default, float):
        return math.isclose(given, default, rel_tol=1e-5)
    return given == default


def kind_in(settings: Mapping[str, Any]) -> str:
    """Returns the key in `RECIPES` for a manifest's settings."""
    if settings.get("format") == "events":
        return "histories" if settings["ordered"] else "baskets"
    return _KINDS.get(settings.get("format", ""), "text")
