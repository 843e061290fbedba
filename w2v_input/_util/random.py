"""Random numbers for compiled code. Unlike NumPy's, they are the same in every version."""

import numba
import numpy as np
from numpy.typing import NDArray

from .compiling import compiled

_FEISTEL_ROUNDS = 6
_MIN_HALF_BITS = 4  # A network over fewer bits favours some orders.


def permutation(count: int, seed: int) -> NDArray:
    order = np.arange(count, dtype=np.uint32 if count <= 1 << 32 else np.int64)
    shuffle(np.uint64(seed), order)
    return order


def permuted(positions: NDArray[np.int64], count: int, seed: int) -> NDArray[np.int64]:
    """Returns the items at `positions` of a permutation of `range(count)`, without building it."""
    half_bits = max(_MIN_HALF_BITS, -(-(count - 1).bit_length() // 2))
    return _walk_feistel(positions, count, half_bits, seed)


@compiled
def chances(keys: NDArray[np.int64], seed: int) -> NDArray[np.float64]:
    """Returns a uniform number in [0, 1) for each key, independent of the other keys."""
    drawn = np.empty(len(keys))
    for i, key in enumerate(keys):
        _, drawn[i] = uniform(stream(np.uint64(seed), key))
    return drawn


@compiled
def _walk_feistel(positions: NDArray, count: int, bits: int, seed: int) -> NDArray:
    """Permutes by a Feistel network over `4**bits` values, repeated until one is below `count`."""
    half_bits = np.uint64(bits)
    mask = (np.uint64(1) << half_bits) - np.uint64(1)
    keys = np.array([stream(np.uint64(seed), turn) for turn in range(_FEISTEL_ROUNDS)])
    result = np.empty_like(positions)
    for i, position in enumerate(positions):
        value = np.uint64(position)
        while True:
            left, right = value >> half_bits, value & mask
            for key in keys:
                left, right = right, (left + _scramble(key + right)) & mask
            value = left << half_bits | right
            if value < np.uint64(count):
                break
        result[i] = value
    return result


@compiled
def shuffle(state: np.uint64, items: NDArray) -> None:
    for i in range(len(items) - 1, 0, -1):
        state, chance = uniform(state)
        j = np.uint64(int(chance * (i + 1)))
        items[i], items[j] = items[j], items[i]


@numba.njit
def stream(seed: np.uint64, key: int) -> np.uint64:
    """Returns the initial state of a separate random stream for this key."""
    return _scramble(seed + np.uint64(key))


@numba.njit
def uniform(state: np.uint64) -> tuple[np.uint64, float]:
    """Returns the next state and a number in [0, 1), by SplitMix64, which is cheap to seed."""
    state = skip(state, 1)
    return state, np.int64(_scramble(state) >> np.uint64(11)) * 2.0**-53


@numba.njit
def skip(state: np.uint64, count: int) -> np.uint64:
    """Returns the state after `count` calls of `uniform`."""
    return state + np.uint64(count) * np.uint64(0x9E3779B97F4A7C15)


@numba.njit
def _scramble(bits: np.uint64) -> np.uint64:
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))
