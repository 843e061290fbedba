"""Defaults that the model shares with `train`'s options, which load without TensorFlow."""

import math

DEFAULT_VECTOR_SIZE = 100
MAX_VECTOR_SIZE = 4096  # The kernel is unrolled over a vector, and takes ever longer to compile.
USUAL_ROWS = 272  # Of the positive matrix.
TEXT_LEARNING_RATE = 0.12  # For one epoch of the usual rows.
TEXT_ROWS_PER_STEP = 6  # Two positive rows and four negative ones.
STEPS = ("auto", "numba", "tensorflow")
RATE_AT_ONE_PAIR, MAX_RATE = 5.5, 0.2  # For pairs other than staged text.


def text_learning_rate(positive_rows: float) -> float:
    """Returns the default rate for staged text, by the positive rows of all epochs together."""
    return TEXT_LEARNING_RATE / max(1, positive_rows / USUAL_ROWS) ** 0.75


def own_pairs_learning_rate(pairs_per_word: float) -> float:
    return min(MAX_RATE, RATE_AT_ONE_PAIR / math.sqrt(pairs_per_word))


def is_same_setting(given: object, default: object) -> bool:
    """Whether a value spells out a default. Six digits of a computed fraction are enough."""
    if isinstance(given, float) and isinstance(default, float):
        return math.isclose(given, default, rel_tol=1e-5)
    return given == default
