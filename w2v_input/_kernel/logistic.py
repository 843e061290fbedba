"""The logistic function and its loss, to within 1e-5, by arithmetic on vector registers."""

from typing import Any

import numba

from .simd import maximum


@numba.njit(inline="always")
def magnitude(values: Any) -> Any:
    return maximum(values, 0 - values)


@numba.njit(inline="always")
def decay(score: Any) -> Any:
    """Returns exp(-|score|): a Taylor series at 1/32 of the argument, squared five times."""
    t = maximum(-20, 0 - magnitude(score)) * (1 / 32)
    e = 1 + t * (1 + t * (1 / 2 + t * (1 / 6 + t * (1 / 24 + t * (1 / 120)))))
    for _ in range(5):
        e *= e
    return e


@numba.njit(inline="always")
def sigmoid(score: Any, decayed: Any) -> Any:
    return maximum(score > 0, decayed) / (1 + decayed)


@numba.njit(inline="always")
def softplus(score: Any, decayed: Any) -> Any:
    """Returns log(1 + exp(score)), the loss of a negative pair."""
    # log(1 + e) = 2 artanh(z), whose series is quick since z is at most 1/3.
    z = decayed / (2 + decayed)
    zz = z * z
    return maximum(0, score) + z * (2 + zz * (2 / 3 + zz * (2 / 5 + zz * (2 / 7 + zz * (2 / 9)))))
