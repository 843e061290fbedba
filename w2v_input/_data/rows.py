"""What a supply of rows is, and the helpers that order them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import tensorflow as tf
from numpy.typing import NDArray

from .._io.defaults import derive_seed
from .._staging.plan import Layout
from .quick_start import Dataset, mapped

_CELLS_AT_ONCE = 1 << 19
_WITHOUT_A_GLOBAL_SEED = 87654321  # What TensorFlow takes in its place.


@dataclass(frozen=True)
class Rows:
    count: int
    # `passes(n, seed)` has every row n times, in bundles of the narrowest type. Each iteration of
    # it has a new order, which follows from the seed and the number of iterations before it.
    passes: Callable[[int, int], Dataset]


class SharedNegatives(NamedTuple):
    """The stored negatives of staged text, and the columns that they are wanted for."""

    stored: Rows
    layout: Layout
    columns: slice


@dataclass(frozen=True)
class RowSupply:
    """The rows of both matrices."""

    positive: Rows
    negative: Rows
    # If given, the bundles hold row numbers. Mixing those saves a copy of every row.
    look_up: Callable[[tf.Tensor], tf.Tensor] | None = None
    shared: SharedNegatives | None = None
    reverse: Rows | None = None  # For histories: what came before each column's item.

    def contexts(self, bundle: tf.Tensor) -> tf.Tensor:
        return tf.cast(bundle if self.look_up is None else self.look_up(bundle), tf.int32)


Narrow = Callable[[slice], RowSupply]  # Gives some of the columns, and reads no others.


def fresh_seeds(seed: int, purpose: str) -> Dataset:
    """Endless random numbers. Each iteration gets the next stream, however far the last one got."""
    own = derive_seed(seed, purpose)
    return without_global_seed(lambda: Dataset.random(own, rerandomize_each_iteration=True))


def without_global_seed(build: Callable[[], Dataset]) -> Dataset:
    """Builds a random dataset that its own seed alone decides.

    TensorFlow mixes in the seed of `set_random_seed`. But in a function, that is the graph's.
    """
    if tf.compat.v1.random.get_seed(1)[0] == _WITHOUT_A_GLOBAL_SEED:  # Tracing takes time.
        return build()

    @tf.function(autograph=False)
    def traced() -> Dataset:
        tf.compat.v1.get_default_graph().seed = None
        return build()

    return traced.get_concrete_function()()  # A plain call would warn of so many traces.


def permutations(items: NDArray, count: int, seed: int) -> Dataset:
    """`count` elements, each with all of the items in another order."""
    seeds = fresh_seeds(seed, "order").take(count)
    return mapped(seeds, lambda each: shuffled(tf.constant(items), each))


def shuffled(items: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    return tf.random.experimental.stateless_shuffle(items, [seed, 0])


def rows_at_once(width: int) -> int:
    return max(1, _CELLS_AT_ONCE // width)
