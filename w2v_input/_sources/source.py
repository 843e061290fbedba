"""The interface that the three sources share, and how they divide an epoch among ranks.

Each sample comes once, and all ranks take the same number of steps.
"""

import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from numpy.typing import NDArray

from .._util.errors import InputError, check_integer
from .._util.seeds import derive_seed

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
