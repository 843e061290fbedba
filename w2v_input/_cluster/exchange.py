"""Sends each worker's rows of an array to all the others."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from .._util.arrays import release
from .place import Place, Shared

_GROUP_KEY = int.from_bytes(b"w2v", "big")  # Far above the keys that the strategy itself uses.
_SLICE_BYTES = 1 << 20
_SLICES_AT_ONCE = 64
_LOST = (
    tf.errors.AbortedError,
    tf.errors.CancelledError,
    tf.errors.DeadlineExceededError,
    tf.errors.FailedPreconditionError,
    tf.errors.UnavailableError,
)

# A key names one broadcast for the life of the process. All workers draw them in the same order.
_instance_keys = itertools.count(1)


class _Form(NamedTuple):
    width: int
    dtype: np.dtype
    edges: tuple[int, ...]


class _Slice(NamedTuple):
    array: int
    start: int
    stop: int
    owner: int


def exchange(place: Place, *shared: Shared) -> None:
    """Fills in the rows that other workers own. All must call it with the same shapes and edges.

    `strategy.gather` pads all shares to the largest and copies them several times. The broadcasts
    beneath it take half as long, since they pipeline slices that fit in the CPU's cache.
    """
    if place.size == 1:
        return
    forms = tuple(_Form(array.shape[1], array.dtype, edges) for array, edges in shared)
    for slices, broadcast in _rounds(place, forms):
        views = [(shared[p.array].array[p.start : p.stop], p.owner == place.rank) for p in slices]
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
            "again, to resume from the last checkpoint"
        ) from error


@cache
def _rounds(place: Place, forms: tuple[_Form, ...]) -> list[tuple[list[_Slice], Callable]]:
    slices = [each for array, form in enumerate(forms) for each in _cut(array, form)]
    rounds = [slices[i : i + _SLICES_AT_ONCE] for i in range(0, len(slices), _SLICES_AT_ONCE)]
    return [(each, _build_broadcast(place, forms, each)) for each in rounds]


def _cut(array: int, form: _Form) -> Iterator[_Slice]:
    height = max(1, _SLICE_BYTES // (form.width * form.dtype.itemsize))
    for owner, (first, last) in enumerate(itertools.pairwise(form.edges)):
        for start in range(first, last, height):
            yield _Slice(array, start, min(start + height, last), owner)


def _build_broadcast(place: Place, forms: Sequence[_Form], slices: Sequence[_Slice]) -> Callable:
    """Builds the graph function that takes this worker's slices, and returns everyone's."""
    keys = [next(_instance_keys) for _ in slices]
    specs = [
        tf.TensorSpec((stop - start, forms[array].width), tf.as_dtype(forms[array].dtype))
        for array, start, stop, _ in slices
    ]
    are_own = [each.owner == place.rank for each in slices]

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
