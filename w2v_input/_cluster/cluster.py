"""Lets workers exchange values, and fail together. A single process is a cluster of one."""

import itertools
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from .._util.arrays import edges_of, release
from .._util.errors import InputError, describe_changes
from .strategies import Place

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


class Cluster:
    """Collective operations. All workers must call the same methods in the same order."""

    def __init__(self, place: Place) -> None:
        self.place = place
        self.is_chief, self.is_alone = place.rank == 0, place.size == 1

    def gather(self, value: Any) -> list[Any]:
        """Returns every worker's value, in order of rank. The values travel as JSON."""
        if self.is_alone:
            return [value]
        rank = self.place.rank
        text = json.dumps(value, default=lambda scalar: scalar.item()).encode()
        lengths = Shared.row_each(self.place, np.array([len(text)], np.int64))
        exchange(self.place, lengths)
        edges = edges_of(lengths.array[:, 0])
        encoded = np.zeros((edges[-1], 1), np.int32)  # The collectives take nothing narrower.
        encoded[edges[rank] : edges[rank + 1], 0] = list(text)
        exchange(self.place, Shared(encoded, tuple(edges.tolist())))
        return [json.loads(each.astype("u1").tobytes()) for each in np.split(encoded, edges[1:-1])]

    def any(self, flag: bool) -> bool:
        flags = Shared.row_each(self.place, np.array([flag], np.int32))
        exchange(self.place, flags)
        return bool(flags.array.any())

    def copy_from_chief(self, *arrays: NDArray) -> None:
        for array in arrays:
            rows = array if array.ndim == 2 else array[:, np.newaxis]
            exchange(self.place, Shared(rows, (0, *[len(rows)] * self.place.size)))

    def check_agreement(self, settings: Mapping[str, object]) -> None:
        chiefs, *others = self.gather(settings)
        for rank, theirs in enumerate(others, 1):
            if changes := describe_changes(chiefs, theirs):
                raise InputError(
                    f"all workers must be given the same, but from worker 0 to worker {rank}, "
                    + changes
                )

    @contextmanager
    def together(self) -> Iterator[None]:
        """Waits for all workers at the end of the `with`. An error in one stops the others too."""
        try:
            yield
        except ConnectionError:
            raise
        except (InputError, OSError) as error:
            self.gather(str(error))
            raise
        for rank, problem in enumerate(self.gather(None)):
            if problem is not None:
                raise InputError(f"worker {rank} has stopped: {problem}")


class Shared(NamedTuple):
    """An array that all workers hold. Worker w owns the rows `edges[w] : edges[w + 1]`."""

    array: NDArray  # 2-D.
    edges: tuple[int, ...]

    @classmethod
    def row_each(cls, place: Place, own: NDArray) -> "Shared":
        """Returns an array with one row per worker, where this worker's row is `own`."""
        return cls(np.tile(own, (place.size, 1)), tuple(range(place.size + 1)))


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
