"""`Batches`: serves a source to NumPy, Keras and PyTorch, and keeps the position."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from .._errors import InputError, check_integer, check_version, describe_changes
from .._threads import map_ahead, thread_count
from .source import Batch, ReadAll, Record, Source

if TYPE_CHECKING:
    import tensorflow as tf
    from torch.utils.data import DataLoader

_STATE_VERSION = 1


class Batches:
    """Batches of NumPy arrays, read in the background. Each pass is the next epoch."""

    def __init__(self, source: Source, threads: int | None) -> None:
        self._source, self._threads = source, thread_count(threads)
        self._epoch = self._step = self._snapshot_epoch = 0
        self._running_pass: object = None

    @property
    def epoch(self) -> int:
        """The epoch of the next batch, from 0."""
        return self._epoch

    @property
    def step(self) -> int:
        """How many batches of that epoch have been served."""
        return self._step

    def __len__(self) -> int:
        """The steps in the whole of that epoch. All ranks have as many."""
        return self._snapshot().steps

    def __iter__(self) -> Iterator[Batch]:
        return self._serve(self._read_in_threads)

    def dataset(self, *, repeat: bool = False) -> "tf.data.Dataset":
        """The batches as a `tf.data.Dataset`, for `model.fit`.

        Args:
            repeat: Go on from epoch to epoch without end, for `fit(steps_per_epoch=...)`.
        """
        from .for_keras import as_dataset

        spec = self._source.spec
        if repeat:
            return as_dataset(lambda: itertools.chain.from_iterable(itertools.repeat(self)), spec)
        steps = self._steps_in_next_pass()

        def one_epoch() -> Iterator[Batch]:
            # Keras would cut a longer epoch short without a word.
            if (now := self._steps_in_next_pass()) != steps:
                raise InputError(
                    f"this dataset was made for {steps:,} steps, and epoch {self._epoch} has "
                    f"{now:,}; call dataset() and fit for each epoch, or use dataset(repeat=True)"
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
        """The batches as tensors, from a PyTorch `DataLoader`.

        Args:
            num_workers: Processes to read in, in place of threads. The batches stay the same.
            collate_fn: Gets each batch of tensors, and returns what to serve.
            pin_memory: As in `DataLoader`.
            worker_options: `persistent_workers`, `prefetch_factor`, `multiprocessing_context`,
                `worker_init_fn`, `timeout` or `generator`, as in `DataLoader`.
        """
        if find_spec("torch") is None:
            raise ModuleNotFoundError('loader() needs PyTorch: pip install ".[torch]"')
        from .for_torch import as_loader

        return as_loader(self, num_workers, collate_fn, pin_memory, worker_options)

    def set_epoch(self, epoch: int) -> None:
        """Makes the next pass this epoch, from its start."""
        self._move_to(check_integer("epoch", epoch, minimum=0), 0)

    def state_dict(self) -> Record:
        """The position after the last batch served, in plain values. It fits every rank."""
        position = {"version": _STATE_VERSION, "epoch": self._epoch, "step": self._step}
        return position | {"settings": _settings(self._source)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next pass the rest of the epoch that `state` was taken in."""
        if not isinstance(state, Mapping) or not isinstance(state.get("settings"), Mapping):
            raise InputError(f"state must be what state_dict() returned, got {state!r:.60}")
        check_version("the state", state.get("version"), _STATE_VERSION)
        epoch, step = (check_integer(key, state.get(key), minimum=0) for key in ("epoch", "step"))
        source = self._source.as_recorded(state["settings"], step)
        if changes := describe_changes(state["settings"], _settings(source)):
            raise InputError(
                f"cannot resume: {changes}; give what the run began with, or begin an epoch on "
                f"these settings with set_epoch({epoch + bool(step)})"
            )
        self._move_to(epoch, check_integer("step", step, 0, source.steps - 1))
        self._source, self._snapshot_epoch = source, epoch if step else -1

    def _serve(self, read_all: ReadAll) -> Iterator[Batch]:
        self._steps_in_next_pass()
        source, epoch, first_step = self._source, self._epoch, self._step
        self._running_pass = this_pass = object()
        for done, batch in enumerate(source.batches(epoch, first_step, read_all), first_step + 1):
            if self._running_pass is this_pass:
                self._step = done
                if done == source.steps:  # Keras never asks for the end.
                    self._move_to(epoch + 1, 0)
            yield batch

    def _read_in_threads(self, tasks: Iterable[Any], ahead: int) -> Iterator[Any]:
        return map_ahead(self._source.read, tasks, ahead, self._threads)

    def _steps_in_next_pass(self) -> int:
        """Ends a pass that was broken off. Beginning it anew would serve its head over and over."""
        if self._running_pass is not None:
            self._move_to(self._epoch + 1, 0)
        return len(self) - self._step

    def _move_to(self, epoch: int, step: int) -> None:
        self._epoch, self._step, self._running_pass = epoch, step, None

    def _snapshot(self) -> Source:
        if self._snapshot_epoch != self._epoch:
            self._source, self._snapshot_epoch = self._source.for_new_epoch(), self._epoch
        return self._source


def _settings(source: Source) -> Record:
    serving = {name: value for name, value in asdict(source.serving).items() if name != "rank"}
    return source.record | serving
