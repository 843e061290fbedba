"""Divides an epoch among ranks, so that each sample comes once and all take as many steps."""

import os
import sys
from dataclasses import dataclass

from .._util.errors import InputError, check_integer
from .._util.seeds import derive_seed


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
            rank, world_size = _place_in_torch_group()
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

    def dealt(self, count: int, what: str) -> "Share":
        """This rank's share if the samples are dealt out in turn."""
        sizes = [len(range(rank, count, self.world_size)) for rank in range(self.world_size)]
        return self.share(sizes, self.rank, f"there are {count:,} {what}; use fewer ranks")

    def share(self, sizes: list[int], index: int, advice: str) -> "Share":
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
    """One rank's samples, cut into batches of which none is empty."""

    size: int
    steps: int
    full_batch: int | None  # None if it is more than a batch short. All are then equally short.

    def batch(self, step: int) -> slice:
        return slice(self._start(step), self._start(step + 1))

    def _start(self, step: int) -> int:
        if self.full_batch is None:
            return step * self.size // self.steps
        return min(step * self.full_batch, self.size - (self.steps - step))


def _place_in_torch_group() -> tuple[int, int]:
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    # As `torchrun` sets them, for a source that is opened before the group is.
    rank, world_size = os.getenv("RANK", ""), os.getenv("WORLD_SIZE", "")
    return (int(rank), int(world_size)) if rank.isdecimal() and world_size.isdecimal() else (0, 1)
