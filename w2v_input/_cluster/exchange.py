"""Sends each worker's rows of an array to all the others, with TensorFlow's collectives.

`strategy.gather` pads all shares to the largest and copies them several times. The broadcasts
beneath it take half as long, since pieces that fit in the cache follow each other down the line.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from .._util.arrays import release
from .strategies import Place

_GROUP_KEY = int.from_bytes(b"w2v", "big")  # Far above those that the strategy counts up.
_PIECE_BYTES = 1 << 20
_PIECES_AT_ONCE = 64
_LOST = (
    tf.errors.AbortedError,
    tf.errors.CancelledError,
    tf.errors.DeadlineExceededError,
    tf.errors.FailedPreconditionError,
    tf.errors.UnavailableError,
)

# A key names one broadcast for the life of the process. All workers draw them in the same order.
_instance_keys = itertools.count(1)


class Shared(NamedTuple):
    """Worker w has the rows from `edges[w]` up to `edges[w + 1]`."""

    array: NDArray  # Of two dimensions.
    edges: tuple[int, ...]

    @classmethod
    def row_each(cls, place: Place, own: NDArray) -> "Shared":
        """Room for one row from each worker."""
        return cls(np.tile(own, (place.size, 1)), tuple(range(place.size + 1)))


class _Form(NamedTuple):
    width: int
    dtype: np.dtype
    edges: tuple[int, ...]


class _Piece(NamedTuple):
    array: int
    start: int
    stop: int
    owner: int


def exchange(place: Place, *shared: Shared) -> None:
    """Fills in the others' rows. All workers must call it alike."""
    if place.size == 1:
        return
    forms = tuple(_Form(array.shape[1], array.dtype, edges) for array, edges in shared)
    for pieces, broadcast in _rounds(place, forms):
        views = [(shared[p.array].array[p.start : p.stop], p.owner == place.rank) for p in pieces]
        own = [rows for rows, is_own in views if is_own]
        with noticing_lost_workers(), tf.device("CPU:0"):
            results = broadcast(*map(tf.convert_to_tensor, own))
        for (rows, is_own), tensor in zip(views, results, strict=True):
            if not is_own:
                rows[:] = memoryview(tensor)
        for array, _ in shared:
            release(array)


@contextmanager
def noticing_lost_workers() -> Iterator[None]:
    try:
        yield
    except _LOST as error:
        raise ConnectionError(
            f"contact with another worker is lost ({type(error).__name__}); start all of them "
            "again, to go on from the last checkpoint"
        ) from error


@cache
def _rounds(place: Place, forms: tuple[_Form, ...]) -> list[tuple[list[_Piece], Callable]]:
    pieces = [piece for array, form in enumerate(forms) for piece in _cut(array, form)]
    rounds = [pieces[i : i + _PIECES_AT_ONCE] for i in range(0, len(pieces), _PIECES_AT_ONCE)]
    return [(each, _broadcasting(place, forms, each)) for each in rounds]


def _cut(array: int, form: _Form) -> Iterator[_Piece]:
    height = max(1, _PIECE_BYTES // (form.width * form.dtype.itemsize))
    for owner, (first, last) in enumerate(itertools.pairwise(form.edges)):
        for start in range(first, last, height):
            yield _Piece(array, start, min(start + height, last), owner)


def _broadcasting(place: Place, forms: Sequence[_Form], pieces: Sequence[_Piece]) -> Callable:
    """Takes the pieces that are this worker's, and returns all of them."""
    keys = [next(_instance_keys) for _ in pieces]
    specs = [
        tf.TensorSpec((stop - start, forms[array].width), tf.as_dtype(forms[array].dtype))
        for array, start, stop, _ in pieces
    ]
    are_own = [piece.owner == place.rank for piece in pieces]

    def broadcast(*own: tf.Tensor) -> list[tf.Tensor]:
        ops, to_send = tf.raw_ops, iter(own)
        group = {"group_size": place.size, "group_key": _GROUP_KEY}
        return [  # A send whose result is not returned would be pruned from the graph.
            ops.CollectiveBcastSendV2(input=next(to_send), instance_key=key, **group)
            if is_own
            else ops.CollectiveBcastRecvV2(
                T=spec.dtype, shape=spec.shape, instance_key=key, **group
            )
            for is_own, spec, key in zip(are_own, specs, keys, strict=True)
        ]

    function = tf.function(broadcast, autograph=False)
    return function.get_concrete_function(*itertools.compress(specs, are_own))
