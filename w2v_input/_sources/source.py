"""The interface that the three sources share, and how they divide an epoch among ranks.

Each sample comes once, and all ranks take the same number of steps.

Makes columns: the arrays of a batch, with one row per sample.

`BufferPool`: reuses the memory that data is read into.
"""

import math
import mmap
import os
import sys
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .._io.compiling import (
    LINE_BYTES,
    ROWS_AHEAD,
    address_of,
    aligned_empty,
    compiled,
    copy_bytes,
    prefetch_row,
)
from .._io.defaults import derive_seed
from .._io.errors import InputError, check_integer

Batch = Any  # An array, a `Ragged`, or tuples and dicts of those.
Record = dict[str, Any]  # Holds only JSON values.
# Maps `Source.read` over tasks, in order and `int` tasks ahead, in threads or DataLoader workers.
ReadAll = Callable[[Iterable[Any], int], Iterator[Any]]

BATCHES_AHEAD = 8


@dataclass(frozen=True)
class Serving:
    """The options that every source has."""

    batch_size: int
    shuffle: bool
    seed: int
    rank: int
    world_size: int

    @classmethod
    def checked(
        cls, batch_size: int, shuffle: bool, seed: int, rank: int | None, world_size: int | None
    ) -> "Serving":
        if (rank is None) != (world_size is None):
            raise InputError("give both rank and world_size, or neither")
        if rank is None or world_size is None:
            rank, world_size = _torch_rank_and_world_size()
        world_size = check_integer("world_size", world_size)
        return cls(
            check_integer("batch_size", batch_size),
            bool(shuffle),
            check_integer("seed", seed, minimum=0),
            check_integer("rank", rank, minimum=0, maximum=world_size - 1),
            world_size,
        )

    def seed_for(self, epoch: int, *purpose: str | int) -> int:
        return derive_seed(self.seed, "epoch", epoch, *purpose)

    def round_robin_share(self, count: int, what: str) -> "Share":
        """Returns this rank's share of `count` samples that are assigned to the ranks in turn."""
        sizes = [len(range(rank, count, self.world_size)) for rank in range(self.world_size)]
        return self.share(sizes, self.rank, f"there are {count:,} {what}; use fewer ranks")

    def share(self, sizes: list[int], index: int, advice: str) -> "Share":
        """Returns share number `index`. Refuses sizes that would give a rank an empty batch."""
        steps = -(-max(sizes) // self.batch_size)
        if min(sizes) < steps:
            raise InputError(
                f"each of {self.world_size} ranks must take {steps:,} steps, and one would have "
                f"only {min(sizes):,} samples: {advice}{', or a larger batch_size' * (steps > 1)}"
            )
        shortfall = steps * self.batch_size - sizes[index]
        return Share(sizes[index], steps, self.batch_size if shortfall <= self.batch_size else None)


@dataclass(frozen=True)
class Share:
    """One rank's samples, cut into `steps` batches, none of them empty."""

    size: int
    steps: int
    full_batch: int | None  # None if the share is over a batch short: it is then cut evenly.

    def batch(self, step: int) -> slice:
        return slice(self._start(step), self._start(step + 1))

    def _start(self, step: int) -> int:
        if self.full_batch is None:
            return step * self.size // self.steps
        return min(step * self.full_batch, self.size - (self.steps - step))


def _torch_rank_and_world_size() -> tuple[int, int]:
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    # `torchrun` sets these, so they work before the process group is initialized.
    rank, world_size = os.getenv("RANK", ""), os.getenv("WORLD_SIZE", "")
    return (int(rank), int(world_size)) if rank.isdecimal() and world_size.isdecimal() else (0, 1)


class Ragged(NamedTuple):
    """Variable-length sequences. Sequence i is `values[offsets[i] : offsets[i + 1]]`."""

    values: Any
    offsets: Any


class Spec(NamedTuple):
    """The shape and dtype of one array of a batch."""

    shape: tuple[int | None, ...]
    dtype: str  # "object" for text.

    @classmethod
    def of(cls, samples: NDArray) -> "Spec":
        return cls((None, *samples.shape[1:]), samples.dtype.name)

    def __repr__(self) -> str:
        return f"{'text' if self.dtype == 'object' else self.dtype}{list(self.shape[1:]) or ''}"


class Source(ABC):
    """A snapshot of some data. Its batches depend on nothing but the epoch and the step."""

    serving: Serving
    steps: int
    spec: Batch  # A batch with a `Spec` in place of each array.
    options: Record  # This source's options that decide which samples form a batch.
    snapshot: Record  # Identifies the data, so that resuming on other data is refused.
    read: Callable[[Any], Any]  # Reads one task: the slow part. Both can be pickled.
    reads_whole_batches = True
    follows = False  # Whether each epoch takes the `newest` snapshot.

    @abstractmethod
    def batches(self, epoch: int, first_step: int, read_all: ReadAll) -> Iterator[Batch]: ...

    def newest(self) -> "Source":
        return self

    def as_recorded(self, snapshot: Record) -> "Source":
        """Returns this source at a saved snapshot, or unchanged if it keeps no old versions."""
        return self


NUMBERS = "biufc"  # The values of `dtype.kind` that are numeric.


def empty_column(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray:
    """Like `np.empty`, but aligned to a cache line, so that TensorFlow need not copy it."""
    return (np.empty if np.dtype(dtype).hasobject else aligned_empty)(shape, dtype)


def as_column(values: Any, origin: str) -> NDArray:
    """Converts values to an array that every framework accepts: native numbers, or strings."""
    is_text = isinstance(values, list) and bool(values) and isinstance(values[0], str | bytes)
    try:
        # Left to choose the dtype, NumPy would first pad all strings to the longest.
        column = np.asarray(values, np.object_ if is_text else None)
        if column.dtype.kind in "SU" and isinstance(values, list):
            column = np.asarray(values, np.object_)  # NumPy has turned any numbers into text.
    except ValueError as error:
        raise InputError(
            f"{origin} values of unequal shapes, which make no array: {values!r:.60}"
        ) from error
    if column.dtype.kind in NUMBERS:
        return np.asarray(column, column.dtype.newbyteorder("="), order="C")
    if column.dtype.kind in "OSTU":
        column = column.astype(np.object_, order="C", copy=False)
        if all(issubclass(kind, str | bytes) for kind in set(map(type, column.flat))):
            return column
    raise InputError(f"{origin} values that are neither all numbers nor all text: {values!r:.60}")


def gather(table: NDArray, rows: NDArray[np.intp]) -> NDArray:
    """Returns `table[rows]`, in this machine's byte order."""
    found = empty_column((*rows.shape, table.shape[1]), table.dtype.newbyteorder("="))
    if table.flags.c_contiguous and table.dtype.isnative:
        _copy_rows_of(table.view(np.uint8), rows.reshape(-1), found.reshape(-1).view(np.uint8))
    else:
        found[:] = table[rows]
    return found


def average(table: NDArray, rows: NDArray[np.intp]) -> NDArray:
    """Returns `table[rows].mean(axis=1)`."""
    means = empty_column((len(rows), table.shape[1]), dtype_of_mean(table.dtype))
    if table.flags.c_contiguous and table.dtype == means.dtype:
        _average_rows(table, rows.reshape(-1), means)
        return means
    return gather(table, rows).mean(axis=1, dtype=means.dtype, out=means)  # Numba has no float16.


def dtype_of_mean(dtype: np.dtype) -> np.dtype:
    return np.dtype(np.float64 if dtype.name == "float64" else np.float32)


@compiled
def copy_rows(addresses: NDArray[np.intp], out: NDArray[np.uint8]) -> None:
    """Fills `out` with a row from each address, prefetching to hide the latency of memory."""
    size = len(out) // len(addresses)
    for i, address in enumerate(addresses):
        prefetch_row(addresses[min(i + ROWS_AHEAD, len(addresses) - 1)], size)
        copy_bytes(address_of(out) + i * size, address, size)


@compiled
def _copy_rows_of(table: NDArray[np.uint8], rows: NDArray, out: NDArray[np.uint8]) -> None:
    copy_rows(address_of(table) + rows * table.shape[1], out)


@compiled
def _average_rows(table: NDArray, rows: NDArray, means: NDArray) -> None:
    k, size = len(rows) // len(means), table.shape[1] * table.itemsize
    for example in range(len(means)):
        mean = means[example]
        mean[:] = 0
        for i in range(example * k, (example + 1) * k):
            prefetch_row(address_of(table) + rows[min(i + ROWS_AHEAD, len(rows) - 1)] * size, size)
            vector = table[rows[i]]
            for j in range(len(mean)):
                mean[j] += vector[j]
        for j in range(len(mean)):
            mean[j] /= k


Empty = Callable[[tuple[int, ...], DTypeLike], NDArray]  # Allocates like `np.empty`.

_PAGE = 1 << 12


class BufferPool:
    """Buffers of one size. Each is reused once the last array in it has been freed.

    From `malloc`, they fragment its arenas, take up to double, and are faulted in again and again.
    """

    def __init__(self, size: int, count: int) -> None:
        self._size, self._stride = size, (size // _PAGE + 2) * _PAGE  # With room for alignment.
        # Private, also after a fork. The system provides a page when it is first written.
        self._memory = mmap.mmap(-1, count * self._stride, access=mmap.ACCESS_COPY)
        with suppress(AttributeError, OSError):
            self._memory.madvise(mmap.MADV_HUGEPAGE)
        self._free = list(reversed(range(count)))

    def __reduce__(self) -> tuple:
        return BufferPool, (self._size, 1)

    def new_allocator(self) -> Empty:
        """Returns an `np.empty` that allocates from a free buffer, if there is one."""
        try:
            index = self._free.pop()
        except IndexError:
            return empty_column
        buffer, used = np.frombuffer(self._memory, np.uint8, self._stride, index * self._stride), 0
        weakref.finalize(buffer, self._free.append, index)

        def empty(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray:
            nonlocal used
            start, size = used, math.prod(shape) * np.dtype(dtype).itemsize
            if np.dtype(dtype).hasobject or start + size > len(buffer):
                return empty_column(shape, dtype)
            used += -(-size // LINE_BYTES) * LINE_BYTES
            return buffer[start : start + size].view(dtype).reshape(shape)

        return empty
