"""Runs a source's reads in the worker processes of a `DataLoader`."""

import itertools
import pickle
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from .._util.pointers import LINE_BYTES

_SEGMENT_BYTES, _MAX_SEGMENT_READS = 4 << 20, 16


class LoaderWorkers:
    """A `ReadAll` that reads in DataLoader workers."""

    def __init__(self, read: Callable[[Any], Any], count: int, options: dict[str, Any]) -> None:
        self._tasks = _Tasks()
        self._loader = DataLoader(
            _Reads(read),
            batch_size=None,
            sampler=self._tasks,
            num_workers=count,
            collate_fn=unchanged,
            **options,
        )

    def __call__(self, tasks: Iterable[Any], ahead: int) -> Iterator[Any]:
        self._tasks.current = tasks
        return iter(self._loader)


class SharedMemoryWorkers(LoaderWorkers):
    """Returns several batches per segment of shared memory, since a segment costs a millisecond."""

    def __init__(self, read: Callable[[Any], Any], count: int, options: dict[str, Any]) -> None:
        super().__init__(partial(_pack, read), count, options)
        self._reads = 1  # Until a batch's size is known.

    def __call__(self, tasks: Iterable[Any], ahead: int) -> Iterator[Any]:
        rest = iter(tasks)
        groups = iter(lambda: list(itertools.islice(rest, self._reads)), [])
        for pickled, spans, shared in super().__call__(groups, ahead):
            memory = shared.numpy()
            batches = pickle.loads(pickled, buffers=[memory[span] for span in spans])
            fitting = _SEGMENT_BYTES * len(batches) // len(memory)
            self._reads = max(1, min(fitting, _MAX_SEGMENT_READS))
            yield from batches


def unchanged(item: Any) -> Any:
    return item


def _pack(read: Callable[[Any], Any], tasks: list[Any]) -> tuple[bytes, list[slice], torch.Tensor]:
    """Reads the tasks, and pickles the batches with all their arrays in one shared tensor."""
    arrays: list[pickle.PickleBuffer] = []
    pickled = pickle.dumps(list(map(read, tasks)), protocol=5, buffer_callback=arrays.append)
    spans, size = [], 0
    for array in arrays:
        spans.append(slice(size, size + len(array.raw())))
        size = -(-spans[-1].stop // LINE_BYTES) * LINE_BYTES
    # As `default_collate` does it. `share_memory_` would copy what is there.
    storage = torch.UntypedStorage._new_shared(max(1, size))
    shared = torch.empty(0, dtype=torch.uint8).set_(storage)
    for array, span in zip(arrays, spans, strict=True):
        shared.numpy()[span] = np.frombuffer(array.raw(), np.uint8)
    return pickled, spans, shared


class _Tasks:
    """A sampler whose items change from pass to pass, also under persistent workers."""

    current: Iterable[Any] = ()

    def __iter__(self) -> Iterator[Any]:
        return iter(self.current)


class _Reads(Dataset):
    def __init__(self, read: Callable[[Any], Any]) -> None:
        self._read = read

    def __getitem__(self, task: Any) -> Any:
        return self._read(task)
