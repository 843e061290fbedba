"""Lets workers exchange values, and fail together. A single process is a cluster of one."""

import json
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._io.arrays import edges_of, scan
from .._io.errors import InputError, describe_changes


class Place(NamedTuple):
    """This worker's rank, and the number of workers in its cluster."""

    rank: int = 0
    size: int = 1


class Cluster:
    """Collective operations. All workers must call the same methods in the same order."""

    def __init__(self, place: Place) -> None:
        self.place = place
        self.is_chief, self.is_alone = place.rank == 0, place.size == 1

    def gather(self, value: Any) -> list[Any]:
        """Returns every worker's value, in order of rank. The values travel as JSON."""
        if self.is_alone:
            return [value]
        rank, size = self.place
        text = json.dumps(value, default=lambda scalar: scalar.item()).encode()
        lengths = np.full((size, 1), len(text), np.int64)
        self._exchange(lengths, range(size + 1))
        edges = edges_of(lengths[:, 0])
        encoded = np.zeros((edges[-1], 1), np.int32)  # The collectives take nothing narrower.
        encoded[edges[rank] : edges[rank + 1], 0] = list(text)
        self._exchange(encoded, edges.tolist())
        return [json.loads(each.astype("u1").tobytes()) for each in np.split(encoded, edges[1:-1])]

    def copy_from_chief(self, *arrays: NDArray) -> None:
        """Sends those arrays that differ. Workers that began from one seed have the same."""
        for array, *checksums in zip(arrays, *self.gather([*map(_checksum, arrays)]), strict=True):
            if len(set(checksums)) > 1:
                all_the_chiefs = [0] + [len(array)] * self.place.size
                self._exchange(array if array.ndim == 2 else array[:, np.newaxis], all_the_chiefs)

    def check_agreement(self, settings: Mapping[str, object]) -> None:
        """Stops all workers unless they have the same settings."""
        chiefs, *others = self.gather(settings)
        for rank, theirs in enumerate(others, 1):
            if changes := describe_changes(chiefs, theirs):
                raise InputError(
                    f"all workers must be given the same, but from worker 0 to worker {rank}, "
                    + changes
                )

    @contextmanager
    def fail_together(self) -> Iterator[None]:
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

    def _exchange(self, array: NDArray, edges: Sequence[int]) -> None:
        from .exchange import Exchange  # Only now, as a single process stages without TensorFlow.

        Exchange(self.place, array, edges).run()


def _checksum(array: NDArray) -> int:
    return reduce(lambda crc, cells: zlib.crc32(cells.data, crc), scan(array), 0)
