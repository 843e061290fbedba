"""`Batches` serves any `Source` to NumPy, Keras and PyTorch, and keeps the position.

An *epoch* has each sample once.
A *rank* is one of the processes that train together, each on its own *share* of the epoch.
A *pass* is one iteration over the batches: an epoch or, after resuming, the rest of one.
"""

import itertools
import os
import sys
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from .._io.compiling import permutation
from .._io.defaults import derive_seed
from .._io.errors import InputError, check_integer, check_version, describe_changes
from .._io.process import map_ahead, thread_count
from .columns import Batch

if TYPE_CHECKING:
    import tensorflow as tf
    from torch.utils.data import DataLoader

Record = dict[str, Any]  # Holds only JSON values.
# Maps `Source.read` over tasks, in order. It reads ahead in threads or in DataLoader workers.
ReadAll = Callable[[Iterable[Any]], Iterator[Any]]

_STATE_VERSION = 1
_PEEK_BATCHES = 2  # Keras looks at this many to learn their shapes.
_MANY_PEEKS = 10  # So many in a row suggest `next(iter(batches))` in a loop.


class Share(NamedTuple):
    """One rank's samples, cut into `steps` batches, none of them empty."""

    size: int
    steps: int
    batch_size: int

    def batch(self, step: int) -> slice:
        return slice(self._start(step), self._start(step + 1))

    def _start(self, step: int) -> int:
        if self.size < (self.steps - 1) * self.batch_size:  # Too few for full batches: cut evenly.
            return step * self.size // self.steps
        return min(step * self.batch_size, self.size - (self.steps - step))


