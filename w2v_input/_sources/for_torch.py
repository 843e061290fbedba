"""Serves batches from a PyTorch `DataLoader`.

There are two loaders. The user's stays in the training process, so it knows the epoch, the snapshot
and the position. It sends its reads to the DataLoader workers of a second one, which are stateless.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
import optree
import torch
from numpy.typing import NDArray
from torch.utils.data import DataLoader, Dataset, IterableDataset, get_worker_info

from .._util.errors import InputError, check_choice, check_integer
from .shared_memory import Packer, SegmentKey, unpack
from .source import Batch, ReadAll, Source

Serve = Callable[[ReadAll | None], Iterator[Batch]]  # Starts a pass. None reads in threads.

_WORKER_OPTIONS = (
    "persistent_workers",
    "prefetch_factor",
    "multiprocessing_context",
    "worker_init_fn",
    "timeout",
    "generator",
)
_SEGMENT_BYTES, _MAX_SEGMENT_READS = 4 << 20, 16


def as_loader(
    source: Source,
    serve: Serve,
    length: Callable[[], int],
    num_workers: int,
    collate_fn: Callable[[Any], Any] | None,
    pin_memory: bool,
    worker_options: dict[str, Any],
) -> DataLoader:
    for name in worker_options:
        check_choice("an option for the workers", name, _WORKER_OPTIONS)
    collate: Callable[[Any], Any] = partial(_collated, collate_fn or _unchanged, _unchanged)
    read_all: ReadAll | None
    if not check_integer("num_workers", num_workers, minimum=0):
        read_all = None
    elif not source.reads_whole_batches:
        # Chunks are large and a container has little shared memory, so they come by pipe.
        read_all = _LoaderWorkers(source.read, num_workers, {"prefetch_factor": 1} | worker_options)
    elif collate_fn is None:
        read_all = _SharedMemoryWorkers(source.read, num_workers, worker_options)
    else:
        read = partial(_collated, collate_fn, source.read)
        read_all = _LoaderWorkers(read, num_workers, worker_options)
        collate = _unchanged
    passes = _Passes(partial(serve, read_all), length)
    return DataLoader(passes, batch_size=None, collate_fn=collate, pin_memory=pin_memory)


class _Passes(IterableDataset):
    def __init__(self, new_pass: Callable[[], Iterator[Batch]], length: Callable[[], int]) -> None:
        self._new_pass, self._length = new_pass, length

    def __len__(self) -> int:
        return self._length()

    def __iter__(self) -> Iterator[Batch]:
        if get_worker_info() is not None:
            raise InputError("each worker would serve every batch; give num_workers to loader()")
        return self._new_pass()


def _collated(collate: Callable[[Any], Any], read: Callable[[Any], Batch], task: Any) -> Any:
    return collate(optree.tree_map(_as_tensor, read(task)))


def _as_tensor(array: NDArray) -> Any:
    return array.tolist() if array.dtype == np.object_ else torch.from_numpy(array)


class _LoaderWorkers:
    """A `ReadAll` that reads in DataLoader workers."""

    def __init__(self, read: Callable[[Any], Any], count: int, options: dict[str, Any]) -> None:
        self._tasks = _Tasks()
        self._loader = DataLoader(
            _Reads(read),
            batch_size=None,
            sampler=self._tasks,
            num_workers=count,
            collate_fn=_unchanged,
            **options,
        )

    def __call__(self, tasks: Iterable[Any], ahead: int) -> Iterator[Any]:
        self._tasks.current = tasks
        return iter(self._loader)


class _SharedMemoryWorkers(_LoaderWorkers):
    """Sends several batches at once, since each round trip to a worker costs more than a read."""

    def __init__(self, read: Callable[[Any], Any], count: int, options: dict[str, Any]) -> None:
        super().__init__(Packer(read), count, options)
        self._reads = 1  # Until a batch's size is known.
        self._segments: dict[SegmentKey, torch.Tensor] = {}

    def __call__(self, tasks: Iterable[Any], ahead: int) -> Iterator[Any]:
        rest, segments = iter(tasks), self._segments if self._loader.persistent_workers else {}
        groups = iter(lambda: list(itertools.islice(rest, self._reads)), [])
        for parcel in super().__call__(groups, ahead):
            batches = unpack(parcel, segments)
            size = max((span.stop for span in parcel.spans), default=1)
            self._reads = max(1, min(_SEGMENT_BYTES * len(batches) // size, _MAX_SEGMENT_READS))
            yield from batches


def _unchanged(item: Any) -> Any:
    return item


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
