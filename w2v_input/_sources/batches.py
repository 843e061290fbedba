"""`Batches`: serves a source to NumPy, Keras and PyTorch, and keeps the position."""

import itertools
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from .._io.errors import InputError, check_integer, check_version, describe_changes
from .._io.process import map_ahead, thread_count
from .source import Batch, ReadAll, Record, Source

if TYPE_CHECKING:
    import tensorflow as tf
    from torch.utils.data import DataLoader

_STATE_VERSION = 1
_PEEK_BATCHES = 2  # Keras looks at this many to learn their shapes.
_MANY_PEEKS = 10


class _Start(NamedTuple):
    """Where a pass (one iteration over the batches) begins."""

    source: Source
    epoch: int
    step: int

    @property
    def steps_left(self) -> int:
        return self.source.steps - self.step


class Batches:
    """An iterable of NumPy batches, read in the background. Each iteration is the next epoch."""

    def __init__(self, source: Source, threads: int | None) -> None:
        self._source, self._threads = source, thread_count(threads)
        self._epoch = self._step = self._peeks = 0
        self._unfinished: _Start | None = None  # The last pass, until it has served its epoch.
        self._coming: _Start | None = None  # Kept so that the next pass is as long as announced.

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

        options = num_workers, collate_fn, pin_memory, worker_options
        return as_loader(self._source, self._serve, self.__len__, *options)

    def set_epoch(self, epoch: int) -> None:
        """Makes the next iteration serve this epoch, from its first batch."""
        self._move_to(check_integer("epoch", epoch, minimum=0), 0)

    def state_dict(self) -> Record:
        """Returns the position after the last batch served, as JSON values. It fits every rank."""
        position = {"version": _STATE_VERSION, "epoch": self._epoch, "step": self._step}
        return position | {"options": _options(self._source), "snapshot": {**self._source.snapshot}}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Resumes from a `state_dict()`: the next iteration serves the rest of its epoch."""
        if isinstance(state, Mapping) and "version" in state:
            check_version("the state", state["version"], _STATE_VERSION)
        kinds = {"version": int, "options": Mapping, "snapshot": Mapping}
        if not isinstance(state, Mapping) or not all(
            isinstance(state.get(key), kind) for key, kind in kinds.items()
        ):
            raise InputError(f"state must be what state_dict() returned, got {state!r:.60}")
        epoch, step = (check_integer(key, state.get(key), minimum=0) for key in ("epoch", "step"))
        takes_new_snapshot = self._source.follows and not step
        snapshot = {} if takes_new_snapshot else dict(state["snapshot"])
        source = self._source.as_recorded(snapshot)
        saved, given = {**state["options"], **snapshot}, _options(source) | source.snapshot
        if changes := describe_changes(saved, given):
            raise InputError(
                f"cannot resume: {changes}; give what the run began with, or begin an epoch on "
                f"these settings with set_epoch({epoch + bool(step)})"
            )
        self._move_to(epoch, check_integer("step", step, 0, source.steps - 1))
        self._source, self._coming = source, _Start(source, epoch, step) if step else None

    def _serve(self, read_all: ReadAll | None) -> Iterator[Batch]:
        """Yields one pass, and tracks the position. Reads in threads if `read_all` is None."""
        source, epoch, step = start = _Start(*self._next_start())  # A new object marks this pass.
        read_all = read_all or partial(map_ahead, source.read, threads=self._threads)
        self._peeks = self._peeks + 1 if start == self._unfinished else 0
        if self._peeks == _MANY_PEEKS:
            warnings.warn(
                "each iter() that takes just a batch or two gives the same; keep one iterator",
                stacklevel=2,
            )
        self._move_to(epoch, step)
        self._source, self._unfinished = source, start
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
        if self._coming is None:
            source = self._source.newest() if self._source.follows else self._source
            self._coming = _Start(source, self._epoch + bool(self._unfinished), 0)
        return self._coming

    def _move_to(self, epoch: int, step: int) -> None:
        self._epoch, self._step, self._unfinished, self._coming = epoch, step, None, None


def _options(source: Source) -> Record:
    serving = {name: value for name, value in asdict(source.serving).items() if name != "rank"}
    return source.options | serving