class Serving:
    """The options that every source has."""

    def __init__(
        self, batch_size: int, shuffle: bool, seed: int, rank: int | None, world_size: int | None
    ) -> None:
        if (rank is None) != (world_size is None):
            raise InputError("give both rank and world_size, or neither")
        if rank is None:
            rank, world_size = _torch_rank_and_world_size()

        self.batch_size = check_integer("batch_size", batch_size)
        self.shuffle = bool(shuffle)
        self.seed = check_integer("seed", seed, minimum=0)
        self.world_size = check_integer("world_size", world_size)
        self.rank = check_integer("rank", rank, 0, self.world_size - 1)

    def seed_for(self, epoch: int, *purpose: str | int) -> int:
        return derive_seed(self.seed, "epoch", epoch, *purpose)

    def order(self, count: int, epoch: int, *purpose: str | int) -> NDArray:
        """Returns the numbers below `count`, shuffled unless shuffling is off."""
        if self.shuffle:
            return permutation(count, self.seed_for(epoch, *purpose))
        return np.arange(count)

    def round_robin_share(self, count: int, what: str) -> Share:
        """Returns this rank's share of `count` samples that are assigned to the ranks in turn."""
        sizes = [len(range(rank, count, self.world_size)) for rank in range(self.world_size)]
        return self.share(sizes, self.rank, f"there are {count:,} {what}; use fewer ranks")

    def share(self, sizes: list[int], index: int, advice: str) -> Share:
        """Returns share number `index`. Refuses sizes that would give a rank an empty batch."""
        steps = -(-max(sizes) // self.batch_size)
        if min(sizes) < steps:
            if steps > 1:
                advice += ", or a larger batch_size"
            raise InputError(
                f"each of {self.world_size} ranks must take {steps:,} steps, and one would have "
                f"only {min(sizes):,} samples: {advice}"
            )
        return Share(sizes[index], steps, self.batch_size)


def _torch_rank_and_world_size() -> tuple[int, int]:
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()

    # `torchrun` sets these, so they work before the process group is initialized.
    rank = os.getenv("RANK", "")
    world_size = os.getenv("WORLD_SIZE", "")
    if rank.isdecimal() and world_size.isdecimal():
        return int(rank), int(world_size)
    return 0, 1


class Source(ABC):
    """A snapshot of some data. Its batches depend on nothing but the epoch and the step."""

    serving: Serving
    steps: int
    spec: Batch  # A batch with a `Spec` in place of each array.
    options: Record  # This source's options that decide which samples form a batch.
    snapshot: Record  # Identifies the data, so that resuming on other data is refused.
    read: Callable[[Any], Any]  # Reads one task. It and the tasks can be pickled.
    ahead = 8  # How many tasks the threads read ahead.
    reads_whole_batches = True
    follows = False  # Whether each epoch takes the `newest` snapshot.

    @abstractmethod
    def batches(self, epoch: int, first_step: int, read_all: ReadAll) -> Iterator[Batch]:
        """Yields an epoch from `first_step` on, and reads through `read_all`."""

    def newest(self) -> "Source":
        """Returns this source with the data as it is now."""
        return self

    def as_recorded(self, snapshot: Record) -> "Source":
        """Returns this source at a saved snapshot, or unchanged if it keeps no old versions."""
        return self


class _Start(NamedTuple):
    """Where a pass begins."""

    source: Source
    epoch: int
    step: int

    @property
    def steps_left(self) -> int:
        return self.source.steps - self.step


class Batches:
    """An iterable of NumPy batches, read in the background. Each iteration is the next epoch."""

    def __init__(self, source: Source, threads: int | None) -> None:
        self._source = source
        self._threads = thread_count(threads)
        self._epoch = self._step = self._peeks = 0
        self._unfinished: _Start | None = None  # The last pass, until it has served its epoch.
        self._announced: _Start | None = None  # The next pass, once `len` or a state has fixed it.

    @property
    def epoch(self) -> int:
        """The number of completed epochs, which is the index of the current one."""
        return self._epoch

    @property
    def step(self) -> int:
        """The number of batches served so far in the current epoch."""
        return self._step

    def __len__(self) -> int:
        """Returns the number of steps in a whole epoch, which is the same on every rank."""
        return (self._unfinished or self._next_start()).source.steps

    def __getitem__(self, index: object) -> NoReturn:
        raise TypeError("batches come in order; for a DataLoader, call their loader()")

    def __iter__(self) -> Iterator[Batch]:
        return self._serve(None)

    def dataset(self, *, repeat: bool = False) -> "tf.data.Dataset":
        """Returns the batches as a `tf.data.Dataset`, for `model.fit`.

        Args:
            repeat: Serve one epoch after another without end, for `fit(steps_per_epoch=...)`.
        """
        from .for_keras import as_dataset

        spec = self._source.spec
        if repeat:
            return as_dataset(lambda: itertools.chain.from_iterable(itertools.repeat(self)), spec)
        steps = self._next_start().steps_left

        def one_epoch() -> Iterator[Batch]:
            # Keras would silently cut a longer epoch short.
            if (start := self._next_start()).steps_left != steps:
                raise InputError(
                    f"this dataset was made for {steps:,} steps, and epoch {start.epoch} has "
                    f"{start.steps_left:,}; call dataset() and fit for each epoch, or use "
                    "dataset(repeat=True)"
                )
            return iter(self)

        return as_dataset(one_epoch, spec, steps)

    def loader(
        self,
        num_workers: int = 0,
        *,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        **worker_options: Any,
    ) -> "DataLoader":
        """Returns a PyTorch `DataLoader` that serves the batches as tensors.

        Args:
            num_workers: DataLoader workers to read with, not threads. The batches stay the same.
            collate_fn: Gets each batch of tensors, and returns what to serve.
            pin_memory: As in `DataLoader`.
            worker_options: `persistent_workers`, `prefetch_factor`, `multiprocessing_context`,
                `worker_init_fn`, `timeout` or `generator`, as in `DataLoader`.
        """
        if find_spec("torch") is None:
            raise ModuleNotFoundError('loader() needs PyTorch: pip install "w2v_input[torch]"')
        from .for_torch import as_loader

        return as_loader(self, num_workers, collate_fn, pin_memory, worker_options)

    def set_epoch(self, epoch: int) -> None:
        """Makes the next iteration serve this epoch, from its first batch."""
        self._move_to(check_integer("epoch", epoch, minimum=0), 0)

    def state_dict(self) -> Record:
        """Returns the position after the last batch served, as JSON values. It fits every rank.

        If you have broken an epoch off for good, call `set_epoch` first.
        """
        return {
            "version": _STATE_VERSION,
            "epoch": self._epoch,
            "step": self._step,
            "options": _options(self._source),
            "snapshot": dict(self._source.snapshot),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Resumes from a `state_dict()`: the next iteration serves the rest of its epoch."""
        if isinstance(state, Mapping) and "version" in state:
            check_version("the state", state["version"], _STATE_VERSION)
        kinds = {"version": int, "options": Mapping, "snapshot": Mapping}
        if not isinstance(state, Mapping) or not all(
            isinstance(state.get(key), kind) for key, kind in kinds.items()
        ):
            raise InputError(f"state must be what state_dict() returned, got {state!r:.60}")
        epoch = check_integer("epoch", state.get("epoch"), minimum=0)
        step = check_integer("step", state.get("step"), minimum=0)

        takes_new_snapshot = self._source.follows and not step
        snapshot = {} if takes_new_snapshot else dict(state["snapshot"])
        source = self._source.as_recorded(snapshot)
        saved = {**state["options"], **snapshot}
        given = _options(source) | source.snapshot
        if changes := describe_changes(saved, given):
            raise InputError(
                f"cannot resume: {changes}; give what the run began with, or begin an epoch on "
                f"these settings with set_epoch({epoch + bool(step)})"
            )

        self._move_to(epoch, check_integer("step", step, 0, source.steps - 1))
        self._source = source
        self._announced = _Start(source, epoch, step) if step else None

    def _serve(self, read_all: ReadAll | None) -> Iterator[Batch]:
        """Yields one pass, and tracks the position. Reads in threads if `read_all` is None."""
        source, epoch, step = self._next_start()
        start = _Start(source, epoch, step)  # A new object, which identifies this pass.
        if read_all is None:
            read_all = partial(map_ahead, source.read, ahead=source.ahead, threads=self._threads)

        self._peeks = self._peeks + 1 if start == self._unfinished else 0
        if self._peeks == _MANY_PEEKS:
            warnings.warn(
                "a new iter() repeats the last one if that took two batches or fewer; "
                "keep one iterator",
                stacklevel=2,
            )

        self._move_to(epoch, step)
        self._source = source
        self._unfinished = start
        for done, batch in enumerate(source.batches(epoch, step, read_all), step + 1):
            if self._unfinished is start:
                self._step = done
                if done == source.steps:  # Keras stops here, without exhausting the iterator.
                    self._move_to(epoch + 1, 0)
            yield batch

    def _next_start(self) -> _Start:
        """Returns where the next pass begins.

        A pass that stopped within `_PEEK_BATCHES` was only a peek, and is served again. A longer
        one that was abandoned ends its epoch.
        """
        if self._unfinished and self._step - self._unfinished.step <= _PEEK_BATCHES:
            return self._unfinished
        if self._announced is None:
            source = self._source.newest() if self._source.follows else self._source
            self._announced = _Start(source, self._epoch + bool(self._unfinished), 0)
        return self._announced

    def _move_to(self, epoch: int, step: int) -> None:
        self._epoch = epoch
        self._step = step
        self._unfinished = None
        self._announced = None


def _options(source: Source) -> Record:
    options = source.options | vars(source.serving)
    del options["rank"]
    return options
