"""Serves batches from a PyTorch `DataLoader`.

There are two loaders. The user's stays in the training process, so it knows the epoch, the snapshot
and the position. It sends its reads to the DataLoader workers of a second one, which are stateless.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import optree
import torch
from numpy.typing import NDArray
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from .._util.errors import InputError, check_choice, check_integer
from .source import Batch, ReadAll, Source
from .torch_workers import LoaderWorkers, SharedMemoryWorkers, unchanged

Serve = Callable[[ReadAll | None], Iterator[Batch]]  # Starts a pass. None reads in threads.

_WORKER_OPTIONS = (
    "persistent_workers",
    "prefetch_factor",
    "multiprocessing_context",
    "worker_init_fn",
    "timeout",
    "generator",
)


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
    collate: Callable[[Any], Any] = partial(_collated, collate_fn or unchanged, unchanged)
    read_all: ReadAll | None
    if not check_integer("num_workers", num_workers, minimum=0):
        read_all = None
    elif not source.reads_whole_batches:
        # Chunks are large and a container has little shared memory, so they come by pipe.
        read_all = LoaderWorkers(source.read, num_workers, {"prefetch_factor": 1} | worker_options)
    elif collate_fn is None:
        read_all = SharedMemoryWorkers(source.read, num_workers, worker_options)
    else:
        read = partial(_collated, collate_fn, source.read)
        read_all = LoaderWorkers(read, num_workers, worker_options)
        collate = unchanged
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
