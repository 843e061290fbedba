"""Divides an epoch among ranks: each sample comes once, and all take the same number of steps."""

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
